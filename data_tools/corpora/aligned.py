"""Line-aligned files, one for each language, as rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

from data_tools.corpora.lines import is_sgm, read_lines, sgm_segments
from data_tools.corpora.rows import Row
from data_tools.corpora.sgm import Segment
from data_tools.corpora.sources import Source
from m2scale.errors import UserError

_MARKUP = re.compile(r"\s*<(\?xml|mteval|dataset|(src|ref|tst)set)\b[^<>]*>\s*")

Line = TypeVar("Line", str, Segment)


def aligned_rows(source: Source) -> Iterator[Row]:
    if any(map(is_sgm, source.files)):
        return _sgm_rows(source)
    together = _zip_lines(source, [_plain_lines(file, source.encoding) for file in source.files])
    return (Row(number, texts) for number, texts in enumerate(together, start=1))


def _plain_lines(file: str, encoding: str) -> Iterator[str]:
    lines = read_lines(file, encoding)
    for first in lines:
        if _MARKUP.fullmatch(first):
            raise UserError(
                f"{file} is XML or SGML, whose tags would be taken for text. If it has one language in <seg> "
                "elements, end its name with .sgm. Otherwise convert it to one sentence a line."
            )
        yield first
        yield from lines


def _sgm_rows(source: Source) -> Iterator[Row]:
    """Pair the segments in order. The files must agree on their ids and on the order of their documents."""
    readers = [
        sgm_segments(file, source.encoding) if is_sgm(file) else map(Segment, _plain_lines(file, source.encoding))
        for file in source.files
    ]
    names = dict[str, tuple[str | None, ...]]()  # for each document's name, what each file calls that document
    for number, segments in enumerate(_zip_lines(source, readers), start=1):
        documents = tuple(segment.document for segment in segments)
        pairings = {names.setdefault(name, documents) for name in documents if name}
        if pairings - {documents} or len({segment.id for segment in segments} - {None}) > 1:
            places = zip(source.files, segments, strict=True)
            found = ", but ".join(f"{file} has {seg.id} of {seg.document}" for file, seg in places if seg.id)
            raise UserError(f"The segments are not in the same order. As number {number}, {found}.")
        yield Row(number, [segment.text for segment in segments], next(filter(None, documents), None))


def _zip_lines(source: Source, readers: Sequence[Iterator[Line]]) -> Iterator[tuple[Line, ...]]:
    """Zip the files' lines. Once one file has ended, the others may have only blank lines left."""
    together = zip_longest(*readers)
    for paired, lines in enumerate(together):
        if None not in lines:
            yield lines
            continue
        counts, only_blank = [paired] * len(source.files), True
        for rest in chain([lines], together):
            counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
            texts = (line.text if isinstance(line, Segment) else line for line in rest)
            only_blank = only_blank and not any(text and text.strip() for text in texts)
        if not only_blank:
            found = ", but ".join(f"{file} has {count}" for file, count in zip(source.files, counts, strict=True))
            raise UserError(f"Line-aligned files must have as many lines as each other: {found}. Find where they part.")
