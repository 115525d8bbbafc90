"""The M2 model: an embedding, an encoder and a decoder per language, and one bridge."""
