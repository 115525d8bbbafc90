"""One thread translates. Requests that arrive while it is busy form its next batch."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import NamedTuple

from m2scale.inference.translator import Translator
from m2scale.languages.direction import Direction


class _Request(NamedTuple):
    lines: list[str]
    direction: Direction
    answer: Future[list[str]]


class Batcher:
    def __init__(self, translator: Translator, beam: int, max_waiting: int) -> None:
        self._translator, self._beam = translator, beam
        self._waiting: queue.Queue[_Request] = queue.Queue(max_waiting)
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, lines: list[str], source: str, target: str) -> Future[list[str]]:
        """Raises queue.Full when too many requests are waiting."""
        request = _Request(lines, Direction(source, target), Future())
        self._waiting.put_nowait(request)
        return request.answer

    def _work(self) -> None:
        while True:
            arrived = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            by_direction = defaultdict(list)
            for request in arrived:
                if request.answer.set_running_or_notify_cancel():
                    by_direction[request.direction].append(request)
            for direction, requests in by_direction.items():
                self._answer(direction, requests)

    def _answer(self, direction: Direction, requests: list[_Request]) -> None:
        try:
            lines = [line for request in requests for line in request.lines]
            translations = iter(self._translator.translate(lines, *direction, beam=self._beam))
        except Exception as error:  # it belongs to these requests, and the server goes on
            for request in requests:
                request.answer.set_exception(error)
        else:
            for request in requests:
                request.answer.set_result([next(translations) for _ in request.lines])
