"""A model as ONNX files, with what it takes to translate without PyTorch."""

import os

# Read when ONNX Runtime loads. Its official builds would otherwise send usage events and a device identifier.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
