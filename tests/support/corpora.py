"""Prepares corpora, and reads back what training would see."""

from pathlib import Path

import pytest

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale.config import load_config
from m2scale.data.prepared import row_index, token_column
from tests.support.runs import write_config

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real corpora are not beside this checkout")


def prepare(folder, corpora, *overrides):
    config = load_config(write_config(folder, {"run_dir": "run", "data": {"train": corpora}}), overrides)
    preparation = Preparation(config)
    manifest = preparation.run()
    return manifest, write_report(preparation, manifest)


def stored_texts(manifest, view, language):
    vocabulary, texts = manifest.vocabulary(language), []
    for shard in manifest.train[view]:
        offsets, tokens = token_column(manifest.store, shard.columns[language])
        rows = sorted(row_index(manifest.store, shard.index))
        texts += [vocabulary.decode(tokens[offsets[row] : offsets[row + 1]].tolist()) for row in rows]
    return texts


def stored_pairs(folder, corpus, *overrides):
    manifest, _ = prepare(folder, [corpus], *overrides)
    return list(zip(stored_texts(manifest, "de:en", "en"), stored_texts(manifest, "de:en", "de"), strict=True))
