"""The precision that a model runs in."""

import torch

from m2scale.errors import UserError
from m2scale.kernels import native, prepacked
from m2scale.kernels.hardware import DTYPES, has_fast_bf16


def require_precision(precision: str) -> None:
    if precision not in ("auto", *DTYPES, "int8"):
        raise UserError(f"'{precision}' is not a precision. Use auto, fp32, bf16, fp16 or int8.")


def require_int8(device_type: str, width: int = native.LANES) -> None:
    if not (device_type == "cpu" and width % native.LANES == 0 and prepacked.has_int8()):
        raise UserError("int8 needs an x86 CPU with AVX2, a C++ compiler, and a width that 16 divides.")


def settle_precision(precision: str, device: torch.device, width: int) -> str:
    require_precision(precision)
    if precision == "auto":  # on a CPU, fp32 is what keeps a translation independent of its batch
        return "bf16" if device.type == "cuda" and has_fast_bf16(device) else "fp32"
    if precision == "int8":
        require_int8(device.type, width)
    return precision
