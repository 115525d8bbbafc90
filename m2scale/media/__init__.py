"""Recordings, pictures and pretrained encoders: all that comes in as features, and not as tokens."""
