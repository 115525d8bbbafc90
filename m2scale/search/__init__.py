"""Ways to choose tokens. They see a decoder only as a Stepper."""
