"""How large each module is, without building it."""

from collections.abc import Mapping

from m2scale.config import schema
from m2scale.keys import ModuleKey


def vocabulary_size(key: ModuleKey, shape: schema.Model, sizes: Mapping[str, int]) -> int:
    """Languages that share an embedding have one vocabulary, so any of them will do."""
    return next((sizes[code] for code in key.languages(shape) if code in sizes), 0)


def count_parameters(key: ModuleKey, shape: schema.Model, vocabulary_sizes: Mapping[str, int]) -> int:
    width, table = shape.width, vocabulary_size(key, shape, vocabulary_sizes) * shape.width
    attention = 4 * width * width + 6 * width
    layer = attention + 2 * width * shape.feed_forward + shape.feed_forward + 3 * width
    adapter, sharers = shape.adapters.get(key.owner, 0) * (2 * width + 1), len(key.languages(shape))
    match key.kind:
        case "embedding":
            return table + (sharers * width if sharers > 1 else 0)
        case "encoder":
            return shape.encoder_layers * layer + adapter
        case "decoder":
            return shape.decoder_layers * (layer + attention) + (0 if shape.tie_output else table) + adapter
        case "bridge":
            learned = shape.bridge.kind == "tab" and shape.bridge.learned_queries
            return shape.bridge.layers * layer + (shape.bridge.queries * width if learned else 0)
