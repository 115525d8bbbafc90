"""Language codes, directions, and which of them a run covers."""
