"""The translate and score commands."""

import gc
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from m2scale.cli.options import AnyModel, Beam, Decoder, Device, Domain, InDocuments, Model, Precision, Via, Wait


def translate(
    model: Model,
    source: Annotated[str, Option("--from", help="The input's language.")],
    target: Annotated[str, Option("--to", help="The output's language. Several, as in fr,cs, give one column each.")],
    via: Via = "auto",
    beam: Beam = None,
    input_file: Annotated[str | None, Option("--input", "-i", help="Read this file instead of stdin.")] = None,
    output: Annotated[str | None, Option("--output", "-o", help="Write this file instead of stdout.")] = None,
    n_best: Annotated[int | None, Option(help="Print this many translations with scores, as JSON per line.")] = None,
    no_repeat: Annotated[int, Option(help="Never repeat an n-gram of this many pieces.")] = 0,
    glossary: Annotated[str | None, Option(help="A file of source terms and, after a tab, their translations.")] = None,
    file_format: Annotated[
        str | None, Option("--format", help="text, html, xliff, srt, vtt, po or markdown; else by -i's extension.")
    ] = None,
    split: Annotated[bool, Option(help="Translate a line sentence by sentence.")] = True,
    respell: Annotated[bool, Option(help="Read a likely typo as the word that was meant.")] = True,
    domain: Domain = None,
    decoder: Decoder = None,
    wait: Wait = None,
    documents: InDocuments = False,
    pictures: Annotated[str | None, Option(help="A file that names a picture for each line of the input.")] = None,
    asr: Annotated[
        str | None, Option(metavar="hf:NAME", help="Translate recordings, which this speech recogniser transcribes.")
    ] = None,
    length_penalty: Annotated[float, Option(help="Higher values favour longer translations.")] = 0.6,
    encoding: Annotated[str, Option(help="The input's encoding. Output is UTF-8.")] = "utf-8",
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Translate text line by line, or a file with its markup."""
    from m2scale import Translator
    from m2scale.cli.streams import output_file, read_glossary
    from m2scale.cli.translating import TranslateCommand
    from m2scale.inference.options import DecodeOptions

    targets = [code.strip() for code in target.split(",")]
    terms = read_glossary(glossary, encoding, (source, targets[0])) if glossary else None
    options = DecodeOptions(
        1 if n_best is None else n_best, via, beam, length_penalty, no_repeat, terms, split, respell
    )
    options = replace(options, domain=domain, decoder=decoder, wait=wait, documents=documents, asr=asr)
    router = Translator.load(model, device, precision, max_languages=len(targets) + 2).router
    gc.freeze()  # or each full collection, and the one at exit, walks all of PyTorch's objects
    job = TranslateCommand(router, source, targets, options, input_file, encoding, n_best is not None)
    parts = job.output(file_format, pictures)
    with output_file(output) as out:
        for part in parts:
            out.write(part)
            out.flush()


def score(
    model: AnyModel,
    source: Annotated[str, Argument(metavar="LANG=FILE", help="The sources.")],
    target: Annotated[str, Argument(metavar="LANG=FILE", help="Their translations, line by line.")],
    output: Annotated[str | None, Option("--output", "-o", help="Write this file instead of stdout.")] = None,
    domain: Domain = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rate given pairs: one mean log-probability for each."""
    from itertools import islice

    from data_tools.corpora.readers import read_rows
    from m2scale.cli.evaluate import aligned_files
    from m2scale.cli.streams import output_file
    from m2scale.inference.options import DecodeOptions
    from m2scale.inference.system import load_system

    files, system = aligned_files([source, target]), load_system(model, device, precision, DecodeOptions(domain=domain))
    rows = read_rows(files)
    with output_file(output) as out:
        while chunk := list(islice(rows, 2048)):
            sides = [row.texts[0] for row in chunk], [row.texts[1] for row in chunk]
            out.write("".join(f"{value:.4f}\n" for value in system.score(*sides, *files.languages)).encode())
