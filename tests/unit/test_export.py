import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.export.folder import export_model
from m2scale.export.runtime import ExportedModel
from m2scale.search.beam import Search
from m2scale.text.pipeline import Pipeline
from tests.unit.test_text import OLD_MODEL, TEXTS

pytestmark = pytest.mark.integration

LINES = [
    *TEXTS["qaa"],
    "",
    "KAKA {name} 4721 tinu",
    f"<b>{TEXTS['qaa'][0]}</b> <i>kaka</i> tinu. {TEXTS['qaa'][1]}",
    "https://a.org",
]
HEAVY = ["torch", "ray", "mlflow", "pydantic", "pyarrow", "typer", "onnx", "safetensors", "language_data"]


def run_export(folder, *arguments, text=""):
    """As a machine without PyTorch would."""
    script = f"import sys, runpy; sys.modules.update(dict.fromkeys({HEAVY})); runpy.run_path('translate.py')"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], cwd=folder, input=text, capture_output=True, text=True
    )


def exported_lines(folder, source="qaa", target="qab"):
    found = Pipeline(ExportedModel(Path(folder)), source, Search()).translate(LINES, [target])
    return [best.text for best, *_ in found[target]]


@pytest.fixture(scope="module")
def export(fluent_model, tmp_path_factory):
    export_model(
        ModelFolder(fluent_model), ["en", "qaa", "qab"], "fp32", str(folder := tmp_path_factory.mktemp("export"))
    )
    return folder


@pytest.mark.parametrize(
    "options", [["--to=qab,en"], ["--to=qab", "--via=en", "--beam=1", "--no-repeat=2"], ["--to=en", "--format=html"]]
)
def test_an_export_prints_what_translate_prints(cli, fluent_model, export, tmp_path, options):
    (tmp_path / "in").write_text("\n".join(LINES))
    expected = cli("translate", fluent_model, "--from=qaa", *options, "-i", tmp_path / "in")[1]
    result = run_export(export, "--from=qaa", *options, text="\n".join(LINES))
    assert (result.returncode, result.stdout) == (0, expected)


@pytest.mark.parametrize("kind", ["run/model", "sel", "none"])
def test_each_kind_of_stored_model_exports(kind, tmp_path):
    folder = ModelFolder(str(OLD_MODEL.parents[1] / kind))
    export_model(folder, folder.languages, "fp32", str(tmp_path))
    assert exported_lines(tmp_path) == Translator.load(folder.location).translate(LINES, "qaa", "qab")


def test_an_export_translates_files_as_translate_does(cli, tmp_path):
    export_model(ModelFolder(str(OLD_MODEL)), ["en", "qaa"], "fp32", str(folder := tmp_path / "export"))
    files = {
        "a.md": "# two dog\n\n- old **cat** sees `x`\n",
        "a.pot": 'msgid "one dog"\nmsgid_plural "%d dog"\nmsgstr[0] ""\n',
        "a.xlf": "<xliff><file><trans-unit><source>two dog</source></trans-unit></file></xliff>",
        "a.json": "{}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        options = "--from=en", "--to=qaa", "-i", tmp_path / name
        status, out, _ = cli("translate", OLD_MODEL, *options)
        result = run_export(folder, *options)
        assert (result.returncode, result.stdout, status) == (status, out, 2 if name == "a.json" else 0)


def test_int8_is_smaller_and_nearly_the_same(cli, fluent_model, export, tmp_path):
    assert cli("export", fluent_model, "--out", tmp_path, "--precision=int8")[0] == 0
    small, large = ((each / "languages/qab/decoder.onnx").stat().st_size for each in (tmp_path, export))
    assert small < 0.5 * large
    assert sum(map(str.__eq__, exported_lines(tmp_path), exported_lines(export))) > 0.8 * len(LINES)


def test_a_language_is_copied_in_by_its_folder_but_only_from_the_same_model(cli, fluent_model, export, tmp_path):
    assert cli("export", fluent_model, "--out", tmp_path / "two", "--languages=en,qaa")[0] == 0
    assert "no language 'qab'" in run_export(tmp_path / "two", "--from=qaa", "--to=qab").stderr
    shutil.copytree(export / "languages/qab", tmp_path / "two/languages/qab")
    assert exported_lines(tmp_path / "two") == exported_lines(export)

    assert cli("export", OLD_MODEL, "--out", tmp_path / "other", "--languages=qaa")[0] == 0
    shutil.copytree(export / "languages/qab", tmp_path / "other/languages/qab")
    result = run_export(tmp_path / "other", "--from=qaa", "--to=qab")
    assert (result.returncode, "another bridge" in result.stderr) == (2, True)


def test_the_requirements_hold_no_pytorch_and_a_folder_is_never_overwritten(cli, fluent_model, export):
    names = [line.partition(">")[0] for line in (export / "requirements.txt").read_text().split()]
    assert ("onnxruntime" in names, set(names) & set(HEAVY)) == (True, set())
    assert cli("export", fluent_model, "--out", export)[0] == 2


def test_every_graph_is_valid_onnx(export):
    import onnx

    files = list(export.rglob("*.onnx"))
    assert len(files) == 14
    for file in files:
        onnx.checker.check_model(file, full_check=True)
