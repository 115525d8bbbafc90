"""What one worker does, from its first step to its last. Nothing here needs Ray or MLflow."""
