"""The queue of requests, and the one thread that runs the model for them.

The thread works in turns. A turn takes a little of a long request, and short requests are served between turns.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from m2scale.text.pipeline import Translation

TURN_TOKENS = 500  # about 2,000 characters of English
_TEXT_OVERHEAD = 4  # in tokens: even one letter takes a search

Candidates = list[list[Translation]]  # for each text, its translations, best first


@dataclass(eq=False)
class _Job:
    """A request in the queue."""

    key: Any  # how to translate it; jobs with equal keys can share a batch
    turns: deque[list[str]]  # the texts that remain, one turn's worth in each list
    translated: Candidates = field(default_factory=list)
    result: Future[Candidates] = field(default_factory=Future)


def split_into_turns(texts: Iterable[tuple[str, float]], weight: float = 1) -> list[list[str]]:
    """Groups pairs of a text and its token count into turns, in order. `weight` is above 1 for a slower search."""
    turns, room = [list[str]()], float(TURN_TOKENS)
    for text, tokens in texts:
        cost = (tokens + _TEXT_OVERHEAD) * weight
        if cost > room and turns[-1]:
            turns.append([])
            room = TURN_TOKENS
        turns[-1].append(text)
        room -= cost
    return turns


class Batcher:
    """Calls `translate(texts, key)` on its own thread, with the texts of all waiting requests that share a key."""

    def __init__(self, translate: Callable[[list[str], Any], Candidates], max_waiting: int) -> None:
        self._translate, self._max_waiting = translate, max_waiting
        self._waiting, self._arrival = list[_Job](), threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, turns: list[list[str]], key: Any) -> Future[Candidates]:
        """Raises queue.Full when too many requests are waiting. Cancelling the future stops the work."""
        job = _Job(key, deque(turns))
        with self._arrival:
            if sum(not other.result.cancelled() for other in self._waiting) >= self._max_waiting:
                raise queue.Full
            self._waiting.append(job)
            self._arrival.notify()
        return job.result

    def _work(self) -> None:
        """Alternates between all the jobs that need one more turn and one batch of the others, so that none starves."""
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting)
                short = self._remove([job for job in self._waiting if len(job.turns) == 1])
            while short:
                batch = [job for job in short if job.key == short[0].key]
                short = [job for job in short if job not in batch]
                self._take_turn(batch)
            with self._arrival:
                long = [job for job in self._waiting if len(job.turns) > 1]
                batch = self._remove([job for job in long if job.key == long[0].key])
            self._take_turn(batch)

    def _remove(self, jobs: list[_Job]) -> list[_Job]:
        self._waiting = [job for job in self._waiting if job not in jobs]
        return jobs

    def _take_turn(self, jobs: list[_Job]) -> None:
        if not (jobs := [job for job in jobs if not job.result.cancelled()]):
            return
        try:
            found = iter(self._translate([text for job in jobs for text in job.turns[0]], jobs[0].key))
        except Exception as error:
            if len(jobs) == 1:
                with suppress(InvalidStateError):  # cancelled meanwhile
                    jobs[0].result.set_exception(error)
            else:  # one client's text must not fail the others' requests
                for job in jobs:
                    self._take_turn([job])
            return
        for job in jobs:
            job.translated += [next(found) for _ in job.turns.popleft()]
            if job.turns:
                with self._arrival:
                    self._waiting.append(job)
            else:
                with suppress(InvalidStateError):
                    job.result.set_result(job.translated)
