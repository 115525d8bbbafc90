"""Reads `cluster.deepspeed`, refuses what cannot work with placed modules, and settles the precision."""

from typing import Any, NamedTuple

import ds_configs
from m2scale import storage
from m2scale.config import Config
from m2scale.errors import UserError, suggestion

_BATCHES = "m2scale forms the batches; set train.batch_tokens and train.batches_per_step"
_WHOLE_MODEL = "it needs one engine around the whole model, and each replica set here has its own"
_REFUSED = {
    "optimizer": "each module has its own; set train.optimizer, train.learning_rate and train.weight_decay",
    "scheduler": "an idle module's engine is not stepped, so its scheduler would fall behind; set train.schedule",
    "gradient_clipping": "set train.clip_norm",
    "data_types": "gradients are always summed in fp32",
    "managed_gradient_accumulation": "m2scale accumulates the gradients; set train.micro_batch_tokens",
    **dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"), _BATCHES),
    **dict.fromkeys(("pipeline", "tensor_parallel", "elasticity", "autotuning", "amp", "torch_autocast"), _WHOLE_MODEL),
}


def deepspeed_settings(config: Config) -> dict[str, Any]:
    name = config.cluster.deepspeed
    if name is None:
        return {}
    location = ds_configs.PRESETS.get(name, name)
    if not storage.exists(location):
        hint = suggestion(name.rpartition("/")[2], ds_configs.PRESETS)
        raise UserError(f"cluster.deepspeed: {name} is neither a file nor a preset. {hint}")
    try:
        settings = dict(storage.read_json(location))
        zero = dict(settings.get("zero_optimization", {}))
        stage, offload = int(zero.get("stage", 0)), dict(zero.get("offload_optimizer") or {}).get("device", "none")
        asked = _precisions(settings)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"cluster.deepspeed: {location} is not a DeepSpeed config in JSON: {error}") from None
    problems = [f"'{key}' cannot be set here: {reason}" for key, reason in _REFUSED.items() if key in settings]
    if stage > 1:
        problems.append(
            f"ZeRO stage {stage} reduces gradients during the backward pass, in an order that differs between workers "
            "with different modules. Use stage 1: placement already shards the languages"
        )
    if offload not in ("none", "cpu") or zero.get("offload_param"):
        problems.append("offloading parameters, or to NVMe, needs ZeRO stage 3. Offload the optimizer to 'cpu'")
    if offload == "cpu" and stage == 0:
        problems.append("optimizer offload needs ZeRO stage 1")
    if len(asked | ({config.train.precision} - {"auto"})) > 1:
        problems.append(f"it asks for {' and '.join(sorted(asked))}, and train.precision is {config.train.precision}")
    if problems:
        raise UserError(f"cluster.deepspeed ({name}): {problems[0]}.")
    return settings


class Zero(NamedTuple):
    partitions: bool = False
    offloads: bool = False


def zero_of(settings: dict[str, Any]) -> Zero:
    zero = settings.get("zero_optimization", {})
    return Zero(zero.get("stage") == 1, (zero.get("offload_optimizer") or {}).get("device") == "cpu")


def _precisions(settings: dict[str, Any]) -> set[str]:
    enabled = {name for name in ("bf16", "fp16") if settings.get(name, {}).get("enabled") is True}
    return enabled or ({"fp32"} if settings.get("bf16", {}).get("enabled") is False else set())


def choose_precision(config: Config, settings: dict[str, Any], fast_bf16: bool) -> str:
    if config.train.precision != "auto":
        return config.train.precision
    return next(iter(_precisions(settings)), "bf16" if fast_bf16 else "fp32")
