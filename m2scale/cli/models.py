"""The commands that make and describe model folders: add-language, merge, export and info."""

import json
from typing import Annotated, Literal

from typer import Argument, Option

from m2scale.cli.options import AsJson, ConfigFile, Domain, Model, Overrides
from m2scale.errors import UserError


def add_language(model: Model, config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train the config's new languages, in parallel, without changing the model's own."""
    from m2scale.artifacts.run_config import load_run_config
    from m2scale.cli.scores import print_addition
    from ray_jobs.workflows.add_languages import add_languages_job
    from ray_jobs.workflows.distil import run_teachers

    result = add_languages_job(run_teachers(load_run_config(config, [*(overrides or []), f"train.init_from={model}"])))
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
    precision: Annotated[Literal["fp32", "int8"], Option(help="Of the weights.")] = "fp32",
    languages: Annotated[str | None, Option(help="Only these, as in en,de.")] = None,
    domain: Domain = None,
) -> None:
    """Write ONNX files, and a translate.py that needs no PyTorch."""
    from m2scale.errors import require_extra

    require_extra("export", "export", "onnx", "onnxruntime")
    from m2scale import storage
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.export.folder import export_model

    folder, out = ModelFolder(model).view(domain), storage.absolute(out)
    chosen = sorted(set(languages.split(","))) if languages else folder.languages
    export_model(folder, chosen, precision, out)
    print(f"Export: {out}\nRun it with: python {out}/translate.py --from {chosen[0]} --to {chosen[-1]}")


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
