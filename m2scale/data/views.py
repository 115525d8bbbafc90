"""A view is the prepared rows that serve some tasks. The manifest knows it by its name."""


def view_name(*languages: str) -> str:
    """The rows that serve both directions of a pair, or one language's monolingual rows."""
    return ":".join(sorted(set(languages)))


def synthetic_view(source: str, target: str) -> str:
    """Synthetic rows serve one direction only."""
    return f"{source}>{target}"


def languages_of(view: str) -> list[str]:
    return view.replace(">", ":").split(":")


def is_synthetic(view: str) -> bool:
    return ">" in view


def is_real_pair(view: str) -> bool:
    return ":" in view
