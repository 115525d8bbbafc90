"""The project as others install it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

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
