"""The translate and score commands."""

import json
from typing import Annotated

from typer import Argument, Option

from m2scale.cli.options import Beam, Device, Model, Precision
from m2scale.errors import UserError


def translate(
    model: Model,
    source: Annotated[str, Option("--from", help="The input's language.")],
    target: Annotated[str, Option("--to", help="The output's language. Several, as in fr,cs, give one column each.")],
    via: Annotated[str | None, Option(help="Go through this language.")] = None,
    beam: Beam = 4,
    input_file: Annotated[str | None, Option("--input", "-i", help="Read this file instead of stdin.")] = None,
    output: Annotated[str | None, Option("--output", "-o", help="Write this file instead of stdout.")] = None,
    n_best: Annotated[int | None, Option(help="Print this many translations with scores, as JSON per line.")] = None,
    no_repeat: Annotated[int, Option(help="Never repeat an n-gram of this many pieces.")] = 0,
    glossary: Annotated[str | None, Option(help="A file of source terms and, after a tab, their translations.")] = None,
    file_format: Annotated[
        str | None, Option("--format", help="text, html, xliff, srt or po; else by -i's extension.")
    ] = None,
    split: Annotated[bool, Option(help="Translate a line sentence by sentence.")] = True,
    length_penalty: Annotated[float, Option(help="Higher values favour longer translations.")] = 0.6,
    encoding: Annotated[str, Option(help="The input's encoding. Output is UTF-8.")] = "utf-8",
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Translate text line by line, or a file with its markup."""
    from functools import partial

    from m2scale import Translator
    from m2scale.cli.streams import input_bytes, input_chunks, output_file, read_glossary
    from m2scale.text.formats import format_of, read_document

    targets = [code.strip() for code in target.split(",")]
    candidates = partial(
        Translator.load(model, device, precision, max_languages=len(targets) + 2).candidates,
        source=source,
        targets=targets,
        n_best=1 if n_best is None else n_best,
        via=via,
        beam=beam,
        length_penalty=length_penalty,
        no_repeat=no_repeat,
        glossary=read_glossary(glossary, encoding) if glossary else None,
        split=split,
    )
    candidates([])  # a wrong language or option shows before any input is awaited
    if (file_format := file_format or format_of(input_file or "") or "text") != "text":
        if n_best is not None or len(targets) > 1:
            raise UserError(
                f"A file of {file_format} takes one translation. Leave --n-best out, and name one language."
            )
        document = read_document(input_bytes(input_file), file_format, input_file or "The input", encoding)
        content = document.write([best.text for best, *_ in candidates(document.lines)[targets[0]]], targets[0])
        with output_file(output) as out:
            out.write(content)
        return
    with output_file(output) as out:
        for lines in input_chunks(input_file, encoding):
            found = candidates(lines)
            for row in range(len(lines)):
                if n_best is None:
                    text = "\t".join(found[code][row][0].text for code in targets)
                else:
                    entry = {code: [option._asdict() for option in found[code][row]] for code in targets}
                    text = json.dumps(entry, ensure_ascii=False)
                out.write(f"{text}\n".encode())
            out.flush()


def score(
    model: Model,
    source: Annotated[str, Argument(metavar="LANG=FILE", help="The sources.")],
    target: Annotated[str, Argument(metavar="LANG=FILE", help="Their translations, line by line.")],
    output: Annotated[str | None, Option("--output", "-o", help="Write this file instead of stdout.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rate given pairs: one mean log-probability for each."""
    from itertools import islice

    from data_tools.corpora.readers import read_rows
    from m2scale import Translator
    from m2scale.cli.evaluate import aligned_files
    from m2scale.cli.streams import output_file

    files, translator = aligned_files([source, target]), Translator.load(model, device, precision)
    rows = read_rows(files)
    with output_file(output) as out:
        while chunk := list(islice(rows, 2048)):
            sides = [row.texts[0] for row in chunk], [row.texts[1] for row in chunk]
            out.write("".join(f"{value:.4f}\n" for value in translator.score(*sides, *files.languages)).encode())
