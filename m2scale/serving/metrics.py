"""The server's figures, for Prometheus."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self, waiting: Callable[[], int]) -> None:
        self.registry = own = CollectorRegistry()
        self.requests = Counter("m2scale_requests", "Answered requests.", ["route", "status"], registry=own)
        self.seconds = Histogram("m2scale_request_seconds", "Time to an answer.", ["route"], registry=own)
        self.characters = Counter("m2scale_characters", "Text sent to translate.", ["source", "target"], registry=own)
        Gauge("m2scale_waiting_requests", "Requests that wait for a turn.", registry=own).set_function(waiting)


class Measured:
    """A label is a route's pattern, never a client's own path."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.monotonic() - start)
            await send(message)

        await self._app(scope, receive, noting)
