"""Text as users write it, on its way into a model and out again. Nothing here needs PyTorch."""
