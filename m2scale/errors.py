"""The errors that reach a user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in a config, a file or an argument. The message names the cause and the fix."""


class DamagedFileError(UserError):
    """A file of ours that is missing or no longer holds what was written."""


class RunError(Exception):
    """A job that could not finish through no mistake of the user's, such as one that lost too many workers."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
