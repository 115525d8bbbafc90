"""Training data that a model writes."""
