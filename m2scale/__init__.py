"""Modular multilingual translation. The public Python API is what this file exports."""

from typing import TYPE_CHECKING, Any

from m2scale.errors import UserError

if TYPE_CHECKING:
    from m2scale.inference.translator import Translator

__all__ = ["Translator", "UserError"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    if name == "Translator":  # imported on first use, since PyTorch takes seconds to load
        from m2scale.inference.translator import Translator

        return Translator
    raise AttributeError(f"module 'm2scale' has no attribute '{name}'")
