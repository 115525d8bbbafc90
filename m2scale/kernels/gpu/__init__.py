"""Kernels for GPUs. `trials.py` decides which may run.

Each file holds the Triton programs of one operation, and the functions that launch them. All sum in fp32.
"""
