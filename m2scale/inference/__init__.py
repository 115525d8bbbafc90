"""From a model folder to translations."""
