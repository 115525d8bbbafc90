"""What the translate command writes for each kind of input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from m2scale import storage
from m2scale.cli.streams import input_bytes, input_lines
from m2scale.errors import UserError
from m2scale.inference.options import END_OF_DOCUMENT, DecodeOptions
from m2scale.inference.router import Router
from m2scale.media.files import is_audio
from m2scale.text.formats import Document, format_of, read_document, require_plain_text
from m2scale.text.output import Found, translated_document, translated_lines, written_lines


@dataclass(frozen=True)
class TranslateCommand:
    router: Router
    source: str
    targets: list[str]
    options: DecodeOptions
    input_file: str | None
    encoding: str
    as_json: bool

    def output(self, file_format: str | None, pictures: str | None) -> Iterator[bytes]:
        """The translation, in chunks of bytes. A wrong language or option is refused before any input is read."""
        is_named, file_format = bool(file_format), file_format or format_of(self.input_file or "") or "text"
        if self.options.documents and (pictures or len(self.targets) > 1):
            raise UserError("--documents takes one target language, and no pictures.")
        if pictures and file_format != "text":
            raise UserError(f"--pictures goes with lines of text, and not with {file_format}.")
        self._candidates([], [] if pictures else None)
        if self.options.asr or self.source in self.router.folder.spoken:
            return self._from_speech(file_format)
        if is_audio(self.input_file or ""):
            raise UserError(
                f"{self.input_file} is a recording. To transcribe it first, add --asr hf:openai/whisper-small."
            )
        if file_format != "text":
            return self._whole(self._document(file_format))
        if pictures:
            return self._with_pictures(storage.absolute(pictures))
        lines = self._lines() if is_named else require_plain_text(self._lines(), self.input_file or "The input")
        if self.options.documents:
            return self._in_documents(lines)
        return translated_lines(self._candidates, lines, self.as_json)

    def _lines(self) -> Iterator[str | None]:
        return input_lines(self.input_file, self.encoding)

    def _candidates(self, lines: list[str], pictures: list[Any] | None = None) -> Found:
        return self.router.candidates(lines, self.source, self.targets, replace(self.options, pictures=pictures))

    def _in_documents(self, given: Iterator[str | None]) -> Iterator[bytes]:
        (target,) = self.targets
        lines = (line if line is None or line.strip() else END_OF_DOCUMENT for line in given)
        chunks = self.router.translator(self.source, self.targets, self.options).stream(lines, target)
        yield from written_lines(({target: found} for found in chunks), self.as_json)

    def _document(self, file_format: str) -> Document:
        if self.options.wait is not None:
            raise UserError(f"Words that are translated as they come cannot keep the markup of {file_format}.")
        if self.source in self.router.folder.sources:
            raise UserError(f"A pretrained encoder cannot keep the markup of {file_format}.")
        name = self.input_file or "The input"
        return read_document(input_bytes(self.input_file), file_format, name, self.encoding, self.targets[0])

    def _whole(self, document: Document) -> Iterator[bytes]:
        return iter([translated_document(self._candidates, document, self.targets, self.as_json)])

    def _with_pictures(self, listing: str) -> Iterator[bytes]:
        """Translate with a file that names a picture for each line, relative to its own folder."""
        names = (
            storage.absolute(name.strip(), storage.parent(listing)) if name and name.strip() else None
            for name in input_lines(listing, self.encoding)
        )

        def candidates(lines: list[str]) -> Found:
            if len(pictures := list(islice(names, len(lines)))) < len(lines):
                raise UserError(f"{listing} has fewer lines than the input. A line with no picture gets a blank.")
            return self._candidates(lines, pictures)

        yield from translated_lines(candidates, self._lines(), self.as_json)
        if any(names):
            raise UserError(f"{listing} has more lines than the input, so the two may have slipped.")

    def _from_speech(self, file_format: str) -> Iterator[bytes]:
        """Translate speech. The input is one recording, or a list of recordings."""
        names = iter([self.input_file]) if is_audio(self.input_file or "") else self._lines()
        if file_format == "text":
            return translated_lines(self._candidates, names, self.as_json)
        named = list(islice((name for name in names if name and name.strip()), 2))
        if file_format != "srt" or len(named) != 1:
            raise UserError("Speech is written as text, or with --format srt as the subtitles of one recording.")
        return self._whole(self.router.translator(self.source, self.targets, self.options).subtitles(named[0]))
