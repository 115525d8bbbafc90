"""Loss terms, one to a file. Each imports PyTorch only when it runs."""
