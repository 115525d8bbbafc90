"""What holds for every installed context encoder and source, and for representors, with random weights."""

import numpy as np
import pytest
import torch

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale import UserError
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
from m2scale.search.beam import Search
from m2scale.tasks.choice import build_tasks
from m2scale.tasks.loss import total_loss
from m2scale.tasks.task import Batch
from tests.support.packs import with_kind

SIZES, DRAW = {"en": 12, "de": 14}, np.random.default_rng(0)
TEXT, OTHER = Sentences.of([[4, 5, 6, 7], [8], [9, 10, 11, 4, 4]]), Sentences.of([[5, 5, 6], [7, 8], [9, 10, 4, 6]])
FRAMES = Frames.of([DRAW.normal(size=(n, 6)).astype(np.float16) for n in (23, 9, 30)])
PICTURES = Frames.of([DRAW.normal(size=(n, 6)).astype(np.float16) for n in (17, 0, 17)])
EXTRAS = {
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
MODELS = {name: {"pack": {"name": "x", "base_tokens": SIZES, "features": 6} | own} for name, own in PACKS.items()} | {
    "representor": {"representor": True},
    "group": {"representor": True, "groups": {"g": {"languages": ["en", "de"]}}},
}
CASES = [
    with_kind(name, PACKS[name]["kind"], *["synchronous"] * (name == "interactive")) if name in PACKS else name
    for name in MODELS
]


def network_and_batches(name, dtype=torch.float32):
    """A network whose weights have all moved from their start, and a batch of each of its tasks."""
    sizes = {"preset": "tiny", "width": 32, "heads": 2, "feed_forward": 32, "dropout": 0}
    settings = {
        "run_dir": "x",
        "data": {"train": [{"file": "x"}]},
        "loss": {"alignment": 0},
        "model": sizes | MODELS[name],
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
        Batch(task, FRAMES if is_source else TEXT, OTHER, EXTRAS, seeds=seeds) for task in tasks
    ]


@pytest.mark.parametrize("name", CASES)
def test_every_parameter_is_counted_and_learns_in_both_precisions(name):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        network, batches = network_and_batches(name, dtype)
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


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_neither_a_loss_nor_a_translation_depends_on_its_batch(name):
    network, (*_, batch) = network_and_batches(name)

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
