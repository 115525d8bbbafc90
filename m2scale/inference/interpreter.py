"""Simultaneous translation: words are read as they come, and a written word is never taken back.

The encoder runs on the words read so far and on nothing else, so no unread word can change a written one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.model.decoders.kinds import abilities_of
from m2scale.search.beam import length_limits
from m2scale.search.stepper import IMPOSSIBLE
from m2scale.search.waiting import Wait
from m2scale.text.items import clean
from m2scale.text.live import ends_sentence, spaced_after, words_of
from m2scale.text.numbers import lost_spans

MAX_WORD_CHARACTERS = 1000
_AT_ONCE = 128  # speeches


@dataclass(eq=False)
class _Sentence:
    heard: str = ""
    read: int = 0
    is_over: bool = False
    tokens: list[int] = field(default_factory=list)
    said: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Speech:
    """One text as it comes. Of the past it keeps only the sentence at hand, and what has not been collected."""

    words: list[str] = field(default_factory=list)  # written, each with the space before it
    delays: list[int] = field(default_factory=list)  # for each of those, the words read by then
    scores: list[float] = field(default_factory=list)  # and its log-probability
    lost: list[str] = field(default_factory=list)  # numbers, addresses and placeholders that a sentence has not kept
    read: int = 0
    last_heard: str = ""
    last_said: str = ""
    sentence: _Sentence = field(default_factory=_Sentence)

    def collect(self) -> tuple[list[str], list[str]]:
        """The words written, and the spans lost, since the last time."""
        news = self.words, self.lost
        self.words, self.delays, self.scores, self.lost = [], [], [], []
        return news


class Interpreter:
    def __init__(self, model: LoadedModel, source: str, target: str, wait: Wait, split: bool = True) -> None:
        pack = model.folder.index.shape.pack
        if pack and not abilities_of(pack).waits:
            raise UserError(f"The {pack.title} needs the whole source, so it cannot wait.")
        if wait.words is None and not (pack and pack.kind == "simultaneous"):
            raise UserError("Adaptive waiting needs a delay token. Extend the model with a pack of kind simultaneous.")
        model.folder.require_target(target)
        self._model, self._source, self._target, self._wait, self._split = model, source, target, wait, split
        self._reader, self._writer = model.vocabulary(source), model.vocabulary(target)

    def hear(self, speech: Speech, text: str) -> None:
        """One or more whole words."""
        for number, word in enumerate(words_of(text)):
            self._hear([speech], [word if number else spaced_after(speech.last_heard, word)])

    def finish(self, speeches: Sequence[Speech]) -> None:
        """Their sentences are over. More may follow."""
        for speech in speeches:
            speech.sentence.is_over = True
        self._write(speeches)

    def interpret(self, lines: Sequence[str]) -> list[Speech]:
        """Side by side, each as if it came by itself."""
        speeches, words = [Speech() for _ in lines], list(map(words_of, lines))
        order = sorted(range(len(lines)), key=lambda row: len(words[row]))
        for rows in (order[first : first + _AT_ONCE] for first in range(0, len(order), _AT_ONCE)):
            for place in range(len(words[rows[-1]])):
                going_on = [row for row in rows if place < len(words[row])]
                self._hear([speeches[row] for row in going_on], [words[row][place] for row in going_on])
            self.finish([speeches[row] for row in rows])
        return speeches

    def _hear(self, speeches: Sequence[Speech], words: Sequence[str]) -> None:
        if max(map(len, words)) > MAX_WORD_CHARACTERS:
            raise UserError(f"A word may have {MAX_WORD_CHARACTERS:,} characters when it is translated as it comes.")
        for speech, word in zip(speeches, words, strict=True):
            speech.read, speech.last_heard, sentence = speech.read + 1, word, speech.sentence
            sentence.heard, sentence.read = (sentence.heard + word).lstrip(), sentence.read + 1
            is_full = len(self._reader.encode(sentence.heard)) >= self._model.max_tokens
            sentence.is_over = is_full or (self._split and ends_sentence(sentence.heard, self._source))
        self._write(speeches)

    def _write(self, speeches: Sequence[Speech]) -> None:
        if ready := [speech for speech in speeches if speech.sentence.read and self._may_write(speech.sentence)]:
            self._write_words(ready)
        for speech in speeches:
            if (sentence := speech.sentence).is_over:
                lost = lost_spans(sentence.heard, "".join(sentence.said), self._source, self._target)
                speech.lost += [text for _, text in lost]
                speech.sentence = _Sentence()

    def _may_write(self, sentence: _Sentence, delay: float = 0.0) -> bool:
        return sentence.is_over or self._wait.may_write(sentence.read, len(sentence.said), delay)

    @torch.inference_mode()
    def _write_words(self, speeches: list[Speech]) -> None:
        """Greedily. A word is over once the next token would begin another, or end the sentence."""
        sources = Sentences.of([self._reader.encode(speech.sentence.heard) for speech in speeches])
        memory, limits = self._model.memory(sources.rows(), self._source), length_limits(sources)
        speaker, breaks = self._model.speaker(self._target), self._writer.word_breaks.copy()
        breaks[END], begun, scores = True, [list[int]() for _ in speeches], np.zeros(len(speeches))
        live, within_words = list(range(len(speeches))), torch.from_numpy(~breaks).to(self._model.device)
        while live:
            written = Sentences.of([speeches[row].sentence.tokens + begun[row] for row in live])
            unfinished = np.array([not speeches[row].sentence.is_over for row in live])
            logits, chances = speaker.go_on(written, unfinished, memory.select(np.array(live)))
            log_probs = logits.log_softmax(1, dtype=torch.float32)
            log_probs[np.flatnonzero(written.lengths == 0), END] = IMPOSSIBLE
            best, first = (_best(each) for each in (log_probs, log_probs.masked_fill(within_words, IMPOSSIBLE)))
            delays, going_on = [0.0] * len(live) if chances is None else chances.tolist(), []
            for place, row in enumerate(live):
                speech, is_full = speeches[row], written.lengths[place] >= limits[row]
                token, score = best[place] if begun[row] else first[place]
                if self._writer.ink[begun[row]].any() and (breaks[token] or is_full):
                    self._say(speech, begun[row], float(scores[row]))
                    begun[row], scores[row] = [], 0.0
                if token != END and not is_full and (begun[row] or self._may_write(speech.sentence, delays[place])):
                    begun[row], scores[row] = [*begun[row], token], scores[row] + score
                    going_on.append(row)
            live = going_on

    def _say(self, speech: Speech, tokens: list[int], score: float) -> None:
        sentence, word = speech.sentence, clean(self._writer.decode(tokens))
        sentence.tokens += tokens
        if word:
            within = " " * bool(self._writer.word_starts[tokens[0]]) + word
            speech.last_said = within if sentence.said else spaced_after(speech.last_said, word)
            sentence.said.append(speech.last_said)
            speech.words.append(speech.last_said)
            speech.delays.append(speech.read)
            speech.scores.append(score)


def _best(log_probs: torch.Tensor) -> list[tuple[int, float]]:
    values, tokens = log_probs.max(1)
    return list(zip(tokens.tolist(), values.tolist(), strict=True))
