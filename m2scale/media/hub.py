"""Loads a part of a Hugging Face model, named hf:NAME or hf:FOLDER."""

from typing import Any

from m2scale import storage
from m2scale.errors import UserError, brief, require_extra


def quiet_transformers(name: str, extra: str) -> Any:
    require_extra(extra, name, "transformers")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load(part: Any, name: str, **options: Any) -> Any:
    """`part` is one of the library's Auto classes. No code that comes with the model runs."""
    try:
        return part.from_pretrained(name.removeprefix(storage.HUGGING_FACE), trust_remote_code=False, **options)
    except Exception as error:  # the hub, each tokenizer and each format of weights have their own
        raise UserError(f"Cannot load {name}, as a folder or from the hub: {brief(error)}") from None
