"""The files that earlier releases stored."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from m2scale.model import causal_decoder
from m2scale.search.beam import FinishedHypotheses

FORMAT_2 = Path(__file__).parents[1] / "packaging/format-2"


def copy_of_format_2(folder):
    """A pack names its pretrained encoder by an absolute path, so that must follow the copy."""
    copy = shutil.copytree(FORMAT_2, folder / "format-2")
    index = copy / "packs/model.json"
    index.write_text(index.read_text().replace("hf:/tmp/format-2/", f"hf:{copy}/"))
    return copy


def format_2_lines(source):
    if source.startswith("en-"):
        return sorted(map(str, (FORMAT_2 / "text/speech").iterdir()))
    return (FORMAT_2 / f"text/valid.{'en' if source == 'mul' else source}").read_text().splitlines()


@contextmanager
def early_stopping():
    """The stored translations of formats 1 and 2 come from a search that ended once its n-best list was full."""

    def should_continue(self, sentences, length, best_live):
        return (self._counts[sentences] < self._search.beam) & (length <= self._limits[sentences])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FinishedHypotheses, "should_continue", should_continue)
        patch.setattr(causal_decoder, "can_search", lambda *_: False)  # the compiled search has only today's rule
        yield


def round_fertilities_as_format_2(monkeypatch):
    """Its stored translations come from rounding the running sum of the fertilities."""

    def whole_counts(expected, source, limits):
        sums = (each.cumsum() for each in np.split(expected, source.starts[1:]))
        ends = [np.minimum(np.rint(each), limit) for each, limit in zip(sums, limits, strict=True)]
        return np.concatenate([np.diff([0, *each[:-1], max(each[-1], 1)]) for each in ends]).astype(np.int64)

    monkeypatch.setattr("m2scale.packs.nonautoregressive.fertility.whole_counts", whole_counts)
