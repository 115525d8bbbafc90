"""When one worker fails its peers fail too, on the broken connection. This looks for the first."""

from collections.abc import Mapping
from typing import NamedTuple

from ray_jobs.runtime.mailbox import Heartbeat

_LOST = "it was killed, ran out of memory, or its node was lost"
_HEARD_WITHIN_SECONDS = 10


class Fault(NamedTuple):
    text: str
    error: str = ""  # the exception, if a worker raised one

    @classmethod
    def of(cls, heartbeat: Heartbeat) -> "Fault":
        return cls(f"{heartbeat} failed with {heartbeat.crash}", heartbeat.crash)


def is_hung(heartbeats: list[Heartbeat], timeout: float, now: float) -> bool:
    """A worker is silent, or some have waited that long for another. NCCL would end one of those that wait."""
    working = [heartbeat for heartbeat in heartbeats if not heartbeat.done]
    apart = len({heartbeat.collective_count for heartbeat in working}) > 1
    return any(now - heartbeat.received > timeout for heartbeat in working) or (
        apart and _stalled(heartbeats, timeout, now)
    )


def _stalled(heartbeats: list[Heartbeat], timeout: float, now: float) -> bool:
    return all(now - heartbeat.advanced > timeout for heartbeat in heartbeats)


def root_cause(
    heartbeats: list[Heartbeat], reported: Mapping[int, str], failure: str | None, timeout: float, now: float
) -> Fault:
    """`reported` has Ray's word on the workers that it has lost, and `failure` on the run, if that has ended."""
    unfinished = sorted(
        (heartbeat for heartbeat in heartbeats if not heartbeat.done), key=lambda heartbeat: heartbeat.received
    )
    crashed = sorted(
        (heartbeat for heartbeat in heartbeats if heartbeat.crash), key=lambda heartbeat: heartbeat.received
    )
    timed_out = any("imed out" in heartbeat.crash for heartbeat in crashed) or (
        not crashed and _stalled(heartbeats, timeout, now)
    )
    if unfinished and (failure is None or timed_out):
        silent = now - unfinished[0].received > timeout / 2
        slowest = min(unfinished, key=lambda heartbeat: (heartbeat.collective_count, heartbeat.received))
        return Fault(f"{unfinished[0] if silent else slowest} hung for {timeout:g} seconds (cluster.timeout)")
    for heartbeat in unfinished:
        if "running low on memory" in reported.get(heartbeat.rank, ""):
            return Fault(f"{heartbeat} ran out of memory, and Ray killed it")
        if heartbeat.rank in reported:
            return Fault(f"{heartbeat} died: {_LOST}")
    if not crashed:
        return Fault(
            f"{unfinished[0]} stopped answering: {_LOST}" if unfinished else f"the workers did not start: {failure}"
        )
    first = crashed[0]
    # gloo fails only when a peer has gone. NCCL also fails by itself, while all its peers are alive and waiting.
    gone = [p for p in unfinished if "gloo" in first.crash or first.received - p.received > _HEARD_WITHIN_SECONDS]
    if gone and ("gloo" in first.crash or "NCCL" in first.crash):
        return Fault(f"{gone[0]} stopped answering: {_LOST}. {first} saw {first.crash}")
    return Fault.of(first)
