"""The evaluate and analyze commands."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from m2scale.cli.options import (
    AnyModel,
    AsJson,
    Beam,
    Decoder,
    Device,
    Domain,
    InDocuments,
    Model,
    Precision,
    Via,
    Wait,
    Workers,
)
from m2scale.errors import UserError

if TYPE_CHECKING:
    from data_tools.corpora.sources import Source

Files = Annotated[
    list[str] | None, Argument(metavar="[LANG=FILE ...]", help="Line-aligned files; with --config, overrides.")
]
TestConfig = Annotated[str | None, Option("--config", help="Use this config's data.test instead of files.")]
Tokenizer = Literal["13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab"]
SetName = Annotated[str | None, Option("--name", help="The test set's name in MLflow; by default from its files.")]


def evaluate(
    model: AnyModel,
    files: Files = None,
    config: TestConfig = None,
    name: SetName = None,
    directions: Annotated[str | None, Option(help="Only these, as in de:fr,fr:de.")] = None,
    via: Via = "auto",
    beam: Beam = None,
    out: Annotated[str | None, Option(help="A folder for the hypotheses and the scores.")] = None,
    intervals: Annotated[bool, Option("--intervals", help="Add 95% confidence intervals for BLEU.")] = False,
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this model by paired bootstrap.")] = None,
    tokenizer: Annotated[Tokenizer | None, Option(help="BLEU's; by default the one for the target's script.")] = None,
    ter: Annotated[bool, Option(help="Add TER, which is slow on long lines.")] = True,
    noise: Annotated[bool, Option("--noise", help="Add the share of BLEU left under each kind of noise.")] = False,
    glossary: Annotated[str | None, Option(help="Translate with these terms, and count those kept.")] = None,
    domain: Domain = None,
    decoder: Decoder = None,
    wait: Wait = None,
    documents: InDocuments = False,
    contrastive: Annotated[
        str | None, Option(metavar="PREFIX", help="Score PREFIX.{prev,current}.LANG, a contrastive test, instead.")
    ] = None,
    workers: Workers = 1,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
) -> None:
    """Score every direction with BLEU, chrF, chrF++ and TER."""
    from m2scale import storage
    from m2scale.cli.scores import print_scores
    from m2scale.cli.streams import read_glossary
    from m2scale.evaluation.scoring import Scoring
    from m2scale.inference.options import DecodeOptions
    from m2scale.languages.direction import parse_directions
    from ray_jobs.workflows.evaluate import evaluate_job

    chosen, other = parse_directions(directions), against and storage.model_name(against)
    terms = read_glossary(glossary, "utf-8", chosen[0] if len(chosen) == 1 else ()) if glossary else None
    options = DecodeOptions(
        via=via, beam=beam, glossary=terms, domain=domain, decoder=decoder, wait=wait, documents=documents
    )
    scoring = Scoring(storage.model_name(model), options, device, precision, intervals, other, tokenizer, noise, ter)
    if contrastive:
        from ray_jobs.workflows.contrastive import contrastive_job

        if files or config or against or terms or wait or noise or intervals or via not in ("auto", "none"):
            raise UserError("--contrastive takes only --directions, and what chooses a decoder or a domain.")
        result = contrastive_job(scoring, contrastive, chosen, out)
        print(json.dumps(result) if as_json else f"Contrastive accuracy: {result['contrastive_accuracy']:.1%}")
        return
    sources, uri = _test_sources(files or [], config, name)
    result = evaluate_job(scoring, sources, chosen, out and storage.absolute(out), workers, name=name, tracking_uri=uri)
    print(json.dumps(result)) if as_json else print_scores(result)


def analyze(
    model: Model,
    files: Files = None,
    config: TestConfig = None,
    name: SetName = None,
    out: Annotated[str | None, Option(help="A folder for the figures and a t-SNE plot.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
) -> None:
    """Measure how close parallel sentences lie in the model's shared space."""
    from data_tools.corpora.held_out import identify
    from data_tools.corpora.readers import read_rows
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.cli.tables import print_table
    from m2scale.evaluation import space
    from m2scale.evaluation.publish import Destination
    from m2scale.inference.loaded import LoadedModel

    sources, uri = _test_sources(files or [], config, name)
    source = max(sources, key=lambda source: len(source.languages))
    distinct = dict.fromkeys(tuple(row.texts) for row in read_rows(source) if all(map(str.strip, row.texts)))
    rows = list(distinct)[: space.MAX_SENTENCES]
    if len(rows) < 2 or len(source.natural_languages) < 2:
        raise UserError(f"{source.files[0]} needs two or more lines that have text in two or more languages.")
    loaded = LoadedModel(ModelFolder(model), device, precision, max_languages=1)
    vectors = {
        code: space.sentence_vectors(loaded, code, [row[n] for row in rows])
        for n, code in enumerate(source.languages)
        if code in source.natural_languages
    }
    result = space.compare_spaces(vectors)
    means = {key: value for key, value in result.items() if key != "pairs"}
    plot = {"space.png": space.plot_space(vectors)} if out else {}
    written = plot | {"analysis.json": json.dumps(result, indent=1).encode()}
    Destination(out, tracking_uri=uri).publish(loaded.folder, identify(sources, name), means, written)
    if as_json:
        print(json.dumps(result))
    else:
        cosines = result["pairs"] | {"mean": means}
        table = ([name, *(f"{value:.3f}" for value in each.values())] for name, each in cosines.items())
        print_table("Mean-pooled encodings", ["", "cosine", "of unrelated sentences", "retrieval"], table, limit=None)


def _test_sources(arguments: list[str], config: str | None, name: str | None) -> tuple[list["Source"], str | None]:
    """The test sets from the files or from the config, and the config's tracking URI if there is one."""
    from data_tools.corpora.listing import list_sources
    from m2scale.config import load_config
    from m2scale.config.values import LABEL

    if name is not None and not re.fullmatch(LABEL, name):
        raise UserError(f"--name takes up to 100 letters, digits, '.', '-' and '_', not '{name:.110}'.")
    if not config:
        return [aligned_files(arguments)], None
    settings = load_config(config, arguments)
    if listed := list_sources(settings, "test"):
        return [each.source for each in listed], settings.tracking.uri
    raise UserError(f"{config} has no data.test. Add it, or give files as LANG=FILE.")


def aligned_files(arguments: list[str]) -> "Source":
    from data_tools.corpora.sources import Source
    from m2scale import storage

    named = [argument.partition("=") for argument in arguments]
    languages = tuple(language for language, _, file in named if file)
    if len(set(languages)) < max(2, len(named)):
        raise UserError("Give line-aligned files in two or more different languages, as in en=test.en de=test.de.")
    return Source("text", tuple(storage.absolute(file) for _, _, file in named), languages)
