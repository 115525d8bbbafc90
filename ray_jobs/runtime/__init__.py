"""Everything that talks to Ray."""

import os

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
CHILD_VARIABLE = "M2SCALE_CHILD"


def submitted() -> bool:
    """Whether this process was started by `ray job submit`."""
    return JOB_VARIABLE in os.environ


def runs_on_the_head() -> bool:
    """Whether this process is a submitted job, or a command that a sweep or add-language started."""
    return submitted() or CHILD_VARIABLE in os.environ


def cluster_address(configured: str | None) -> str | None:
    """The cluster to join, or None for a private Ray on this machine."""
    address = configured or os.environ.get("RAY_ADDRESS") or ("auto" if submitted() else None)
    return None if address == "local" else address
