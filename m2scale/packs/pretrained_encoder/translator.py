"""Translates text of any language that the pretrained encoder knows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from m2scale.packs.common.source_translator import SourceTranslator
from m2scale.text.items import clean
from m2scale.text.numbers import lost_spans
from m2scale.text.output import Found
from m2scale.text.sentences import sentence_cuts
from m2scale.text.spans import has_letters


class PretrainedTranslator(SourceTranslator):
    def parts(self, line: str) -> list[str]:
        """Its sentences. The language is unknown, so they are cut by the rules of English, which most share."""
        return [line[start:end] for start, end in pairwise([0, *sentence_cuts(line, "en"), len(line)])]

    def segments(self, line: str) -> Iterator[Any]:
        sentences = self.parts(clean(line)) if self.options.split else [clean(line)]
        return map(self.features.read, sentences if has_letters(line) else [])

    def frames(self, segments: Sequence[Any]) -> Sequence[Any]:
        return self.features.of(segments)

    def untranslated(self, line: str) -> str:
        return clean(line)

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        found = super().translate(lines, targets)
        for n_best, line in (pair for lists in found.values() for pair in zip(lists, map(clean, lines), strict=True)):
            for each in n_best:  # a pretrained encoder takes no stand-ins, so a span cannot be protected
                each.warnings += tuple(f"'{text:.60}' was not kept." for _, text in lost_spans(line, each.text))
        return found
