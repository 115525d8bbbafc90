"""python -m benchmarks.fidelity CODE=FILE CODE=FILE ... [--json]: what the text pipeline does to right translations.

The files are line-aligned translations. An engine that always writes the reference stands in for a perfect model, in
both directions between the first language and each other. Lines are not cut into sentences, since the reference of a
part is unknown, and the engine has no stand-ins, so nothing is mended by translating again.

unchanged              the share of lines that come out as the reference
unchanged_with_digits  the same, of the lines with a digit on either side
worst_language         the lowest such share of any language
caught                 the share of planted errors that are repaired or reported. An error is one digit changed, in a
                       number that both sides write alike.
false_reports          the share of untouched lines with digits that get a warning
"""

import argparse
import io
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from sentencepiece import SentencePieceTrainer

from data_tools.corpora.lines import read_lines
from m2scale.data.vocabulary import Vocabulary, normalize
from m2scale.errors import UserError
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis
from m2scale.text.pipeline import Pipeline, Rows
from m2scale.text.translation import Translation

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")


class ReferenceEngine:
    """Writes `reference`, whatever it is given. Its vocabulary spells any text in bytes."""

    max_tokens, stand_ins, reference = 1_000_000, False, ""

    def require_language(self, language: str) -> None:
        pass

    def default_pivot(self, source: str, target: str) -> str | None:
        return None

    def vocabulary(self, language: str) -> Vocabulary:
        return _byte_vocabulary()

    def search(self, rows: Rows, source: str, targets: Sequence[str], search: Search) -> list[list[list[Hypothesis]]]:
        return [[[Hypothesis(_byte_vocabulary().encode(self.reference), 0.0)] for _ in rows] for _ in targets]

    def log_probs(self, sources: Rows, targets: Rows, source: str, target: str) -> list[np.ndarray]:
        return [np.zeros(len(row)) for row in targets]


@cache
def _byte_vocabulary() -> Vocabulary:
    model = io.BytesIO()
    options = {"model_type": "char", "vocab_size": 300, "hard_vocab_limit": False, "byte_fallback": True}
    SentencePieceTrainer.train(
        sentence_iterator=iter(["a"]), model_writer=model, normalization_rule_name="identity", minloglevel=2, **options
    )
    return Vocabulary(model.getvalue())


def with_an_error(line: str, reference: str, draws: random.Random) -> str | None:
    """The reference with one digit changed to another of its script, if it shares a number with the line."""
    theirs = set(_NUMBER.findall(line))
    if not (shared := [number for number in _NUMBER.finditer(reference) if number[0] in theirs]):
        return None
    place = draws.choice([digit.start() for digit in _DIGIT.finditer(reference, *draws.choice(shared).span())])
    old = int(reference[place])
    new = chr(ord(reference[place]) - old + (old + draws.randrange(1, 10)) % 10)
    return reference[:place] + new + reference[place + 1 :]


def outcomes(
    engine: ReferenceEngine, source: str, target: str, lines: list[str], references: list[str]
) -> Iterator[tuple[str, bool, str, str, Translation]]:
    """Each count that a line belongs to and whether it holds, with the line, what the engine wrote, and the result."""
    pipeline, draws = Pipeline(engine, source, Search(1), split=False), random.Random(f"{source}:{target}")

    def translated(line: str, written: str) -> Translation:
        engine.reference = written
        return pipeline.translate([line], [target])[target][0][0]

    for line, reference in zip(lines, references, strict=True):
        if not (line and reference):
            continue
        found = translated(line, reference)
        yield "unchanged", found.text == reference, line, reference, found
        if _DIGIT.search(line + reference):
            yield "unchanged_with_digits", found.text == reference, line, reference, found
            yield "false_reports", bool(found.warnings), line, reference, found
        if wrong := with_an_error(line, reference, draws):
            # A warning that the right reference gets as well has caught nothing.
            result = translated(line, wrong)
            is_reported = bool(Counter(result.warnings) - Counter(found.warnings))
            yield "caught", is_reported or result.text == reference, line, wrong, result


def measure(texts: dict[str, list[str]], show: str | None = None) -> dict[str, Any]:
    """`show` names a figure whose failures are printed on stderr."""
    engine, (first, *others) = ReferenceEngine(), texts
    counts = {code: Counter[tuple[str, bool]]() for code in others}
    for code in others:
        for source, target in ((first, code), (code, first)):
            for name, holds, line, written, found in outcomes(engine, source, target, texts[source], texts[target]):
                counts[code][name, holds] += 1
                if name == show and holds == (name == "false_reports"):
                    case = [source, target, line, written, found.text, found.warnings]
                    print(json.dumps(case, ensure_ascii=False), file=sys.stderr)
    languages = {code: _shares(each) for code, each in counts.items()}
    digits = [each["unchanged_with_digits"] for each in languages.values() if each["unchanged_with_digits"] is not None]
    return _shares(sum(counts.values(), Counter())) | {
        "worst_language": min(digits, default=None),
        "languages": languages,
    }


def _shares(counts: Counter[tuple[str, bool]]) -> dict[str, Any]:
    totals = {
        n: counts[n, True] + counts[n, False] for n in ("unchanged", "unchanged_with_digits", "caught", "false_reports")
    }
    return {name: round(counts[name, True] / total, 5) if total else None for name, total in totals.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="CODE=FILE")
    parser.add_argument("--json", action="store_true", help="print one object, with each language's figures too")
    parser.add_argument("--show", choices=["unchanged", "caught", "false_reports"], help="print this figure's failures")
    given = parser.parse_args(arguments)
    files = dict(each.partition("=")[::2] for each in given.files)
    if len(files) < 2 or not all(files.values()):
        parser.error("Give two or more languages, each as CODE=FILE.")
    try:
        texts = {code: list(map(normalize, read_lines(file))) for code, file in files.items()}
    except (UserError, OSError) as error:
        parser.error(str(error))
    if len(set(map(len, texts.values()))) > 1:
        parser.error("The files must have the same number of lines.")
    figures = measure(texts, given.show)
    lines = (f"{name:22} {value}" for name, value in figures.items() if name != "languages")
    print(json.dumps(figures) if given.json else "\n".join(lines))


if __name__ == "__main__":
    main()
