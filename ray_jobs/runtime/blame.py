"""When one worker fails its peers fail too, on the broken connection. This looks for the first."""

from collections.abc import Mapping
from typing import NamedTuple

from ray_jobs.runtime.mailbox import Pulse

_LOST = "it was killed, ran out of memory, or its node was lost"
_HEARD_WITHIN_SECONDS = 10


class Fault(NamedTuple):
    text: str
    error: str = ""  # the exception, if a worker raised one

    @classmethod
    def of(cls, pulse: Pulse) -> "Fault":
        return cls(f"{pulse} failed with {pulse.crash}", pulse.crash)


def is_hung(pulses: list[Pulse], timeout: float, now: float) -> bool:
    """A worker is silent, or some have waited that long for another. NCCL would end one of those that wait."""
    working = [pulse for pulse in pulses if not pulse.done]
    apart = len({pulse.meetings for pulse in working}) > 1
    return any(now - pulse.received > timeout for pulse in working) or (apart and _stalled(pulses, timeout, now))


def _stalled(pulses: list[Pulse], timeout: float, now: float) -> bool:
    return all(now - pulse.advanced > timeout for pulse in pulses)


def blame(pulses: list[Pulse], reported: Mapping[int, str], failure: str | None, timeout: float, now: float) -> Fault:
    """`reported` has Ray's word on the workers that it has lost, and `failure` on the run, if that has ended."""
    unfinished = sorted((pulse for pulse in pulses if not pulse.done), key=lambda pulse: pulse.received)
    crashed = sorted((pulse for pulse in pulses if pulse.crash), key=lambda pulse: pulse.received)
    timed_out = any("imed out" in pulse.crash for pulse in crashed) or (not crashed and _stalled(pulses, timeout, now))
    if unfinished and (failure is None or timed_out):
        silent = now - unfinished[0].received > timeout / 2
        slowest = min(unfinished, key=lambda pulse: (pulse.meetings, pulse.received))
        return Fault(f"{unfinished[0] if silent else slowest} hung for {timeout:g} seconds (cluster.timeout)")
    for pulse in unfinished:
        if "running low on memory" in reported.get(pulse.rank, ""):
            return Fault(f"{pulse} ran out of memory, and Ray killed it")
        if pulse.rank in reported:
            return Fault(f"{pulse} died: {_LOST}")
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
