"""Each module as an ONNX graph. They compute what m2scale/model does, on padded batches.

States are [sentences, tokens, width]. A mask is [sentences, 1, 1, tokens], and is added to the attention's scores.
"""

from typing import Any

import numpy as np

from m2scale.data.vocabulary import END, START, Vocabulary
from m2scale.export.graph import FLOAT, INTEGER, Graph
from m2scale.kernels.portable import QK_NORM_EPSILON
from m2scale.model.bridge import FixedBridge, TokenBridge
from m2scale.model.layers import Adapter
from m2scale.model.rotary import rotary_frequencies
from m2scale.search.stepper import IMPOSSIBLE


def embedding_graph(embedding: Any, language: str) -> Any:
    graph, table = Graph(), embedding.weight.numpy().copy()
    if embedding.tags is not None:
        table[[START, END]] += embedding.tags[embedding.languages.index(language)].numpy()
    width = table.shape[1]
    vectors = graph("Mul", graph("Gather", table, graph.input("tokens", 2, INTEGER)), width**0.5)
    frequencies = np.float32(10000) ** -(np.arange(0, width, 2, dtype=np.float32) / width)
    angles = graph("Mul", graph.input("positions", 2), frequencies)
    return graph.finish({graph("Add", vectors, graph("Concat", graph("Sin", angles), graph("Cos", angles), axis=1)): 3})


def encoder_graph(encoder: Any) -> Any:
    """The graph of an encoder or a bridge."""
    graph = Graph()
    x, mask = graph.input("states", 3), graph.input("mask", 4)
    source = x
    if isinstance(encoder, TokenBridge):
        x = graph("Add", x, encoder.offset.numpy())
    elif isinstance(encoder, FixedBridge):
        x = graph("Expand", encoder.queries.numpy(), graph("Concat", graph("Shape", x, end=1), [1, 1], axis=0))
    for layer in encoder.layers:
        if hasattr(layer, "self_attention"):
            block = layer.self_attention
            q, k, v = _query_key_value(graph, block, x, first_position=0)
        else:
            block = layer.cross_attention
            (q,) = _heads(graph, _linear(graph, block.query, x), block, 1)
            k, v = _heads(graph, _linear(graph, block.key_value, source), block, 2)
        x = _feed_forward(graph, layer.feed_forward, _finish(graph, block, x, _attend(graph, block, q, k, v, mask)))
    return graph.finish({x: 3})


def adapter_graph(adapter: Adapter) -> Any:
    graph = Graph()
    return graph.finish({_adapted(graph, adapter, graph.input("states", 3)): 3})


def reader_graph(decoder: Any) -> Any:
    """Projects the memory to each decoder layer's cross-attention keys and values, once for a whole search."""
    graph = Graph()
    memory = _adapted(graph, decoder.adapter, graph.input("states", 3))
    blocks = [layer.cross_attention for layer in decoder.layers]
    return graph.finish({part: 4 for b in blocks for part in _heads(graph, _linear(graph, b.key_value, memory), b, 2)})


def decoder_graph(decoder: Any, projection: np.ndarray, vocabulary: Vocabulary) -> Any:
    """Gives the new tokens' logits, and the keys and values of all so far. A sentence's hypotheses are neighbours."""
    graph, histories = Graph(), []
    x, parents = graph.input("states", 3), graph.input("parents", 1, INTEGER)
    future, mask, shape = graph.input("future", 2), graph.input("mask", 4), graph("Shape", x)
    by_sentence = graph("Concat", graph("Shape", mask, end=1), [-1, projection.shape[1]], axis=0)
    for number, layer in enumerate(decoder.layers):
        block, sides = layer.self_attention, (2 * number, 2 * number + 1)
        pasts = [graph("Gather", graph.input(f"past{side}", 4), parents) for side in sides]
        q, *newest = _query_key_value(graph, block, x, first_position=_size(graph, pasts[0], axis=2))
        histories += [graph("Concat", past, new, axis=2) for past, new in zip(pasts, newest, strict=True)]
        x = _finish(graph, block, x, _attend(graph, block, q, histories[-2], histories[-1], future))
        block, (k, v) = layer.cross_attention, (graph.input(f"memory{side}", 4) for side in sides)
        (q,) = _heads(graph, graph("Reshape", _linear(graph, block.query, x), by_sentence), block, 1)
        x = _finish(graph, block, x, graph("Reshape", _attend(graph, block, q, k, v, mask), shape))
        x = _feed_forward(graph, layer.feed_forward, x)
    banned = np.zeros(len(projection))
    banned[vocabulary.banned_ids] = IMPOSSIBLE
    bias = graph("Mul", banned, graph.input("searching", 0))
    logits = graph("Add", graph("MatMul", x, projection.T), bias)
    return graph.finish({logits: 3} | dict.fromkeys(histories, 4))


def ranking_graph() -> Any:
    graph = Graph()
    best = graph.several(2, "TopK", graph("LogSoftmax", graph.input("logits", 2)), graph.input("count", 1, INTEGER))
    return graph.finish(dict.fromkeys(best, 2), integers=best[1:])


def _linear(graph: Graph, layer: Any, x: str, output_order: np.ndarray | slice = slice(None)) -> str:
    product = graph("MatMul", x, layer.weight.numpy()[output_order].T)
    return product if layer.bias is None else graph("Add", product, layer.bias.numpy()[output_order])


def _size(graph: Graph, x: str, axis: int) -> str:
    return graph("Gather", graph("Shape", x), axis)


def _query_key_value(graph: Graph, block: Any, x: str, first_position: str | int) -> list[str]:
    """A self-attention's three projections by head, with the queries and keys normalised and rotated."""
    order = np.arange(block.query_key_value.out_features).reshape(3, block.heads, block.head_width)
    if block.rotary:
        # Rotary pairs are neighbours in the model, and half a head apart here, where swapping halves is cheaper.
        order[:2] = np.concatenate([order[:2, :, 0::2], order[:2, :, 1::2]], axis=2)
    q, k, v = _heads(graph, _linear(graph, block.query_key_value, x, order.ravel()), block, 3)
    if block.qk_gain:
        q, k = (_rms_norm(graph, each, block.qk_gain) for each in (q, k))
    if block.rotary:
        positions = graph("Range", first_position, graph("Add", _size(graph, x, axis=1), first_position), 1)
        column, frequencies = graph("Unsqueeze", positions, [1]), rotary_frequencies(block.head_width)
        angles = graph("Mul", graph("Cast", column, to=FLOAT), np.concatenate([-frequencies, frequencies]))
        cosines, sines = graph("Cos", angles), graph("Sin", angles)
        q, k = (_rotate(graph, each, cosines, sines) for each in (q, k))
    return [q, k, v]


def _rms_norm(graph: Graph, x: str, gain: float) -> str:
    mean_square = graph("Add", graph("ReduceMean", graph("Mul", x, x), [-1]), QK_NORM_EPSILON)
    return graph("Mul", x, graph("Div", gain, graph("Sqrt", mean_square)))


def _rotate(graph: Graph, x: str, cosines: str, sines: str) -> str:
    first, second = graph.several(2, "Split", x, axis=3, num_outputs=2)
    return graph("Add", graph("Mul", x, cosines), graph("Mul", graph("Concat", second, first, axis=3), sines))


def _heads(graph: Graph, x: str, block: Any, parts: int) -> list[str]:
    """Split a projection into `parts` tensors of [sentences, heads, tokens, head width]."""
    by_head = graph("Transpose", graph("Reshape", x, [0, 0, parts * block.heads, -1]), perm=[0, 2, 1, 3])
    return graph.several(parts, "Split", by_head, axis=1, num_outputs=parts) if parts > 1 else [by_head]


def _attend(graph: Graph, block: Any, q: str, k: str, v: str, mask: str) -> str:
    scale = (block.output.in_features / block.heads) ** -0.5
    scores = graph("Mul", graph("MatMul", q, graph("Transpose", k, perm=[0, 1, 3, 2])), scale)
    mixed = graph("MatMul", graph("Softmax", graph("Add", scores, mask)), v)
    return graph("Reshape", graph("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def _finish(graph: Graph, block: Any, x: str, inner: str) -> str:
    total, norm = graph("Add", x, _linear(graph, block.output, inner)), block.norm
    return graph("LayerNormalization", total, norm.weight.numpy(), norm.bias.numpy(), epsilon=norm.eps)


def _feed_forward(graph: Graph, block: Any, x: str) -> str:
    return _finish(graph, block, x, graph("Relu", _linear(graph, block.expand, x)))


def _adapted(graph: Graph, adapter: Any, x: str) -> str:
    if not isinstance(adapter, Adapter):
        return x
    return graph("Add", x, _linear(graph, adapter.up, graph("Relu", _linear(graph, adapter.down, x))))
