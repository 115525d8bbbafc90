"""The commands that make and describe model folders: add-language, merge and info."""

import json
from typing import Annotated

from typer import Argument, Option

from m2scale.cli.options import AsJson, ConfigFile, Model, Overrides
from m2scale.errors import UserError


def add_language(model: Model, config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train the config's new languages, in parallel, without changing the model's own."""
    from m2scale.base_model import load_run_config
    from ray_jobs.runtime.adding import add_languages_job

    result = add_languages_job(load_run_config(config, [*(overrides or []), f"train.init_from={model}"]))
    added = ", ".join(result["languages"])
    print(
        json.dumps(result)
        if as_json
        else f"Added {added}.\nModel: {result['model']}\nMLflow run: {result['mlflow_run_id']}"
    )


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL ...", help="Models and language packs with one base.")],
    out: Annotated[str, Option(help="A new folder.")],
    prefer: Annotated[list[str] | None, Option(metavar="LANG=MODEL", help="Whose version of a language wins.")] = None,
    languages: Annotated[str | None, Option(help="Keep only these, as in en,de.")] = None,
) -> None:
    """Join the languages of several models, or cut a model down to some."""
    from m2scale import storage
    from m2scale.merging import merge_models, require_empty
    from m2scale.model_folder import ModelFolder

    folders = {folder.location: folder for folder in map(ModelFolder, models)}
    winners = {}
    for choice in prefer or []:
        language, _, name = choice.partition("=")
        if not name or ModelFolder(name).location not in folders:
            raise UserError(f"--prefer takes a language and one of the merged models, as in de={models[-1]}.")
        winners[language] = folders[ModelFolder(name).location]
    out = storage.absolute(out)
    require_empty(out)
    index = merge_models(list(folders.values()), out, winners, set(languages.split(",")) if languages else ())
    print(f"Model: {out}\nLanguages: {', '.join(index.vocabularies)}")


def info(model: Model, as_json: AsJson = False) -> None:
    """Describe a model: its languages, directions and size."""
    from m2scale.model.sizes import count_parameters
    from m2scale.model_folder import ModelFolder
    from m2scale.tasks import all_modules

    folder = ModelFolder(model)
    index, sizes = folder.index, {code: len(folder.vocabulary(code)) for code in folder.languages}
    keys = all_modules(folder.languages, index.shape)
    facts = {
        "languages": folder.languages,
        "hubs": index.coverage.hubs,
        "supervised": [":".join(pair) for pair in index.coverage.directions],
        "synthetic": [":".join(pair) for pair in index.coverage.synthetic],
        "vocabularies": sizes,
        "parameters": sum(count_parameters(key, index.shape, sizes.get(key.language, 0)) for key in keys),
        "shape": index.shape.model_dump(exclude={"preset"}),
        "step": index.step,
        "max_tokens": index.max_tokens,
    }
    lines = (
        f"{name}: {', '.join(value) or 'none' if isinstance(value, list) else value}" for name, value in facts.items()
    )
    print(json.dumps(facts) if as_json else "\n".join(lines))
