"""python -m benchmarks.catalogues MODEL FILE.po ... [--to de,fr,cs]: whether gettext accepts translated catalogues.

Each catalogue is emptied into a template, translated from English into the next of the languages in turn, and compiled
with `msgfmt -c --use-fuzzy`. It fails if msgfmt refuses one.
"""

import argparse
import subprocess
import sys
from itertools import cycle
from pathlib import Path

from m2scale import Translator
from m2scale.text.formats import read_document

_TEMPLATE_HEADER = rb"""msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

"""


def emptied(catalogue: Path) -> bytes:
    text = subprocess.check_output(["msgconv", "--to-code=UTF-8", catalogue])
    text = subprocess.check_output(["msgfilter", "--keep-header", "sed", "-e", "d"], input=text)
    return _TEMPLATE_HEADER + text.partition(b"\n\n")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("catalogues", nargs="+", type=Path)
    parser.add_argument("--to", default="de")
    parser.add_argument("--beam", type=int)
    parser.add_argument("--out", type=Path, help="a folder for the translated catalogues")
    given = parser.parse_args()
    translator, accepted, messages = Translator.load(given.model), 0, 0
    for catalogue, target in zip(given.catalogues, cycle(given.to.split(","))):
        document = read_document(emptied(catalogue), "po", catalogue.name, target=target)
        written = document.write(translator.translate(document.lines, "en", target, beam=given.beam), target)
        if given.out:
            (given.out / catalogue.name).write_bytes(written)
        command = ["msgfmt", "-c", "--use-fuzzy", "--statistics", "-o/dev/null", "-"]
        result = subprocess.run(command, input=written, capture_output=True)
        report = [line for line in result.stderr.decode(errors="replace").splitlines() if "header field" not in line]
        accepted, messages = accepted + (result.returncode == 0), messages + len(document.lines)
        print(f"{catalogue.name} into {target}:", *report, flush=True)
    print(f"msgfmt accepts {accepted} of {len(given.catalogues)} catalogues, with {messages:,} messages.")
    sys.exit(accepted < len(given.catalogues))


if __name__ == "__main__":
    main()
