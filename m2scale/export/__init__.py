"""A model as ONNX files, with what it takes to translate without PyTorch."""
