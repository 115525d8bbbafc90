"""Finds the worker that failed first, since its peers then fail too, on the broken connection."""

from collections.abc import Mapping
from typing import NamedTuple

from ray_jobs.runtime.heartbeat import Heartbeat

_LOST = "it was killed, ran out of memory, or its node was lost"
_HEARD_WITHIN_SECONDS = 10


class Fault(NamedTuple):
    text: str
    error: str = ""  # the exception, if a worker raised one


def is_hung(heartbeats: list[Heartbeat], timeout: float, now: float) -> bool:
    """Whether a worker is silent, or some have waited for another in a collective, for `timeout` seconds."""
    working = [beat for beat in heartbeats if not beat.done]
    apart = len({beat.collective_count for beat in working}) > 1
    return any(now - beat.received > timeout for beat in working) or (apart and _stalled(heartbeats, timeout, now))


def _stalled(heartbeats: list[Heartbeat], timeout: float, now: float) -> bool:
    return all(now - beat.advanced > timeout for beat in heartbeats)


def root_cause(heartbeats: list[Heartbeat], reported: Mapping[int, str], timeout: float, now: float) -> Fault:
    """The first failure. `reported` has Ray's errors for lost workers. With no error and no crash, it is a hang."""
    unfinished = sorted((beat for beat in heartbeats if not beat.done), key=lambda beat: beat.received)
    crashed = sorted((beat for beat in heartbeats if beat.crash), key=lambda beat: beat.received)
    timed_out = any("imed out" in beat.crash for beat in crashed) if crashed else not reported
    if unfinished and timed_out:
        silent = now - unfinished[0].received > timeout / 2
        slowest = min(unfinished, key=lambda beat: (beat.collective_count, beat.received))
        return Fault(f"{unfinished[0] if silent else slowest} hung for {timeout:g} seconds (cluster.timeout)")
    for beat in unfinished:
        if "running low on memory" in reported.get(beat.rank, ""):
            return Fault(f"{beat} ran out of memory, and Ray killed it")
        if beat.rank in reported:
            return Fault(f"{beat} died: {_LOST}")
    first = crashed[0]
    # gloo fails only when a peer has gone. NCCL also fails by itself, while all its peers are alive and waiting.
    is_gloo = "gloo" in first.crash
    gone = [beat for beat in unfinished if is_gloo or first.received - beat.received > _HEARD_WITHIN_SECONDS]
    if gone and (is_gloo or "NCCL" in first.crash):
        return Fault(f"{gone[0]} stopped answering: {_LOST}. {first} saw {first.crash}")
    return Fault(f"{first} failed with {first.crash}", first.crash)
