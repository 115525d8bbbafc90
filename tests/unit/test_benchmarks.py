"""The benchmarks are too slow to run here, but each must at least load."""

from importlib import import_module
from pathlib import Path

import pytest

NAMES = sorted(file.stem for file in Path(__file__).parents[2].glob("benchmarks/[a-z]*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_can_be_imported(name):
    assert import_module(f"benchmarks.{name}").__doc__
