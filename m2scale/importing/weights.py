"""Maps the weights and settings of transformers' BART-like models to our modules."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from m2scale.errors import UserError
from m2scale.importing.pieces import NO_ROW
from m2scale.model.layers import sinusoids

Tensors = dict[str, Tensor]

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
# Each of our layer's parts, and those of transformers that are stacked to make it.
_ENCODER_LAYER = {
    "self_attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attention.output": ["self_attn.out_proj"],
    "self_attention.norm": ["self_attn_layer_norm"],
    "feed_forward.expand": ["fc1"],
    "feed_forward.output": ["fc2"],
    "feed_forward.norm": ["final_layer_norm"],
}
_DECODER_LAYER = _ENCODER_LAYER | {
    "cross_attention.query": ["encoder_attn.q_proj"],
    "cross_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "cross_attention.output": ["encoder_attn.out_proj"],
    "cross_attention.norm": ["encoder_attn_layer_norm"],
}
_TABLE, _OUTPUT = "model.encoder.embed_tokens.weight", "lm_head.weight"


def sizes_of(config: Any, name: str) -> dict[str, Any]:
    """The settings of our `model` section that the config gives. Refuses what our layers cannot compute."""
    if config.activation_function not in _ACTIVATIONS:
        raise UserError(f"{name} has the activation {config.activation_function:.40}, which cannot be imported.")
    for size in ("ffn_dim", "attention_heads"):
        if getattr(config, f"encoder_{size}") != getattr(config, f"decoder_{size}"):
            raise UserError(f"{name} cannot be imported, since its encoder_{size} and decoder_{size} differ.")
    return {
        "width": config.d_model,
        "feed_forward": config.encoder_ffn_dim,
        "heads": config.encoder_attention_heads,
        "encoder_layers": config.encoder_layers,
        "decoder_layers": config.decoder_layers,
        "dropout": config.dropout,
    }


def architecture_of(config: Any, state: Tensors, name: str) -> dict[str, Any]:
    """The settings of `model.imported` that describe the layers."""
    if not state[_TABLE].equal(state["model.decoder.embed_tokens.weight"]):
        raise UserError(f"{name} cannot be imported, since its encoder and decoder do not share their embedding.")
    return {
        "pre_norm": "model.encoder.layer_norm.weight" in state,
        "activation": _ACTIVATIONS[config.activation_function],
        "positions": _kind_of_positions(state),
        "max_positions": config.max_position_embeddings,
        "scale_embedding": config.scale_embedding,
        "embedding_norm": "model.encoder.layernorm_embedding.weight" in state,
        "output_bias": "final_logits_bias" in state and bool(state["final_logits_bias"].any()),
    }


def _kind_of_positions(state: Tensors) -> str:
    """A Marian checkpoint may hold its own table, rounded or trained, in place of the exact sinusoids."""
    tables = [state.get(f"model.{stack}.embed_positions.weight") for stack in ("encoder", "decoder")]
    if tables[0] is None or tables[1] is None:
        return "fairseq"
    exact = sinusoids(torch.arange(len(tables[0]), dtype=torch.float64), tables[0].shape[1])
    return (
        "sinusoidal" if max((table - exact).abs().max() for table in tables if table is not None) < 5e-5 else "learned"
    )


def is_tied(state: Tensors) -> bool:
    return state[_TABLE].equal(state[_OUTPUT])


def modules_of(state: Tensors, architecture: dict[str, Any], rows: list[int]) -> Iterator[tuple[str, Tensors]]:
    """The weights of the embedding, the encoder and the decoder. They are taken out of `state`, to free its memory."""
    untied = {} if is_tied(state) else {"projection": _select(state[_OUTPUT], rows)}
    yield "embedding", _embedding(state, architecture, rows)
    yield "encoder", _stack(state, "model.encoder", _ENCODER_LAYER)
    yield "decoder", _stack(state, "model.decoder", _DECODER_LAYER) | untied


def _embedding(state: Tensors, architecture: dict[str, Any], rows: list[int]) -> Tensors:
    weights = {"weight": _select(state[_TABLE], rows)}
    for name in (_TABLE, _OUTPUT, "model.shared.weight", "model.decoder.embed_tokens.weight"):
        state.pop(name, None)
    if architecture["output_bias"]:
        weights["output_bias"] = _select(state["final_logits_bias"][0], rows)
    for ours, theirs in (("source_input", "model.encoder"), ("target_input", "model.decoder")):
        if architecture["positions"] == "learned":
            table = state[f"{theirs}.embed_positions.weight"]  # mBART's starts with two unused rows
            weights[f"{ours}.positions"] = table[-architecture["max_positions"] :].clone()
        for part in ("weight", "bias") if architecture["embedding_norm"] else ():
            weights[f"{ours}.norm.{part}"] = state[f"{theirs}.layernorm_embedding.{part}"]
    return weights


def _stack(state: Tensors, stack: str, layer: dict[str, list[str]]) -> Tensors:
    weights, depth = {}, sum(name.startswith(stack) and name.endswith("fc1.weight") for name in state)
    for part in ("weight", "bias"):
        for number in range(depth):
            for ours, theirs in layer.items():
                parts = [state.pop(f"{stack}.layers.{number}.{name}.{part}") for name in theirs]
                weights[f"layers.{number}.{ours}.{part}"] = torch.cat(parts) if len(parts) > 1 else parts[0]
        if f"{stack}.layer_norm.{part}" in state:
            weights[f"norm.{part}"] = state.pop(f"{stack}.layer_norm.{part}")
    return weights


def _select(table: Tensor, rows: list[int]) -> Tensor:
    """A token that the original lacks gets the mean row, whose logit is the mean logit and so never the best."""
    wanted = torch.tensor(rows)
    selected = table[wanted]
    selected[wanted == NO_ROW] = table.mean(0)
    return selected
