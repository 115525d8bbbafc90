"""Estimates of the bytes that a worker needs."""

from m2scale.config import schema
from m2scale.parallel.presets import Zero

RUNTIME_BYTES = 700 << 20  # Python, PyTorch, Ray and DeepSpeed, as measured on CPUs
FROZEN_BYTES = 4
_ASSUMED_LENGTH = 25  # tokens per sentence
CPU_TOKENS, FEWEST_TOKENS = 8192, 1024  # in an automatic micro-batch
_USABLE_SHARE = 0.9  # of a GPU's memory; the allocator loses the rest between its blocks
_GPU_SCRATCH_BYTES = 2 << 30  # CUDA's context, and a chunk of logits or a stack of Muon's


def trained_bytes(zero: Zero, replicas: int, on_gpu: bool) -> float:
    """The bytes that one trained parameter takes on the compute device."""
    always = 4 + 4 + 4  # its fp32 value, its fp32 gradient, and one backward pass's gradient and 16-bit copy
    if zero.offloads and on_gpu:
        return always + 2  # in the update, DeepSpeed copies the fp32 gradient, where the 16-bit one was
    partitioned = zero.offloads or (zero.partitions and replicas > 1)
    return always + (12 / replicas if partitioned else 8)  # two moments, and under ZeRO a copy of the value


def activation_bytes(model_config: schema.Model, value_bytes: int) -> float:
    """The bytes of activations that are kept for the backward pass, per token."""
    bridge_layers = 0 if model_config.bridge.kind == "none" else model_config.bridge.layers
    bridge_rows = model_config.bridge.fixed_length / _ASSUMED_LENGTH or 1
    layers = model_config.encoder_layers + 1.5 * model_config.decoder_layers + bridge_rows * bridge_layers
    return layers * (10 * model_config.width + 2 * model_config.feed_forward) * value_bytes


def tokens_that_fit(gpu_bytes: float, held_bytes: float, token_bytes: float) -> int:
    """The tokens in a GPU's micro-batch when train.micro_batch_tokens is auto."""
    room = _USABLE_SHARE * gpu_bytes - _GPU_SCRATCH_BYTES - held_bytes
    return max(1, int(room / token_bytes) // FEWEST_TOKENS) * FEWEST_TOKENS
