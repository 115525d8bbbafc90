"""An export's translate.py. Its options are those of `m2scale translate`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from m2scale.errors import UserError
from m2scale.export.runtime import ExportedModel
from m2scale.search.beam import Search
from m2scale.storage.local_output import open_local_output
from m2scale.text.formats import MAX_FILE_BYTES, format_of, read_document, require_plain_text
from m2scale.text.glossary import Glossary, read_terms
from m2scale.text.lines import ENCODING_ADVICE, split_lines, stdin_lines
from m2scale.text.output import translated_document, translated_lines
from m2scale.text.pipeline import Pipeline


def main(folder: Path) -> None:
    args = _parser().parse_args()
    try:
        parts = _translated(folder, args)
        with nullcontext(sys.stdout.buffer) if args.output == "-" else open_local_output(args.output) as out:
            for part in parts:
                out.write(part)
                out.flush()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _translated(folder: Path, args: argparse.Namespace) -> Iterator[bytes]:
    model, search = ExportedModel(folder, args.threads), Search(args.beam, args.length_penalty, args.no_repeat)
    targets, n_best = [code.strip() for code in args.to.split(",")], 1 if args.n_best is None else args.n_best
    name, direction = args.glossary, (args.source, targets[0])
    terms = Glossary(read_terms(_lines(name, args.encoding), name, direction)) if name else None
    pipeline = Pipeline(model, args.source, search, args.via, n_best, terms, args.split, args.respell)
    candidates, is_piped = partial(pipeline.translate, targets=targets), args.input == "-"
    candidates([])  # a wrong language or option shows before any input is awaited
    name = "The input" if is_piped else args.input
    if (file_format := args.format or format_of(args.input) or "text") == "text":
        lines = stdin_lines(args.encoding) if is_piped else _lines(args.input, args.encoding)
        lines = lines if args.format else require_plain_text(lines, name)
        yield from translated_lines(candidates, lines, args.n_best is not None)
        return
    with sys.stdin.buffer if is_piped else open(args.input, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    document = read_document(content, file_format, name, args.encoding, targets[0])
    yield translated_document(candidates, document, targets, args.n_best is not None)


def _lines(path: str, encoding: str) -> Iterator[str]:
    with open(path, "rb") as file:
        yield from split_lines(file, path, encoding, ENCODING_ADVICE)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Translate text line by line, or a file with its markup.")
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--from", dest="source", required=True, help="the input's language")
    add("--to", required=True, help="the output's language; several, as in fr,cs, give one column each")
    add("--via", default="auto", help="a language to go through, none to go directly, or auto for the better route")
    add("--beam", type=int, default=4, help="the beam's size; 1 is greedy search")
    add("--input", "-i", default="-", help="read this file instead of stdin")
    add("--output", "-o", default="-", help="write this file instead of stdout")
    add("--n-best", type=int, help="print this many translations with scores, as JSON per line")
    add("--no-repeat", type=int, default=0, help="never repeat an n-gram of this many pieces")
    add("--glossary", help="a file of source terms and, after a tab, their translations")
    add("--format", help="text, html, xliff, srt, vtt, po or markdown; else by -i's extension")
    add("--split", action=switch, default=True, help="translate a line sentence by sentence")
    add("--respell", action=switch, default=True, help="read a likely typo as the word that was meant")
    add("--length-penalty", type=float, default=0.6, help="higher values favour longer translations")
    add("--encoding", default="utf-8", help="the input's encoding")
    add("--threads", type=int, default=0, help="by default one for each core")
    return parser
