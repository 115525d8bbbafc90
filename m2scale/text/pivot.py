"""The `via` option, which says whether a translation is direct or goes through a pivot language."""

from collections.abc import Callable

AUTO = "auto"  # the route that the model records for the direction
DIRECT = "none"


def named_pivot(via: str | None) -> str | None:
    """The language that `via` names, if it names one."""
    return None if via in (AUTO, DIRECT) else via


def pivot_for(via: str | None, source: str, target: str, recorded: Callable[[str, str], str | None]) -> str | None:
    """The language to translate through, or None to translate directly. `recorded` gives the model's own choice."""
    pivot = recorded(source, target) if via == AUTO else named_pivot(via)
    return None if pivot in (source, target) else pivot
