"""Everything that talks to Ray."""

import os

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def submitted() -> bool:
    """Whether this process was started by `ray job submit`."""
    return JOB_VARIABLE in os.environ


def cluster_address(configured: str | None) -> str | None:
    """The cluster to join, or None for a private Ray on this machine."""
    address = configured or os.environ.get("RAY_ADDRESS") or ("auto" if submitted() else None)
    return None if address == "local" else address
