"""The evaluate command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from m2scale.cli.options import AsJson, Beam, Device, Model, Precision
from m2scale.errors import UserError

if TYPE_CHECKING:
    from data_tools.sources import Source

Files = Annotated[
    list[str] | None, Argument(metavar="[LANG=FILE ...]", help="Line-aligned files; with --config, overrides.")
]


def evaluate(
    model: Model,
    files: Files = None,
    config: Annotated[str | None, Option(help="Score this config's data.test instead of files.")] = None,
    directions: Annotated[str | None, Option(help="Only these, as in de:fr,fr:de.")] = None,
    beam: Beam = 4,
    out: Annotated[str | None, Option(help="A folder for the hypotheses and the scores.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
) -> None:
    """Score every direction with sacreBLEU and chrF."""
    from data_tools.corpora import list_sources
    from m2scale.cli.tables import print_scores
    from m2scale.config import load_config

    if config:
        sources = [listed.source for listed in list_sources(load_config(config, files or []), "test")]
    else:
        sources = [aligned_files(files or [])]
    result = score_sources(model, sources, directions, beam, out, device, precision)
    print(json.dumps(result)) if as_json else print_scores(result)


def aligned_files(arguments: list[str]) -> "Source":
    from data_tools.sources import Source
    from m2scale import storage

    named = [argument.partition("=") for argument in arguments]
    languages = tuple(language for language, _, file in named if file)
    if len(set(languages)) < max(2, len(named)):
        raise UserError("Give line-aligned files in two or more different languages, as in en=test.en de=test.de.")
    return Source("text", tuple(storage.absolute(file) for _, _, file in named), languages)


def score_sources(
    model: str,
    sources: list["Source"],
    directions: str | None = None,
    beam: int = 4,
    out: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    from data_tools.held_out import read_test_sets
    from m2scale import Translator, storage
    from m2scale.evaluation import scores
    from m2scale.model_folder import ModelFolder

    folder = ModelFolder(model)
    named = sorted({code for source in sources for code in source.languages})
    texts = read_test_sets(sources, named)
    wanted = [tuple(name.strip().split(":")) for name in directions.split(",")] if directions else list(texts)
    if missing := [":".join(pair) for pair in wanted if pair not in texts]:
        raise UserError(f"There is no test text for {', '.join(missing)}. The files have: {', '.join(named)}.")
    if not wanted:
        raise UserError("There is nothing to score: the config's data.test has no parallel text.")
    for code in sorted({code for pair in wanted for code in pair}):
        folder.require_language(code)
    tests = {pair: scores.TestSet(*map(tuple, sides)) for pair, sides in texts.items() if pair in wanted}
    translator = Translator.load(folder.location, device, precision)
    result, hypotheses = scores.evaluate(translator, folder.index.coverage, tests, beam)
    if out:
        for (source, target), lines in hypotheses.items():
            storage.write_bytes(storage.join(out, f"{source}.{target}.txt"), "".join(f"{x}\n" for x in lines).encode())
        storage.write_json(storage.join(out, "scores.json"), result)
    return result
