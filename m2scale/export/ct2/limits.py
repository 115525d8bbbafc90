"""Which architectures CTranslate2 can run exactly. It needs neither CTranslate2 nor PyTorch, so `plan` can ask."""

from m2scale.config import schema


def obstacle(model_config: schema.Model) -> str | None:
    """Why CTranslate2 cannot run such a model and which settings would let it, or None if it can."""
    bridge, reasons, settings = model_config.bridge, [], []
    if bridge.fixed_length:
        reasons.append("its bridge has a fixed number of queries")
        settings.append("model.bridge.queries=tokens")
        settings += [] if bridge.learned_queries else ["model.bridge.learned_queries=true"]
    if bridge.kind == "tab" and bridge.layers > 1:
        reasons.append(f"all {bridge.layers} layers of its bridge attend to the encoder's output")
        settings.append("model.bridge.layers=1")
    if not reasons:
        return None
    return (
        f"{' and '.join(reasons)}, which a stack of encoder layers cannot do. "
        f"Train with {' '.join(settings)}, or with model.bridge.kind=sel."
    )
