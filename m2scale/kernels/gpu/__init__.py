"""Kernels for GPUs, with the signatures of their twins in portable.py. `trials.py` decides which may run."""
