"""Translates recordings. A line is a file's name, or one utterance of a file."""

from collections.abc import Iterator, Sequence
from typing import Any

from m2scale.media.recordings import Utterance, as_subtitles, utterances_of
from m2scale.model.keys import decoding_modules
from m2scale.packs.common.source_translator import SourceTranslator
from m2scale.search.stepper import Hypothesis, NBest
from m2scale.text.formats import Document


class SpeechTranslator(SourceTranslator):
    def subtitles(self, name: str) -> Document:
        """A recording as a document whose lines are its utterances, and which is written as SRT."""
        return as_subtitles(utterances_of(name, self.stored.max_tokens))

    def parts(self, line: str) -> list[str]:
        return [line]

    def segments(self, line: str) -> Iterator[Any]:
        """Each utterance's features, which take less memory than its samples."""
        if line.strip():
            whole = isinstance(line, Utterance)
            utterances: Any = [line] if whole else utterances_of(line, self.stored.max_tokens, self.options.split)
            yield from (self.features.of([utterance.samples])[0] for utterance in utterances)

    def decode(self, memory: Any, targets: Sequence[str]) -> dict[str, list[NBest]]:
        """For the language of the speech itself, gives the transcript: an interactive decoder's, or the CTC head's."""
        language = self.stored.settings.transcript or ""
        interactive = [code for code in targets if code != language and self._is_interactive(code)]
        found = super().decode(memory, [code for code in targets if code not in (language, *interactive)])
        for code in interactive:
            generator, limits = self.source_model.generator(code), 3 * memory.layout.lengths + 10
            decoder: Any = generator.decoder
            found[code], transcripts = decoder.generate_both(memory, limits, self.search, generator.embeddings)
            found.setdefault(language, transcripts)
        if language and language not in found:
            found[language] = [[Hypothesis(row, 0.0)] for row in memory.transcript.rows()]
        return {code: found[code] for code in targets}

    def _is_interactive(self, language: str) -> bool:
        """Whether the pack's interactive decoder is used: it has one for the language, and no other is named."""
        folder = self.source_model.folder
        has_decoder = any(key.pack for key in decoding_modules(language, folder.model_config))
        return has_decoder and folder.can_generate(language) and not self.model.folder.model_config.pack
