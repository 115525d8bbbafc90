"""The project as others install it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from m2scale import Translator

ROOT = Path(__file__).parents[2]
ISOLATE = [
    os.path.abspath(word) if "/" in word else word for word in shlex.split(os.environ.get("M2SCALE_TEST_RUN", ""))
]


@pytest.fixture
def wheel(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (built,) = source.glob("dist/*.whl")
    return built


def test_the_wheel_holds_every_source_and_data_file(wheel):
    packages = [ROOT / name for name in ("m2scale", "ray_jobs", "data_tools", "ds_configs")]
    files = [file for package in packages for file in package.rglob("*.*") if file.suffix != ".pyc"]
    assert {str(file.relative_to(ROOT)) for file in files} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import m2scale, m2scale.cli", "torch ray deepspeed mlflow pyarrow"),
        ("import ray_jobs.workflows.train", "torch deepspeed mlflow"),
        ("import m2scale.training.loop, benchmarks.training, benchmarks.trainers, benchmarks.decoding", "ray mlflow"),
    ],
)
def test_imports_need_only_what_they_use(statement, absent):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    subprocess.run([sys.executable, "-c", f"{blocked}; {statement}"], check=True, cwd=ROOT)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_and_the_tutorial_run_in_a_new_environment(origin, request, tmp_path):
    requirement = request.getfixturevalue("wheel") if origin == "wheel" else f"git+file://{ROOT}"
    venv.create(tmp_path / "environment", with_pip=True)
    programs = tmp_path / "environment/bin"
    for wanted in ("torch", requirement):
        subprocess.run([programs / "pip", "install", "--quiet", "-c", ROOT / "constraints.txt", wanted], check=True)
    output = subprocess.check_output([*ISOLATE, programs / "m2scale", "demo"], cwd=tmp_path, text=True)
    assert "zero-shot" in output

    (folder := tmp_path / "tutorial").mkdir()
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()))
    environment = os.environ | {"PATH": f"{programs}:/usr/sbin:/usr/bin:/bin"}
    output = subprocess.check_output([*ISOLATE, "bash", "-ec", script], cwd=folder, env=environment, text=True)
    assert float(re.search(r"([\d.]+) zero-shot", output)[1]) > 50
    assert json.loads(output.splitlines()[-1])["translatedText"] == (folder / "text/test.en").read_text().split("\n")[0]
    shutil.rmtree(tmp_path / "environment")


def lower_bounds():
    dependencies = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    return {each.name: [bound.version for bound in each.specifier if bound.operator == ">="] for each in dependencies}


def test_every_dependency_has_a_lower_bound():
    assert [name for name, bounds in lower_bounds().items() if not bounds] == []


def newest_python(folder):
    """The newest that Ray lists: from the PATH, or else from conda-forge."""
    listed = re.findall(r"Python :: 3\.(\d+)", " ".join(metadata("ray").get_all("Classifier")))
    name = f"python3.{max(map(int, listed))}"
    if shutil.which(name):
        return name
    if not shutil.which("micromamba"):
        pytest.skip(f"needs {name} or micromamba")
    subprocess.run(["micromamba", "create", "-qyp", folder, "-c", "conda-forge", name.replace("n3", "n=3")], check=True)
    return folder / "bin" / name


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("edge", ["lower bounds", "newest Python"])
def test_the_demo_runs_at_the_edges_of_what_is_declared(edge, wheel, tmp_path):
    python = sys.executable if edge == "lower bounds" else newest_python(tmp_path / "python")
    pins = [f"{name}=={bound}" for name, (bound,) in lower_bounds().items()] if edge == "lower bounds" else []
    subprocess.run([python, "-m", "venv", tmp_path / "environment"], check=True)
    programs = tmp_path / "environment/bin"
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", wheel, *pins], check=True)
    output = subprocess.check_output([*ISOLATE, programs / "m2scale", "demo"], cwd=tmp_path, text=True)
    assert float(re.search(r"([\d.]+) zero-shot", output)[1]) > 70
    shutil.rmtree(tmp_path / "environment")


@pytest.mark.slow
def test_an_export_runs_in_a_new_environment_of_under_200_mb(cli, tmp_path):
    model, line = ROOT / "tests/packaging/format-1-kinds/run/model", "two dog sees {name}"
    assert cli("export", model, "--out", tmp_path / "shipped")[0] == 0
    venv.create(small := tmp_path / "small", with_pip=True)
    subprocess.run(
        [small / "bin/pip", "install", "--no-compile", "-qr", tmp_path / "shipped/requirements.txt"], check=True
    )
    command = [small / "bin/python", tmp_path / "shipped/translate.py", "--from=en", "--to=qaa"]
    assert subprocess.check_output(command, input=line, text=True).splitlines() == Translator.load(model).translate(
        [line], "en", "qaa"
    )
    assert sum(file.lstat().st_size for file in small.rglob("*")) < 200e6
