"""Estimates of the bytes that a worker needs. None has been checked on a GPU."""

from m2scale.config import schema
from m2scale.parallel.presets import Zero

RUNTIME_BYTES = 700 << 20  # Python, PyTorch, Ray and DeepSpeed, as measured on CPUs
FROZEN_BYTES = 4
_ASSUMED_LENGTH = 25  # tokens per sentence
_CPU_TOKENS = 8192
_ACTIVATION_SHARE = 0.5  # of a GPU's memory, counted in fp32; the rest is for weights, their state and the allocator


def trained_bytes(zero: Zero, replicas: int, on_gpu: bool) -> float:
    """The bytes that one trained parameter takes on the compute device."""
    always = 4 + 4 + 4  # its fp32 value, its fp32 gradient, and one backward pass's gradient and 16-bit copy
    if zero.offloads and on_gpu:
        return always
    partitioned = zero.offloads or (zero.partitions and replicas > 1)
    return always + (12 / replicas if partitioned else 8)  # two moments, and under ZeRO a copy of the value


def activation_bytes(model_config: schema.Model, value_bytes: int) -> float:
    """The bytes of activations that are kept for the backward pass, per token."""
    bridge_layers = 0 if model_config.bridge.kind == "none" else model_config.bridge.layers
    bridge_rows = model_config.bridge.fixed_length / _ASSUMED_LENGTH or 1
    layers = model_config.encoder_layers + 1.5 * model_config.decoder_layers + bridge_rows * bridge_layers
    return layers * (10 * model_config.width + 2 * model_config.feed_forward) * value_bytes


def automatic_tokens(model_config: schema.Model, gpu_bytes: float | None) -> int:
    """The tokens in a micro-batch when train.micro_batch_tokens is auto."""
    if gpu_bytes is None:
        return _CPU_TOKENS
    return max(1024, int(_ACTIVATION_SHARE * gpu_bytes / activation_bytes(model_config, 4)) // 1024 * 1024)
