"""One thread translates, in turns. A turn takes a little of every waiting request, so a long one delays no other."""

import queue
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from m2scale.inference.translator import Translator
from m2scale.text.pipeline import Translation, best_joined

TURN_CHARACTERS = 2000

Answer = list[list[str]]  # each line's translations, best first


@dataclass(eq=False)
class _Request:
    source: str
    target: str
    options: dict[str, Any]  # of Translator.candidates
    pending: deque[tuple[int, str, bool]]  # a line's number, all or part of its text, and whether it has been cut
    translated: list[list[list[Translation]]]  # by line and part
    answer: Future[Answer] = field(default_factory=Future)

    def goes_with(self, other: "_Request") -> bool:
        return (self.source, self.target, self.options) == (other.source, other.target, other.options)


class Batcher:
    def __init__(self, translator: Translator, beam: int | None, max_waiting: int) -> None:
        self._translator, self._beam, self._max_waiting = translator, beam, max_waiting
        self._waiting, self._arrival = deque[_Request](), threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, lines: list[str], source: str, target: str, **options: Any) -> Future[Answer]:
        """Raises queue.Full when too many requests are waiting. Cancelling the future stops the work."""
        pending = deque((number, line, False) for number, line in enumerate(lines))
        request = _Request(source, target, {"beam": self._beam} | options, pending, [[] for _ in lines])
        with self._arrival:
            if len(self._waiting) >= self._max_waiting:
                raise queue.Full
            self._waiting.append(request)
            self._arrival.notify()
        return request.answer

    def _work(self) -> None:
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting)
                requests = [request for request in self._waiting if not request.answer.cancelled()]
                self._waiting.clear()
            while requests:
                together = [request for request in requests if request.goes_with(requests[0])]
                requests = [request for request in requests if request not in together]
                self._take_turn(together)

    def _take_turn(self, requests: list[_Request]) -> None:
        first = requests[0]
        try:
            parts = [(request, *part) for request in requests for part in self._share_of(request)]
            texts = [text for _, _, text in parts]
            found = self._translator.candidates(texts, first.source, [first.target], **first.options)[first.target]
        except Exception as error:  # it belongs to these requests, and the server goes on
            for request in requests:
                with suppress(InvalidStateError):  # cancelled meanwhile
                    request.answer.set_exception(error)
            return
        for (request, number, _), options in zip(parts, found, strict=True):
            request.translated[number].append(options)
        for request in requests:
            if request.pending:
                with self._arrival:
                    self._waiting.append(request)
            else:
                lines = (best_joined(line, first.options.get("n_best", 1)) for line in request.translated)
                with suppress(InvalidStateError):
                    request.answer.set_result([[each.text for each in line] for line in lines])

    def _share_of(self, request: _Request) -> list[tuple[int, str]]:
        share, room = [], TURN_CHARACTERS
        while request.pending and room > 0:
            number, text, is_cut = request.pending.popleft()
            if len(text) > TURN_CHARACTERS and not is_cut:
                parts = self._translator._parts(text, request.source, request.options.get("glossary"))
                request.pending.extendleft((number, part, True) for part in reversed(parts))
            else:
                share.append((number, text))
                room -= len(text) + 1
        return share
