"""Finds the corpus files that a config names, and reads their rows."""
