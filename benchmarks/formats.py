"""python -m benchmarks.formats [--json]: whether the cost of each file format's reader and writer is linear.

Each shape of input is read and written at one size and at ten times that size, with no model. The shapes are ordinary
files, and ones that make a careless parser quadratic. It fails if a ratio of CPU times is over 15.
"""

import argparse
import gc
import json
import sys
import time
from collections.abc import Callable
from functools import partial

from m2scale.errors import UserError
from m2scale.text.formats import read_document

MAX_RATIO = 15
_TIMES = "00:00:01,000 --> 00:00:02,000\n"
_VTT = "WEBVTT\n\n00:01.000 --> 00:02.000\n"
_UNIT = '<xliff version="1.2"><file><body><trans-unit id="1" xml:space="preserve">'
_END_OF_UNIT = "</trans-unit></body></file></xliff>"
_SEGMENT = '<mrk mtype="seg" mid="@">a b</mrk> '

# The format, and its text: a start, a part that is repeated with its number in place of any @, and an end.
SHAPES: dict[str, tuple[str, str, str, str]] = {
    "text: lines": ("text", "", "A dog runs.\r\n", ""),
    "html: paragraphs": ("html", "", '<p class="a">A <b>dog</b> runs.</p>\n', ""),
    "html: unfinished tags": ("html", "", "<a ", ""),
    "html: unfinished comments": ("html", "", "<!-- a", ""),
    "html: unfinished code": ("html", "", "a <? <% {{ {% ", ""),
    "html: unfinished meta tags": ("html", '<?xml version="1.0"?>', "<meta <script ", ""),
    "html: one paragraph of breaks": ("html", "<p>", "a <b>dog</b><br>", "</p>"),
    "html: stray end tags": ("html", "<p>", "a</b>", ""),
    "html: a row of links": ("html", "<nav>", '<a href="/@">Dogs</a> ', "</nav>"),
    "html: attributes": ("html", "<html lang=en ", "a@=b ", ">text"),
    "html: references": ("html", "<p>", "&amp;a&", ""),
    "xliff: units": ("xliff", _UNIT, '<source>A dog.</source></trans-unit><trans-unit id="@">', _END_OF_UNIT),
    "xliff: one unit of codes": ("xliff", f"{_UNIT}<source>", 'a <x id="@"/>\n', f"</source>{_END_OF_UNIT}"),
    "xliff: unpaired codes": ("xliff", f"{_UNIT}<source>", 'a <bx id="@"/><ex id="x@"/>', f"</source>{_END_OF_UNIT}"),
    "xliff: one unit of segments": ("xliff", f"{_UNIT}<seg-source>", _SEGMENT, f"</seg-source>{_END_OF_UNIT}"),
    "po: entries": ("po", "", '#: a.c:@\nmsgid "A dog @"\nmsgstr ""\n\n', ""),
    "po: one long entry": ("po", 'msgid ""\n', '"A dog\\n\\033"\n', 'msgstr ""'),
    "po: one long line": ("po", 'msgid "', '\\"a\\\\ ', '"\nmsgstr ""'),
    "po: comments": ("po", "", "#, flag@\n", 'msgid "a"\nmsgstr ""'),
    "srt: cues": ("srt", "", f"@\n{_TIMES}A dog runs\non the beach.\n\n", ""),
    "srt: digits": ("srt", "", "1", ""),
    "srt: leading spaces": ("srt", "", " ", f"1\n{_TIMES}a"),
    "srt: one cue of words": ("srt", f"{_TIMES}a\n", "dog ", ""),
    "srt: one cue of rows": ("srt", _TIMES, "<i>a dog</i>\n", ""),
    "srt: one cue of Chinese": ("srt", f"{_TIMES}a\n", "狗跑", ""),
    "srt: unfinished tags": ("srt", _TIMES, "a <i {\\a [ ( ", ""),
    "srt: spaces in a row": ("srt", f"{_TIMES}a.", " ", "!b\nc"),
    "vtt: cues": ("vtt", _VTT, "<v A>A dog &amp; a cat.\n\n00:01.000 --> 00:02.000\n", ""),
    "vtt: one cue of time stamps": ("vtt", _VTT, "dog <00:01.500>", ""),
    "markdown: blocks": ("markdown", "", "## A title\n\n- A **dog** and [a cat](a.md).\n\n", ""),
    "markdown: one paragraph": ("markdown", "", "a *dog* <b>runs</b> `x`\n", ""),
    "markdown: unfinished markup": ("markdown", "", "a [b *c <d _e ](", ""),
    "markdown: nested emphasis": ("markdown", "", "*a **b ", "c** d*"),
    "markdown: nested quotations": ("markdown", "", ">", " a"),
    "markdown: table": ("markdown", "|a|b|\n|-|-|\n", "|a dog|a cat|\n", ""),
    "markdown: unfinished front matter": ("markdown", "---\n", "a: b\n", ""),
}


def _seconds(work: Callable[[], object], calls: int) -> float:
    gc.collect()
    start = time.process_time()
    for _ in range(calls):
        work()
    return (time.process_time() - start) / calls


def _read(content: bytes, file_format: str) -> Callable[[], object]:
    """Reads, and returns the writing. A refusal must be quick too."""
    try:
        document = read_document(content, file_format, "file")
    except UserError:
        return lambda: None
    return partial(document.write, [f"{line.upper()} x" for line in document.lines], "de")


def measure(name: str, size: int, rounds: int) -> dict[str, float]:
    """The small input is timed over ten calls, so that both timings are as long. Each is the least of its rounds."""
    file_format, start, part, end = SHAPES[name]
    result = {}
    repeats = size // len(part)
    small, large = (
        "".join([start, *(part.replace("@", f"{n:06}") for n in range(count)), end]).encode()
        for count in (repeats, 10 * repeats)
    )
    readers = partial(_read, small, file_format), partial(_read, large, file_format)
    for step, (on_small, on_large) in {"read": readers, "write": (readers[0](), readers[1]())}.items():
        timings = [(_seconds(on_small, 10), _seconds(on_large, 1)) for _ in range(rounds)]
        least_small, least_large = map(min, zip(*timings, strict=True))
        result |= {f"{step}_seconds": least_large, f"{step}_ratio": least_large / least_small}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="the smaller input's characters")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", default="", help="the shapes whose names start with this")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    results = {name: measure(name, given.size, given.rounds) for name in SHAPES if name.startswith(given.only)}
    worst = max(timings[f"{step}_ratio"] for timings in results.values() for step in ("read", "write"))
    if given.json:
        print(json.dumps({"shapes": results, "worst_ratio": worst}))
    else:
        print(f"{'shape':36}{'read, s':>9}{'ratio':>7}{'write, s':>10}{'ratio':>7}")
        for name, timings in results.items():
            print("{:36}{:9.3f}{:7.1f}{:10.3f}{:7.1f}".format(name, *timings.values()))
    sys.exit(worst > MAX_RATIO)


if __name__ == "__main__":
    main()
