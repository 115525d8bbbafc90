"""Translates text of any language that the pretrained encoder knows."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from m2scale.errors import listing
from m2scale.packs.common.source_translator import SourceTranslator
from m2scale.text.items import clean
from m2scale.text.numbers import lost_spans
from m2scale.text.output import Found
from m2scale.text.sentences import sentence_cuts
from m2scale.text.spans import has_letters

log = logging.getLogger(__name__)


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
        pairs = (pair for translations in found.values() for pair in zip(map(clean, lines), translations, strict=True))
        if lost := [text for line, (best, *_) in pairs for _, text in lost_spans(line, best.text)]:
            log.warning("A pretrained encoder cannot protect spans, so these were not kept: %s.", listing(lost))
        return found
