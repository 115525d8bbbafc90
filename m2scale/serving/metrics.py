"""The server's figures, for Prometheus."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self, waiting: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("m2scale_requests", "Answered requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram("m2scale_request_seconds", "Time to an answer.", ["route"], registry=registry)
        self.characters = Counter(
            "m2scale_characters", "Text sent to translate.", ["source", "target"], registry=registry
        )
        Gauge("m2scale_waiting_requests", "Requests that wait for a turn.", registry=registry).set_function(waiting)


class MetricsMiddleware:
    """Counts and times requests. A label is a route's pattern, never a client's own path."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        def count(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.monotonic() - start)

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_count)
        except Exception:
            count(500)  # that reply is sent outside all middleware
            raise
