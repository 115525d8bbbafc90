"""Readers, sources and representors with random weights; and the context that prepared rows get."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale import UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.config import schema
from m2scale.data.language_model import LanguageModel
from m2scale.data.sentences import Frames, Sentences
from m2scale.evaluation.terms import term_consistency
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.context import Context, with_context
from m2scale.model.keys import all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module, spec_for
from m2scale.pack_kind import all_kinds
from m2scale.packs.document import encoders as documents
from m2scale.search.beam import Search
from m2scale.tasks.choice import build_tasks
from m2scale.tasks.loss import total_loss
from m2scale.tasks.task import Batch
from m2scale.training.loader import BatchLoader
from tests.support.packs import pack_config_file
from tests.support.runs import make_plan

SIZES, DRAW = {"en": 12, "de": 14}, np.random.default_rng(0)
TEXT, OTHER = Sentences.of([[4, 5, 6, 7], [8], [9, 10, 11, 4, 4]]), Sentences.of([[5, 5, 6], [7, 8], [9, 10, 4, 6]])
FRAMES = Frames.of([DRAW.normal(size=(n, 6)).astype(np.float16) for n in (23, 9, 30)])
PICTURES = Frames.of([DRAW.normal(size=(n, 6)).astype(np.float16) for n in (17, 0, 17)])
SIDES = {
    "source@-1": OTHER,
    "target@-1": TEXT,
    "source@1": TEXT.emptied(np.array([True, False, False])),
    "picture": PICTURES,
}
PACKS = {kind: {"kind": kind} for kind, traits in all_kinds() if traits.has_context_encoder} | {
    "speech": {"kind": "speech", "layers": 1},
    "transcribed": {"kind": "speech", "layers": 1, "transcript": "en"},
    "interactive": {"kind": "speech", "layers": 1, "transcript": "en", "interactive": True},
    "pretrained": {"kind": "pretrained", "layers": 1, "encoder": "hf:x"},
}
SHAPES = {name: {"pack": {"name": "x", "base_tokens": SIZES, "features": 6} | own} for name, own in PACKS.items()} | {
    "representor": {"representor": True},
    "group": {"representor": True, "groups": {"g": {"languages": ["en", "de"]}}},
}


def lesson(name, dtype=torch.float32):
    """A network whose weights have all moved from their start, and a batch of each of its tasks."""
    sizes = {"preset": "tiny", "width": 32, "heads": 2, "feed_forward": 32, "dropout": 0}
    settings = {
        "run_dir": "x",
        "data": {"train": [{"file": "x"}]},
        "loss": {"alignment": 0},
        "model": sizes | SHAPES[name],
    }
    config = schema.Config.model_validate(settings)
    is_source, model_config = config.model.pack and config.model.pack.is_source, config.model
    pairs = [("x", "en"), ("x", "de")] if is_source else [("en", "de")] + [("de", "en")] * model_config.representor
    tasks = build_tasks(Coverage([pairs[0][0]], list(map(Direction._make, pairs)), []), config)
    tokens, keys = (
        dict.fromkeys(SIZES, 14) if name == "group" else SIZES,
        {key for task in tasks for key in task.modules},
    )
    modules = {key: build_module(key, model_config, tokens).eval() for key in keys}
    torch.manual_seed(0)
    for key, module in modules.items():
        assert sum(each.numel() for each in module.parameters()) == spec_for(key, model_config, tokens).parameters
        for each in module.requires_grad_(any(key in task.trained for task in tasks)).parameters():
            each.data += torch.randn_like(each) / 20
        module.to(dtype)
    seeds = np.array([4, 1, 8]) if model_config.pack else None
    return Network(model_config, modules), [
        Batch(task, FRAMES if is_source else TEXT, OTHER, SIDES, seeds=seeds) for task in tasks
    ]


@pytest.mark.parametrize("name", SHAPES)
def test_every_parameter_is_counted_and_learns_in_both_precisions(name):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        network, batches = lesson(name, dtype)
        losses.append(total_loss(network, batches, 0.1, 1.0).total)
        losses[-1].backward()
        learning = [
            (str(key), n, p)
            for key, own in network.modules.items()
            for n, p in own.named_parameters()
            if p.requires_grad
        ]
        assert [(key, n) for key, n, p in learning if p.grad is None or not p.grad.isfinite().all()] == []
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.15)


@pytest.mark.parametrize("name", SHAPES)
@torch.no_grad()
def test_neither_a_loss_nor_a_translation_depends_on_its_batch(name):
    network, (*_, batch) = lesson(name)

    def results(own):
        task = own.task
        (memory,) = network.model_config.pack_kind.encode(network, [task.source], [own.source])
        memory = with_context(
            network, memory, Context(network.without_pack, task.source, task.target, own.source, own.extras)
        )
        limits, embeddings = np.full(len(own.source), 5), network.target_embeddings(task.target)
        found = network.module("decoder", task.target).generate(memory, limits, Search(2), embeddings)
        return float(total_loss(network, [own], 0.1, 1.0).parts[0]["translation"]), [best.tokens for best, *_ in found]

    (total, together), alone = results(batch), [results(batch[n : n + 1]) for n in range(3)]
    assert total == pytest.approx(sum(loss for loss, _ in alone), rel=1e-4)
    assert together == [tokens for _, (tokens,) in alone]


def test_a_representor_has_under_seven_tenths_of_the_layers():
    def layers(**settings):
        model_config = schema.Model.model_validate(settings)
        return sum(
            spec_for(key, model_config, {}).parameters for key in all_modules(["en", "de", "fr", "cs"], model_config)
        )

    assert layers(representor=True) < 0.7 * layers()


def test_a_pack_reads_a_language_that_came_later():
    model_config = schema.Model.model_validate(SHAPES["cascaded"])
    assert spec_for(all_modules(["fr"], model_config)[3], model_config, {"fr": 9}).parameters == 9 * model_config.width


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(4, 9)), max_size=20))
def test_the_cache_keeps_the_newest_tokens_once_each(written):
    owners, tokens = np.array(written, np.int64).reshape(-1, 2).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "CACHE_SLOTS", 3)
        slots, sizes = documents.slots_of(owners, tokens, 3)
    kept = {pair: slot for pair, slot in zip(written, slots, strict=True) if slot >= 0}
    assert sorted(kept.values()) == list(range(sizes.sum()))
    for owner in range(3):
        newest = list(dict.fromkeys(token for own, token in reversed(written) if own == owner))[:3]
        assert {token for own, token in kept if own == owner} == set(newest)


def test_context_stays_in_its_document_and_is_never_test_text(model, tmp_path):
    lines = ["cat sees dog", "fox sees dog", "king sees dog", "cat sees dog", "wolf sees dog", "goat sees dog"]
    for name, own in (("en", lines), ("qab", lines), ("ids", "aaaaab"), ("test", lines[2:3])):
        (tmp_path / name).write_text("\n".join(own))
    data = {
        "train": [{"files": {"en": "en", "qab": "qab"}, "documents": "ids"}],
        "test": [{"files": {"en": "test", "qab": "test"}}],
    }
    plan = make_plan(
        load_extension_config(model, pack_config_file(tmp_path, "two-pass", 1, data), ["tasks.denoise=none"])
    )
    decode, seen = plan.manifest.vocabulary("en").decode, {}
    for step in range(6):
        (batch,), (again,) = (BatchLoader(plan, [0]).batches(step).values() for _ in range(2))
        assert {name: own.rows() for name, own in batch.extras.items()} == {
            n: own.rows() for n, own in again.extras.items()
        }
        sides = [
            batch.source,
            *(Context(None, "en", "qab", batch.source, batch.extras).column(f"source@{n}") for n in (-2, -1, 1)),
        ]
        for own, *others in zip(
            *([decode(row).partition(" ")[0] for row in side.rows()] for side in sides), strict=True
        ):
            seen[own] = others
    assert seen == {"cat": ["", "", "fox"], "fox": ["", "cat", ""], "wolf": ["", "cat", ""], "goat": ["", "", ""]}


def test_documents_are_named_by_blank_lines_or_by_ids(tmp_path):
    for name, text in {"a": "\na\r\nb\r\n \r\n\r\nc\n", "b": "\nx\n\n\n\nz\n\n", "ids": "1\n2\n"}.items():
        (tmp_path / name).write_text(text)
    files = str(tmp_path / "a"), str(tmp_path / "b")
    rows = read_rows(Source("text", files, ("en", "de"), documents="blank-lines"))
    assert [(row.texts[0], row.document) for row in rows] == [("a", "line 2"), ("b", "line 2"), ("c", "line 6")]
    with pytest.raises(UserError, match="ids has fewer lines than"):
        list(read_rows(Source("text", files, ("en", "de"), documents=str(tmp_path / "ids"))))


def test_term_consistency_counts_a_reference_word_that_comes_and_goes():
    references = ["Das Fenster", "Ein Fenster", "Kein Fenster", "Fenster"]
    assert term_consistency(["Das Fenster", "Ein Fenster", "Kein Dialog", "Dialog"], references, "aaab") == 0.5
    assert term_consistency(references, references, "aaaa") == 1
    assert term_consistency(references, references, "abcd") is None


def test_the_language_model_prefers_what_it_has_seen():
    model = LanguageModel(Sentences.of([[4, 5, 6], [4, 5, 7], [8]]), 12)
    seen, shuffled, unknown = model.mean_log_probs(Sentences.of([[4, 5, 6], [6, 5, 4], [9, 10, 11]]))
    assert seen > shuffled > unknown > -np.inf
    assert model.mean_log_probs(Sentences.of([[8]])) == pytest.approx(
        np.log([0.01 / 12 + 0.1 / 10 + 0.89 / 3, 0.01 / 12 + 0.3 / 10 + 0.89]).mean()
    )
