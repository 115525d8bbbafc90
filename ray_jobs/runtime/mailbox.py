"""Carries events and heartbeats from the workers to the driver, and a request to stop back."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from m2scale.training.events import Event


@dataclass
class Heartbeat:
    """A worker's latest status."""

    rank: int
    actor: Any
    node: str
    process: int
    collective_count: int = 0
    done: bool = False
    error: Exception | None = None  # a UserError or RunError, which a restart would not fix
    crash: str = ""  # any other exception
    received: float = field(default=0.0, compare=False)
    advanced: float = field(default=0.0, compare=False)  # when its collective count last rose

    def __str__(self) -> str:
        return f"worker {self.rank} (process {self.process} on {self.node})"


class Mailbox:
    """A Ray actor on the driver's node, so that it shares the driver's clock."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._heartbeats: dict[int, Heartbeat] = {}
        self._stop = False

    def post(self, heartbeat: Heartbeat, events: list[Event]) -> bool:
        heartbeat.received, before = time.monotonic(), self._heartbeats.get(heartbeat.rank)
        heartbeat.advanced = heartbeat.received
        if before and before.collective_count == heartbeat.collective_count:
            heartbeat.advanced = before.advanced
        self._heartbeats[heartbeat.rank] = heartbeat
        self._events += events
        return self._stop

    def collect(self, stop: bool) -> tuple[list[Event], list[Heartbeat]]:
        events, self._events, self._stop = self._events, [], stop
        return events, list(self._heartbeats.values())


class Reporter:
    """A worker's Monitor. A thread does the posting, so the training loop never waits for the driver."""

    def __init__(self, mailbox: Any, rank: int) -> None:
        actor = ray.get_runtime_context().current_actor
        self.heartbeat = Heartbeat(rank, actor, ray.util.get_node_ip_address(), os.getpid())
        self.count_collectives: Callable[[], int] = lambda: 0
        self._mailbox, self._stop = mailbox, False
        self._events: deque[Event] = deque()
        self._closed = threading.Event()
        self._post()
        self._poster = threading.Thread(target=self._keep_posting, daemon=True)
        self._poster.start()

    def report(self, event: Event) -> None:
        self._events.append(event)

    def stop_requested(self) -> bool:
        return self._stop

    def close(self) -> None:
        self._closed.set()
        self._poster.join()
        self.heartbeat.done = True
        self._post()

    def _keep_posting(self) -> None:
        while not self._closed.wait(1.0 if self.heartbeat.rank == 0 else 2.0):
            try:
                self._post()
            except ray.exceptions.RayError:
                os._exit(1)  # the driver is gone, and its lock with it, so nothing more may be written

    def _post(self) -> None:
        self.heartbeat.collective_count = self.count_collectives()
        events = [self._events.popleft() for _ in range(len(self._events))]
        self._stop = ray.get(self._mailbox.post.remote(self.heartbeat, events))
