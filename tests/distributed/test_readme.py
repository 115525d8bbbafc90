"""The README's commands, in a copy of the repository with nothing beside it, and with a local server for OPUS."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from data_tools.toy_languages import generate
from m2scale import Translator, storage
from m2scale.artifacts.model_folder import ModelFolder
from tests.support.jobs import BIN
from tests.support.opus import local_opus

ROOT = Path(__file__).parents[2]
# The only change to the config that init writes: a few steps, and no second stage, which has its own tests.
QUICK = {"train": {"steps": 4, "batch_tokens": 100, "bleu_sentences": 0}, "complete_pairs": {"rounds": 0}}


def test_the_first_commands_lead_from_a_corpus_name_to_a_translation(tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    for name in ("m2scale", "ray_jobs", "data_tools", "ds_configs"):
        shutil.copytree(ROOT / name, clone / name)
    (block,) = [
        text for text in re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text()) if " init " in text
    ]
    commands = [line for line in block.splitlines() if not line.startswith(". .venv")]
    assert [re.search(r"m2scale (\w+)", line)[1] for line in commands] == ["init", "check", "train", "translate"]

    def run(command):
        environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": str(clone)}
        result = subprocess.run(["bash", "-c", command], cwd=clone, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    (tmp_path / "cache").mkdir()
    for library in storage.cache_folder().glob("*.so"):  # compiling them again takes longer than the rest
        shutil.copy(library, tmp_path / "cache")
    with local_opus(tmp_path / "cache", monkeypatch) as server:
        english, german, french = list(generate(300, seed=1).values())[:3]
        server.publish("Tatoeba", "v1", {"de": german, "en": english})
        server.publish("Tatoeba", "v1", {"en": english, "fr": french})
        run(commands[0])
        YAML().dump(dict(YAML().load(clone / "config.yaml")) | QUICK, clone / "config.yaml")
        checked = run(commands[1].replace("config.yaml", "config.yaml cluster.workers=2", 1))
        assert os.listdir(clone / "runs/first") == [".m2scale.json"]
        _, translated = (run(command).stdout for command in commands[2:])

    passed = set(re.findall(r"(?m)^ok +(\w+):", checked.stdout + checked.stderr))
    assert passed == {"storage", "mlflow", "collectives", "workers", "kernels", "steps"}
    assert "4 steps would take" in checked.stdout
    assert len([path for path, _ in server.requests if path.endswith(".zip")]) == 2
    model = ModelFolder(str(clone / "runs/first/model"))
    assert model.languages == ["de", "en", "fr"]
    assert translated.splitlines() == Translator.load(model.location).translate(["Ein Hund läuft."], "de", "fr")
