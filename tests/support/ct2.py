"""Runs an export with stock CTranslate2 and SentencePiece."""

import json
import re
from pathlib import Path

import ctranslate2
import pytest
import sentencepiece

from m2scale.inference.loaded import LoadedModel
from m2scale.search.beam import Search


def manual_blocks(kind):
    return re.findall(rf"(?s)```{kind}\n(.*?)```", (Path(__file__).parents[2] / "docs/exporting.md").read_text())


def load_pieces(file):
    return sentencepiece.SentencePieceProcessor(model_file=str(file))


def assert_runs_as_ours(model, folder, lines, pair=("qaa", "qab")):
    """Greedy search gives the same pieces with the same log-probability."""
    ours, translator = LoadedModel(model, "cpu", "fp32", 4), ctranslate2.Translator(str(folder), intra_threads=1)
    rows = [model.vocabulary(pair[0]).encode(line) for line in lines]
    (expected,) = ours.search(rows, pair[0], [pair[1]], Search(1, length_penalty=0))
    prompt, spellings = json.loads((folder / "prompt.json").read_text()), model.vocabulary(pair[1]).spellings
    sources = [row + prompt["source_suffix"] for row in load_pieces(folder / "source.spm").encode(lines, out_type=str)]
    prefix = prompt["target_prefix"]
    options = {"target_prefix": [prefix] * len(lines), "min_decoding_length": len(prefix) + 1} if prefix else {}
    found = translator.translate_batch(sources, beam_size=1, max_decoding_length=12, **options)
    targets = [prefix + [spellings[token] for token in best.tokens] for (best,) in expected]
    assert [each.hypotheses[0] for each in found] == [pieces[:12] for pieces in targets]
    scores = [sum(each.log_probs[len(prefix) :]) for each in translator.score_batch(sources, targets)]
    assert scores == pytest.approx([best.score for (best,) in expected], rel=2e-5, abs=1e-4)
