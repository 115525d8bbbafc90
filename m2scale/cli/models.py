"""The commands that make and describe model folders: import, add-language, merge, export and info."""

import json
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from m2scale.cli.options import AsJson, ConfigFile, Domain, Model, Overrides
from m2scale.errors import UserError, require_extra

if TYPE_CHECKING:
    from m2scale.artifacts.model_folder import ModelFolder


def import_model(
    model: Annotated[str, Argument(metavar="hf:NAME|hf:FOLDER", help="An M2M-100, NLLB, mBART or Marian model.")],
    out: Annotated[str, Option(help="A new folder.")],
    languages: Annotated[
        str | None, Option(help="Keep only these, as in en,de, and the pieces of their scripts.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="FILE", help="Keep only the pieces that this UTF-8 text needs. Repeatable.")
    ] = None,
) -> None:
    """Make a model folder of a Hugging Face translation model, and compare the two."""
    from m2scale import storage
    from m2scale.errors import listing
    from m2scale.importing import folder

    out, chosen = storage.absolute(out), [code.strip() for code in languages.split(",")] if languages else []
    index, comparison = folder.import_model(model, out, chosen, list(map(storage.absolute, text or [])))
    assert index.shape.imported is not None
    print(f"Model: {out}\nLanguages: {listing(sorted(index.vocabularies), 30)}")
    print(f"Licence: {index.shape.imported.licence or 'not stated; ask its publisher'}\n{comparison}")


def add_language(model: Model, config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train the config's new languages, in parallel, without changing the model's own."""
    from m2scale.artifacts.run_config import load_addition_config
    from m2scale.cli.scores import print_addition
    from ray_jobs.workflows.add_languages import add_languages_job
    from ray_jobs.workflows.distil import run_teachers

    result = add_languages_job(run_teachers(load_addition_config(model, config, overrides or [])))
    print(json.dumps(result)) if as_json else print_addition(result)


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL ...", help="Models and language packs with one base.")],
    out: Annotated[str, Option(help="A new folder.")],
    prefer: Annotated[list[str] | None, Option(metavar="LANG=MODEL", help="Whose version of a language wins.")] = None,
    languages: Annotated[str | None, Option(help="Keep only these, as in en,de.")] = None,
    word_lists: Annotated[bool, Option(help="Keep the lists of training words, which typo correction uses.")] = True,
) -> None:
    """Join the languages of several models, or cut a model down to some."""
    from m2scale import storage
    from m2scale.artifacts.card import write_card
    from m2scale.artifacts.merge import merge_models
    from m2scale.artifacts.model_folder import ModelFolder

    folders = {folder.location: folder for folder in map(ModelFolder, models)}
    winners = {}
    for choice in prefer or []:
        language, _, name = choice.partition("=")
        if not name or ModelFolder(name).location not in folders:
            raise UserError(f"--prefer takes a language and one of the merged models, as in de={models[-1]}.")
        winners[language] = folders[ModelFolder(name).location]
    out = storage.absolute(out)
    storage.require_empty(out)
    only = set(languages.split(",")) if languages else ()
    index = merge_models(list(folders.values()), out, winners, only, drop_word_lists=not word_lists)
    write_card(out, list(folders.values()))
    print(f"Model: {out}\nLanguages: {', '.join(index.vocabularies)}")


def export(
    model: Model,
    out: Annotated[str, Option(help="A new folder.")],
    runtime: Annotated[
        Literal["onnx", "ctranslate2", "argos"], Option("--format", help="What is to run the model.")
    ] = "onnx",
    precision: Annotated[Literal["fp32", "int8"], Option(help="Of the weights.")] = "fp32",
    languages: Annotated[str | None, Option(help="Only these, as in en,de.")] = None,
    directions: Annotated[
        str | None, Option(help="For ctranslate2 and argos: the directions, as in de:fr,fr:de.")
    ] = None,
    domain: Domain = None,
    decoder: Annotated[str | None, Option(help="For ctranslate2 and argos: a decoder that extend has added.")] = None,
) -> None:
    """Write the model to run without PyTorch: as ONNX files with a translate.py, for CTranslate2 or for Argos."""
    from m2scale import storage
    from m2scale.artifacts.model_folder import ModelFolder

    if runtime == "onnx" and (directions or decoder):
        raise UserError("--directions and --decoder need --format ctranslate2. An ONNX export takes --languages.")
    folder, out = ModelFolder(model).view(domain, decoder), storage.absolute(out)
    chosen = sorted(set(languages.split(","))) if languages else []
    if runtime == "onnx":
        _export_onnx(folder, chosen or folder.languages, precision, out)
    else:
        _export_ctranslate2(folder, chosen, directions, precision, out, runtime)


def _export_onnx(folder: "ModelFolder", languages: list[str], precision: str, out: str) -> None:
    require_extra("export", "export", "onnx", "onnxruntime")
    from m2scale.export.folder import export_model

    export_model(folder, languages, precision, out)
    print(f"Export: {out}\nRun it with: python {out}/translate.py --from {languages[0]} --to {languages[-1]}")


def _export_ctranslate2(
    folder: "ModelFolder", languages: list[str], directions: str | None, precision: str, out: str, runtime: str
) -> None:
    from m2scale.languages.direction import directions_among, parse_directions

    if not (pairs := parse_directions(directions) or directions_among(languages)) or (directions and languages):
        raise UserError(
            "CTranslate2 needs a model for each direction. Name them with either --directions, as in de:fr,fr:de, "
            "or --languages, for all directions among two or more."
        )
    require_extra("ctranslate2", f"--format {runtime}", "ctranslate2")
    from m2scale.export.argos import export_packages, package_name
    from m2scale.export.ct2.folder import export_directions, folder_name

    if runtime == "argos":
        export_packages(folder, pairs, precision, out)
        print(f"Export: {out}\nPackages: {', '.join(dict.fromkeys(map(package_name, pairs)))}")
        return
    export_directions(folder, pairs, precision, out)
    print(f"Export: {out}\nFolders: {', '.join(dict.fromkeys(map(folder_name, pairs)))}")


def info(model: Model, as_json: AsJson = False) -> None:
    """Describe a model: its languages, directions, routes and size."""
    from m2scale.artifacts.card import describe
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.cli.routes import print_routes

    facts = describe(ModelFolder(model))
    if as_json:
        print(json.dumps(facts))
        return
    routes = facts.pop("routes")
    for name, value in facts.items():
        print(f"{name}: {', '.join(value) or 'none' if isinstance(value, list) else value}")
    print_routes(routes)
