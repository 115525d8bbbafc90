"""Retries an object store's transient errors with exponential backoff. pyarrow gives up after a few seconds."""

import logging
import re
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from m2scale.storage.locations import URI, is_web

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 600
_MAX_PAUSE = 15
_TRANSIENT = re.compile(
    r"SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION|REQUEST_TIMEOUT"
    r"|HTTP status (429|5\d\d)"
)
_reached: set[str] = set()  # a store that has never answered is more likely misnamed than down


def with_retries(operation: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Decorates an idempotent operation whose first argument is a location."""

    @wraps(operation)
    def attempt(location: str, /, *arguments: P.args, **options: P.kwargs) -> T:
        store = parts[1] if (parts := URI.match(location)) and not is_web(location) else None
        deadline, pause = time.monotonic() + RETRY_SECONDS, 1
        while True:
            try:
                result = operation(location, *arguments, **options)
            except OSError as error:
                if not (store in _reached and _TRANSIENT.search(str(error))) or time.monotonic() > deadline:
                    raise
                log.warning("%s does not answer; waiting up to %d seconds for it.", store, RETRY_SECONDS)
                time.sleep(pause)
                pause = min(2 * pause, _MAX_PAUSE)
            else:
                _reached.update([store] if store else [])
                return result

    return attempt
