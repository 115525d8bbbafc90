"""The errors that reach a user as one message, with no traceback."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

_PASSWORD = re.compile(r"(://[^\s/:@]*:)\S*@")
_QUERY = re.compile(r"""(://[^\s?"']*\?)[^\s"']*[^\s"'.,:;)\\]""")  # a signed URL holds its secret there


def redact(text: str) -> str:
    """The text without its URLs' passwords and queries. All that is shown, logged or tracked passes through here."""
    return _QUERY.sub(r"\1***", _PASSWORD.sub(r"\1***@", text))


def redact_all(value: Any) -> Any:
    """Redact every string in JSON-like data."""
    if isinstance(value, dict):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_all, value))
    return redact(value) if isinstance(value, str) else value


def brief(error: BaseException) -> str:
    """A library's message, redacted before it is cut, since half a URL would no longer be recognised."""
    return redact(str(error))[:300]


class _RedactedError(Exception):
    def __init__(self, text: str) -> None:
        super().__init__(redact(text))


class UserError(_RedactedError):
    """A mistake in a config, a file or an argument. The message names the cause and the fix."""


class DamagedFileError(UserError):
    """A file of ours that is missing or no longer holds what was written."""


class RunError(_RedactedError):
    """A job that could not finish through no mistake of the user's, such as one that lost too many workers."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."


def listing(names: Sequence[str], limit: int = 10) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise UserError(f"{purpose} needs {missing[0]}. In m2scale's folder, run: pip install '.[{extra}]'")
