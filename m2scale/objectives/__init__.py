"""What a task learns from its rows."""
