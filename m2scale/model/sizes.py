"""How large each module is, without building it."""

from m2scale.config import schema
from m2scale.tasks import ModuleKey


def count_parameters(key: ModuleKey, shape: schema.Model, vocabulary_size: int) -> int:
    width, table = shape.width, vocabulary_size * shape.width
    attention = 4 * width * width + 6 * width
    layer = attention + 2 * width * shape.feed_forward + shape.feed_forward + 3 * width
    match key.kind:
        case "embedding":
            return table
        case "encoder":
            return shape.encoder_layers * layer
        case "decoder":
            return shape.decoder_layers * (layer + attention) + (0 if shape.tie_output else table)
        case "bridge":
            return shape.bridge.layers * layer + (shape.bridge.queries * width if shape.bridge.kind == "tab" else 0)
