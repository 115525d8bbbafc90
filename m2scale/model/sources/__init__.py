"""Encoders of languages that are only read, and that come as features: speech, or a pretrained encoder's states."""
