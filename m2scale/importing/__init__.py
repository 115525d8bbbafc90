"""Turns a Hugging Face translation model into a model folder."""
