"""One thread translates, in turns. A turn takes a little of every waiting request, so a long one delays no other."""

import queue
import threading
from collections import defaultdict, deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from m2scale.inference.segments import join_translations
from m2scale.inference.translator import Translator
from m2scale.languages.direction import Direction

TURN_CHARACTERS = 2000


@dataclass(eq=False)
class _Request:
    direction: Direction
    pending: deque[tuple[int, str, bool]]  # a line's number, all or part of its text, and whether it has been cut
    translated: list[list[str]]  # by line
    answer: Future[list[str]] = field(default_factory=Future)


class Batcher:
    def __init__(self, translator: Translator, beam: int, max_waiting: int) -> None:
        self._translator, self._beam, self._max_waiting = translator, beam, max_waiting
        self._waiting, self._arrival = deque[_Request](), threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, lines: list[str], source: str, target: str) -> Future[list[str]]:
        """Raises queue.Full when too many requests are waiting. Cancelling the future stops the work."""
        pending = deque((number, line, False) for number, line in enumerate(lines))
        request = _Request(Direction(source, target), pending, [[] for _ in lines])
        with self._arrival:
            if len(self._waiting) >= self._max_waiting:
                raise queue.Full
            self._waiting.append(request)
            self._arrival.notify()
        return request.answer

    def _work(self) -> None:
        while True:
            by_direction = defaultdict(list)
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting)
                for request in self._waiting:
                    if not request.answer.cancelled():
                        by_direction[request.direction].append(request)
                self._waiting.clear()
            for direction, requests in by_direction.items():
                self._take_turn(direction, requests)

    def _take_turn(self, direction: Direction, requests: list[_Request]) -> None:
        try:
            parts = [(request, *part) for request in requests for part in self._share_of(request)]
            texts = self._translator.translate([text for _, _, text in parts], *direction, beam=self._beam)
        except Exception as error:  # it belongs to these requests, and the server goes on
            for request in requests:
                with suppress(InvalidStateError):  # cancelled meanwhile
                    request.answer.set_exception(error)
            return
        for (request, number, _), text in zip(parts, texts, strict=True):
            request.translated[number].append(text)
        for request in requests:
            if request.pending:
                with self._arrival:
                    self._waiting.append(request)
            else:
                with suppress(InvalidStateError):
                    request.answer.set_result(list(map(join_translations, request.translated)))

    def _share_of(self, request: _Request) -> list[tuple[int, str]]:
        share, room = [], TURN_CHARACTERS
        while request.pending and room > 0:
            number, text, is_cut = request.pending.popleft()
            if len(text) > TURN_CHARACTERS and not is_cut:
                sentences = self._translator._sentences(text, request.direction.source)
                request.pending.extendleft((number, sentence, True) for sentence in reversed(sentences))
            else:
                share.append((number, text))
                room -= len(text) + 1
        return share
