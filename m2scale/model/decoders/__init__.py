"""Kinds of decoder, one to a file."""
