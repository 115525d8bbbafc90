"""What a run learns from its rows. Tasks are plain data until they run, so the driver needs no PyTorch."""
