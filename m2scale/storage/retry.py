"""Waits out an object store's passing failures. pyarrow itself gives up after a few seconds."""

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
_LONGEST_PAUSE = 15
_PASSING = re.compile(
    r"SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION|REQUEST_TIMEOUT"
    r"|HTTP status (429|5\d\d)"
)
_answered: set[str] = set()  # a store that has never answered is more likely misnamed than away


def with_retries(operation: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """For an operation on a location, which it does no harm to repeat."""

    @wraps(operation)
    def attempt(location: str, /, *arguments: P.args, **options: P.kwargs) -> T:
        store = parts[1] if (parts := URI.match(location)) and not is_web(location) else None
        deadline, pause = time.monotonic() + RETRY_SECONDS, 1
        while True:
            try:
                result = operation(location, *arguments, **options)
            except OSError as error:
                if not (store in _answered and _PASSING.search(str(error))) or time.monotonic() > deadline:
                    raise
                log.warning("%s does not answer; waiting up to %d seconds for it.", store, RETRY_SECONDS)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                _answered.update([store] if store else [])
                return result

    return attempt
