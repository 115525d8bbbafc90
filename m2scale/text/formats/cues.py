"""The text of a subtitle cue, in SubRip and WebVTT alike. Speakers, sounds and the number of rows stay."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import regex

from m2scale.text.formats.segments import TAG, Piece, Segment

_MARKUP = re.compile(r"(</?[A-Za-z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}|\{[A-Za-z]:[^{}]*\}|[♩-♬]+|[\[\]])")
_TAG_NAME = re.compile(r"</?([A-Za-z]+)")
_SPEAKER = re.compile(r"\s*+(?:[-‐–—]|>>|&gt;&gt;)++\s*+")
_LABEL = regex.compile(r"\s*+\p{Lu}[\p{Lu}\d .'#-]{1,30}(:\s*+)(?!\d)")  # as in "MAN 2: Hello"
_NEXT_SPEAKER = re.compile(r"(?<=[.!?…])( +[-–—] ?)(?=[^\W\d])")
_ASIDE = re.compile(r"\s*+[(（][^()（）]*[)）]")
_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー\u3000-\u303f\uff00-\uffef"
_UNSPACED = regex.compile(rf"[{_CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]")
# A row may end at a space, or between two Chinese or Japanese characters unless punctuation must stay with one.
_BREAK = regex.compile(
    r"(?<! ) ++(?![-–—](?!\d)|[!?:;»])"
    rf"|(?<=[{_CJK}])(?<![\p{{Ps}}\p{{Pi}}])(?=[{_CJK}])(?![\p{{Po}}\p{{Pe}}\p{{Pf}}ー々])"
)
_PAUSES = tuple(",;:.!?…，、；：。！？،")
_PULL_OF_A_PAUSE = 0.45  # of a row's length: how far a row's end moves to come after punctuation

Row = list[Piece]
TextPieces = Callable[[str], Iterable[Piece]]


def cue_pieces(rows: list[tuple[str, str]], text_pieces: TextPieces) -> Iterator[Piece]:
    """Takes a cue's rows with their line ends. Rows are joined if one speaker's words go on from one to the next."""
    texts = [_MARKUP.sub("", line).strip() for line, _ in rows]
    # "-5 degrees" starts with a minus sign, unless another speaker's dash has no space after it either.
    has_tight_dashes = any(re.match(r"[-–—][^\s\d]", text) for text in texts)
    turns: list[list[tuple[Row, str]]] = []
    for line, end in rows:
        row = list(_row_pieces(line, text_pieces, has_tight_dashes))
        if not turns or _starts_a_turn(row) or _ends_a_turn(turns[-1][-1][0]):
            turns.append([])
        turns[-1].append((row, end))
    for turn in turns:
        yield from _joined_rows(turn)
        yield Piece("block", turn[-1][1])


def _row_pieces(line: str, text_pieces: TextPieces, has_tight_dashes: bool) -> Iterator[Piece]:
    parts, has_begun, in_sound = _MARKUP.split(line), False, False
    last_worded = max((n for n in range(0, len(parts), 2) if parts[n].strip()), default=0)
    for number, part in enumerate(parts):
        if number % 2 == 0:
            yield from _text(part, text_pieces, not has_begun and not in_sound, has_tight_dashes)
            has_begun = has_begun or (not in_sound and bool(part.strip()) and not _SPEAKER.fullmatch(part))
        elif part == "[":
            # A sound before or after the speech is translated by itself, and one in the middle with the sentence.
            in_sound = not has_begun or number + 1 == last_worded
            yield Piece("block" if in_sound else "open", part, "sound")
        elif part == "]":
            yield Piece("block" if in_sound else "close", part, "sound")
            in_sound = False
        elif name := _TAG_NAME.match(part):
            is_voice = name[1] == "v"
            yield Piece("block" if is_voice else "close" if part[1] == "/" else "open", part, name[1].lower())
        else:
            yield Piece("mark" if part[0] in "<{" else "block", part)


def _text(text: str, text_pieces: TextPieces, starts_row: bool, has_tight_dashes: bool) -> Iterator[Piece]:
    if starts_row and (dash := _SPEAKER.match(text)):
        is_minus = dash[0].strip() in ("-", "–") and text[len(dash[0].rstrip()) :][:1].isdigit()
        if has_tight_dashes or not is_minus:
            yield Piece("block", dash[0])
            text = text[dash.end() :]
    if starts_row and (label := _LABEL.match(text)):
        yield from [Piece("block", ""), *text_pieces(text[: label.start(1)]), Piece("block", label[1], "label")]
        text = text[label.end() :]
    if starts_row and (aside := _ASIDE.match(text)):
        inside = len(aside[0]) - len(aside[0].lstrip()) + 1
        yield from [Piece("block", text[:inside]), *text_pieces(aside[0][inside:-1]), Piece("block", aside[0][-1])]
        text = text[aside.end() :]
    for number, part in enumerate(_NEXT_SPEAKER.split(text)):
        yield from [Piece("block", part)] if number % 2 else text_pieces(part)


def _visible(row: Row) -> list[Piece]:
    return [piece for piece in row if piece.kind == "block" or (piece.kind == "text" and piece.value.strip())]


def _starts_a_turn(row: Row) -> bool:
    return all(piece.kind == "block" for piece in _visible(row)[:1])


def _ends_a_turn(row: Row) -> bool:
    return all(piece.kind == "block" for piece in _visible(row)[-1:])


def _joined_rows(turn: list[tuple[Row, str]]) -> Iterator[Piece]:
    """A row's end becomes a space. If every row is in the same tags, one pair is taken to go round them all."""
    rows, ends = [row for row, _ in turn], [end for _, end in turn]
    if len(rows) > 1 and (wrapping := _common_wrapping(rows)):
        opening, closing = wrapping
        rows = [row[bool(n) : len(row) - (n < len(rows) - 1)] for n, row in enumerate(rows)]
        ends = [closing + end + opening for end in ends]
    for (row, following), end in zip(pairwise(rows), ends, strict=False):
        edges = _visible(row)[-1].value.rstrip()[-1], _visible(following)[0].value.lstrip()[0]
        yield from row
        yield Piece("text", end, "" if all(map(_UNSPACED.match, edges)) else " ")
    yield from rows[-1]


def _common_wrapping(rows: list[Row]) -> tuple[str, str] | None:
    """The start and end tag that enclose each of the rows, if there are such."""
    opening, closing = rows[-1][0], rows[-1][-1]
    if (opening.kind, closing.kind) != ("open", "close") or opening.value != closing.value:
        return None
    for number, row in enumerate(rows):
        start = next(n for n, piece in enumerate(row) if piece.kind != "mark") if number == 0 else 0
        own = [piece for piece in row if piece.kind in ("open", "close") and piece.value == opening.value]
        if own != [opening, closing] or (row[start], row[-1]) != (opening, closing):
            return None
    return opening.raw, closing.raw


def written_cue(segment: Segment, translation: str, escape: Callable[[str], str]) -> str:
    """The translation in as many rows as the source had, if it has enough places to break."""
    if segment.is_unchanged(translation):
        return segment.raw
    ends = [piece.raw for piece in segment.inner if piece.kind == "text" and re.search("[\r\n]", piece.raw)]
    pending = iter(ends)
    wrapped = _wrapped(re.sub(r"[\r\n]+", " ", translation.strip()), len(ends) + 1)
    return segment.written(wrapped, lambda text: re.sub("\n", lambda _: next(pending), escape(text)))


def _wrapped(line: str, rows: int) -> str:
    """The line with a line feed between rows of about equal length. Tags take no room."""
    breaks, place, width = list[tuple[int, int, int]](), 0, 0  # each one's column, and its start and end in the line
    for number, part in enumerate(TAG.split(line) if rows > 1 else ()):
        if number % 2 == 0:
            breaks += [(width + at.start(), place + at.start(), place + at.end()) for at in _BREAK.finditer(part)]
            width += len(part)
        place += len(part)
    breaks = [each for each in breaks if 0 < each[0] < width - (each[2] - each[1])]
    written, done, first, length = [], 0, 0, width / rows
    for row in range(1, min(rows, len(breaks) + 1)):
        last = max(first, len(breaks) - (rows - row))  # the later rows need a break each
        end = min(last, max(first, bisect_left(breaks, ((row + 0.5) * length,))))
        costs = [
            abs(column - row * length) - _PULL_OF_A_PAUSE * length * line.endswith(_PAUSES, 0, start)
            for column, start, _ in breaks[first : end + 1]
        ]
        first += costs.index(min(costs)) + 1
        _, start, stop = breaks[first - 1]
        written.append(line[done:start])
        done = stop
    return "\n".join([*written, line[done:]])
