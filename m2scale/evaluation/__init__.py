"""Scores a model on line-aligned text."""
