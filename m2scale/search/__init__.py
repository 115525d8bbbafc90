"""Beam search and sampling. They see a decoder only as a Stepper."""
