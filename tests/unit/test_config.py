import re
from pathlib import Path

import pytest

from m2scale.config import load_config, schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError
from m2scale.pack_kind import find_kind
from m2scale.parallel.presets import deepspeed_settings
from tests.support.media import save_vision_transformer
from tests.support.runs import small_config_file

ROOT = Path(__file__).parents[2]
MINIMAL = "run_dir: runs/a\ndata:\n  train:\n    - files: {en: a.en, no: a.no}\n"


@pytest.fixture
def load(tmp_path):
    def load(text=MINIMAL, *overrides):
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(str(tmp_path / "config.yaml"), overrides)

    return load


def test_it_is_yaml_1_2(load):
    config = load(MINIMAL + "      lines: 0:10\ntrain: {learning_rate: 1e-3}\n", "tasks.hub=no")
    assert list(config.data.train[0].files) == ["en", "no"]
    assert (config.tasks.hub, config.train.learning_rate, config.data.train[0].lines) == (["no"], 0.001, "0:10")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_the_same(load, encoding):
    assert load(MINIMAL.replace("\n", "\r\n").encode(encoding)) == load()


def test_a_section_left_empty_takes_its_defaults(load):
    assert load(MINIMAL + "  valid:\ntrain:\n#  steps: 5\nmodel:\n") == load()


def test_paths_start_at_the_config_but_overrides_at_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    config = load(MINIMAL + "tracking: {uri: 'sqlite:///m.db'}\n", "data.prepared=p")
    assert (config.run_dir, config.data.root) == (f"{tmp_path}/runs/a", str(tmp_path))
    assert (config.data.prepared, config.tracking.uri) == (f"{tmp_path}/here/p", f"sqlite:///{tmp_path}/m.db")
    assert load(MINIMAL, "run_dir=s3://bucket/a/").run_dir == "s3://bucket/a"
    assert load(MINIMAL, "run_dir=2026-12-25").run_dir == f"{tmp_path}/here/2026-12-25"


@pytest.mark.parametrize("text", ["5:", "'5:'"])
def test_a_slice_needs_no_quotes(load, text):
    assert load(MINIMAL, f"data.train.0.lines={text}").data.train[0].lines == "5:"


def test_settings_replace_those_of_the_preset(load):
    model = load(MINIMAL + "model: {preset: small, heads: 8}\n", "model.bridge.queries=7").model
    assert (model.width, model.heads, model.bridge.layers, model.bridge.queries) == (128, 8, 2, 7)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL, ["train.step=5"], "unknown key 'train.step'. Did you mean 'steps'?"),
        (MINIMAL.replace("run_dir", "rundir"), [], "Did you mean 'run_dir'?"),
        (MINIMAL, ["data.train.0.line=1:"], "Did you mean 'lines'?"),
        (MINIMAL, ["data.train.3.lines=1:"], "data.train has no entry '3'"),
        (MINIMAL, ["train.steps"], "key=value"),
        (MINIMAL, ["data.train=[{for: [de], file: 'a.{pair}.jsonl'}]"], 'languages: [en, "{lang}"]'),
        (MINIMAL, ["train.steps=true"], "train.steps"),
        (MINIMAL, ["train.learning_rate=.nan"], "train.learning_rate"),
        (MINIMAL, ["model.preset=huge"], "model.preset"),
        (MINIMAL, ["model.heads=7"], "multiple of heads"),
        (MINIMAL, ["tasks.directions=[de-fr]"], "is not a direction"),
        (MINIMAL, ["data.train.0.lines=':-5'"], "slice"),
        (MINIMAL, ["data.train.0.encoding=klingon"], "not a text encoding"),
        (MINIMAL.replace("no:", "../x:"), [], "not a language code"),
        (MINIMAL + "run_dir: again\n", [], "duplicate key"),
        ("run_dir: a\n", [], "'data' is required"),
        ("", [], "must hold settings"),
        ("a: " + "[" * 5000, [], "nests too deeply"),
        ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)), [], "holds over"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_is_named(load, text, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(text, *overrides)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"zero_optimization": {"stage": 2}}', "during the backward pass"),
        ('{"zero_optimization": {"stage": 1, "offload_optimizer": {"device": "nvme"}}}', "NVMe"),
        ('{"scheduler": {}}', "train.schedule"),
        ('{"fp16": {"enabled": true}}', "train.precision is bf16"),
        ("[1", "not a DeepSpeed config"),
    ],
)
def test_deepspeed_settings_that_cannot_work_are_refused(load, tmp_path, text, reason):
    (tmp_path / "own.json").write_text(text)
    with pytest.raises(UserError, match=reason):
        deepspeed_settings(load(MINIMAL + "cluster: {deepspeed: own.json}\n", "train.precision=bf16"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train.0.files.qaa=gone.qaa", "gone.qaa"),
        ("data.train.0.files.qaa=valid.qaa", "has 100"),
        ("tasks.hub=eng", "Did you mean 'en'?"),
        ("tasks.directions=[qaa:qab]", "no corpus in data.train has both"),
        ("train.freeze=[encoder.fr]", "matches no module"),
        ("cluster={device: cuda, workers: 6}", "GPUs"),
        ("cluster.workers=7", "train.batches_per_step"),
        ("cluster.deepspeed=zero", "Did you mean 'zero1'?"),
    ],
)
def test_train_exits_2_with_one_message(cli, tmp_path, override, message):
    status, out, err = cli("train", small_config_file(tmp_path), override)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "run/data/manifest.json").exists()


def as_toys(recipe, model, folder):
    """A method's recipe needs a model that has its languages, and no download."""
    settings = load_config(str(recipe), ["train.init_from=null"])
    if "methods" not in recipe.parts or settings.model.representor:
        return []
    pack, corpus = settings.model.pack, "data.train=[{for: [%s], file: x.tsv, languages: [en, '{lang}']}]"
    if not pack:
        return [f"--add-to={model}", "data.valid=[]", "data.test=[]", corpus % "qac"]
    if pack.target:
        return [f"train.init_from={model}", "model.pack.target=qaa", "data.train=[{files: {en: x.txt}}]"]
    encoder = [f"model.pack.encoder={save_vision_transformer(folder)}"] if pack.encoder else []
    encoder += ["model.pack.transcript=en"] if pack.transcript else []
    languages = ", ".join(filter(None, ["qaa", "qab", pack.feature_column]))
    return [f"train.init_from={model}", "tasks.directions=hub", "distil=null", corpus % languages, *encoder]


@pytest.mark.integration
@pytest.mark.parametrize(
    "recipe", sorted({*ROOT.glob("recipes/**/*.yaml")} - {*ROOT.glob("recipes/sweeps/*")}), ids=str
)
def test_every_recipe_can_be_planned(cli, model, recipe, tmp_path):
    if not all(map(find_kind, re.findall(r"pack: {.*kind: ([\w-]+)", recipe.read_text()))):
        pytest.skip("its kind of pack is not installed")
    status, out, _ = cli("plan", recipe, *as_toys(recipe, model, tmp_path))
    assert status == 0
    assert "Parameters" in out


def test_the_reference_lists_every_setting_with_its_default():
    documented = dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE))
    config = schema.Config(run_dir="x", data={"train": [{"file": "x"}]})
    corpus = {(field.alias or name): field.default for name, field in schema.Corpus.model_fields.items()}
    defaults = config.flat() | corpus | {"vocab.models": None, "tracking.tags": None}
    defaults |= dict.fromkeys(["model.groups", "model.adapters", "addition.related", "distil.teachers"])
    defaults |= dict.fromkeys(["data.clean.min_similarity", "data.clean.encoder"])
    defaults |= {f"model.pack.{name}": value for name, value in Pack(name="x") if name != "name"} | {
        "model.pack.name": None
    }
    defaults = {
        key: value for key, value in defaults.items() if not re.match(r"distil\.(?!teachers|folder)", key)
    }  # as above
    assert set(documented) == set(defaults)
    for key, value in defaults.items():
        if isinstance(value, str | int | float) and key != "run_dir":
            assert documented[key].removeprefix("chosen ").strip("(`)") == (
                str(value).lower() if isinstance(value, bool) else str(value)
            ), key


def test_one_setting_gives_the_published_method_and_the_config_still_wins(load):
    config = load(MINIMAL + "method: published\nloss:\n")
    assert (config.model.bridge.queries, config.loss.alignment, config.tasks.denoise_hub) == (50, 0, False)
    assert (config.train.optimizer, config.train.embedding_rate, config.train.start_alike) == ("adamw", 1, False)
    changed = load(MINIMAL, "method=published", "model.preset=tiny", "train.optimizer=muon")
    assert (changed.model.bridge.queries, changed.train.optimizer, changed.train.start_alike) == (12, "muon", False)
