"""The demo: the whole job, offline, on generated languages."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from m2scale.cli.messages import say
from m2scale.errors import UserError

LANGUAGES = ["qaa", "qab"]
SETTINGS: dict[str, Any] = {
    "run_dir": "run",
    "vocab": {"size": 500},
    "model": {"preset": "tiny", "dropout": 0.0, "tie_output": True},
    "train": {
        "steps": 600,
        "batch_tokens": 400,
        "learning_rate": 0.005,
        "warmup_steps": 60,
        "schedule": "linear",
        "checkpoint_every": 200,
    },
    "cluster": {"workers": 2, "device": "cpu", "address": "local"},
    "tracking": {"uri": "sqlite:///mlflow.db", "experiment": "demo"},
}
_PAIRS = 4000
_HEADER = "# Written by `m2scale demo`. The languages are generated, not real.\n"


def demo(
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("m2scale-demo"),
    text_only: Annotated[bool, Option("--text-only", help="Only write the tutorial's generated corpora.")] = False,
) -> None:
    """Train a tiny model on generated languages, and translate a pair that it never saw."""
    from data_tools.corpora.listing import list_sources
    from data_tools.toy_languages import generate, write_corpora
    from m2scale import Translator, storage
    from m2scale.artifacts.run_config import load_run_config
    from m2scale.cli.scores import print_scores
    from m2scale.cli.train import train_with_progress
    from m2scale.evaluation.scoring import Scoring
    from ray_jobs.workflows.evaluate import evaluate_job

    out = out.expanduser()
    if text_only:
        storage.require_empty(str(out))
        write_corpora(out, [*LANGUAGES, "qac"], _PAIRS)
        print(f"Wrote generated languages to {out}.")
        return
    source, target = LANGUAGES
    say(f"The languages {source} and {target} are generated, each with its own words and word order.")
    say(f"Training sees only en↔{source} and en↔{target}, never {source}↔{target}.")
    config = load_run_config(str(write_demo(out)))
    outcome = train_with_progress(config)

    example = generate(1, seed=1)
    (translation,) = Translator.load(outcome.model).translate(example[source], source, target)
    print(f"\nZero-shot, between two generated languages ({example['en'][0]}):")
    print(f"  {source} input:     {example[source][0]}\n  {target} model:     {translation}")
    print(f"  {target} reference: {example[target][0]}\n")
    print_scores(evaluate_job(Scoring(outcome.model), [listed.source for listed in list_sources(config, "test")]))
    print(f"\nThe config is {out / 'demo.yaml'}, and the model is {outcome.model}.")
    mlflow = Path(sys.executable).with_name("mlflow")
    print(f"See the run in MLflow: {shlex.join([str(mlflow), 'ui', '--backend-store-uri', outcome.tracking_uri])}")


def write_demo(folder: Path) -> Path:
    """Write the corpora and the config, and return the config's path."""
    from ruamel.yaml import YAML

    from data_tools.toy_languages import write_corpora
    from m2scale import storage
    from m2scale.storage.ownership import record, require_owned

    config = folder / "demo.yaml"
    if config.exists() and not config.read_text().startswith(_HEADER):
        raise UserError(f"{config} is not the demo's, and would be overwritten. Choose another --out.")
    if not config.exists():
        record(str(folder), require_owned(str(folder), ["generated"]))
    data = {"root": "generated", **write_corpora(folder / "generated", LANGUAGES, _PAIRS)}
    with storage.open_write(str(config)) as file:
        file.write(_HEADER.encode())
        YAML().dump(SETTINGS | {"data": data}, file)
    return config
