"""Modules that add what surrounds a sentence, its document or its picture, to its memory. One serves all languages."""
