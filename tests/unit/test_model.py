from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.kernels import compiler
from m2scale.model.keys import BRIDGE, ModuleKey, all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module, spec_for
from m2scale.parallel.muon import orthogonalize
from m2scale.tasks.choice import with_modules
from m2scale.tasks.task import Batch, Task
from m2scale.tasks.terms.alignment import PositionAlignment, TokenAlignment
from m2scale.tasks.terms.consistency import Consistency
from m2scale.training.gradients import accumulate_gradients, micro_batches
from m2scale.training.rates import learning_rate
from tests.support import reference
from tests.support.runs import make_config, make_plan

LANGUAGES = {"to": 50, "train": 61, "keys": 70}  # each is also an attribute of torch.nn.Module


def shape_with(bridge, **settings):
    kind = {"kind": "tab", "queries": "fixed"} if bridge == "fixed" else {"kind": bridge}
    return schema.Model(preset="tiny", dropout=0.0, bridge=kind | {"layers": 2}, **settings)


def network_of(model_config):
    return Network(
        model_config, {key: build_module(key, model_config, LANGUAGES) for key in all_modules(LANGUAGES, model_config)}
    )


def random_batches(pairs, rows=5):
    random = np.random.default_rng(0)

    def text():
        return Sentences.of([random.integers(4, 50, random.integers(1, 20)) for _ in range(rows)])

    return [Batch(Task(source, target), text(), text()) for source, target in pairs]


def settings(limit):
    return schema.Train(micro_batch_tokens=limit)


def gradients(network):
    return {(key, name): p.grad for key, module in network.modules.items() for name, p in module.named_parameters()}


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("bridge", "tied", "limit"),
    [("fixed", False, 999), ("fixed", True, 30), ("tab", True, 30), ("sel", False, 70), ("none", True, 999)],
)
def test_packed_grouped_batches_equal_plain_padded_ones(monkeypatch, compiled, bridge, tied, limit):
    if not compiled:
        monkeypatch.setattr(compiler, "library", lambda: None)
    batches = random_batches([("to", "train"), ("train", "to"), ("to", "keys"), ("keys", "keys")])
    ours, plain = (network_of(shape_with(bridge, tie_output=tied)) for _ in range(2))
    losses = accumulate_gradients(ours, batches, settings(limit), scale=0.01)
    expected = torch.stack([reference.summed_loss(plain, batch, 0.1) for batch in batches])
    (expected.sum() * 0.01).backward()
    torch.testing.assert_close(torch.stack([parts["translation"] for parts in losses]), expected)
    torch.testing.assert_close(gradients(ours), gradients(plain), rtol=1e-3, atol=1e-5)


def test_the_bridges_bf16_gradient_over_many_tasks_stays_close_to_fp32():
    batches = random_batches([(source, target) for source in LANGUAGES for target in LANGUAGES] * 4, rows=2)
    sums = []
    for dtype in (torch.float32, torch.bfloat16):
        network = network_of(shape_with("tab"))
        for module in network.modules.values():
            module.to(dtype)
        accumulate_gradients(network, batches, settings(40), scale=0.001)
        sums.append(torch.cat([p.grad.float().flatten() for p in network.modules[BRIDGE].parameters()]))
    assert (sums[1] - sums[0]).norm() / sums[0].norm() < 0.05


@given(limit=st.integers(1, 200), rows=st.integers(1, 9))
def test_micro_batches_hold_every_row_once_within_the_limit(limit, rows):
    batches = random_batches([("to", "keys")] * 3, rows)
    groups = list(micro_batches(batches, limit))
    for group in groups:
        sizes = np.concatenate([np.maximum(piece.source.lengths, piece.target.lengths) + 1 for _, piece in group])
        assert sizes.sum() <= limit or len(sizes) == 1
    for index, batch in enumerate(batches):
        pieces = [piece.target for group in groups for owner, piece in group if owner == index]
        assert reference.rows_of(Sentences.join(pieces)) == reference.rows_of(batch.target)


ONE_FOR_ALL = {"groups": {"all": {"languages": list(LANGUAGES)}}}
OPTIONS = [
    {"bridge": {"kind": "sel"}, "tie_output": True},
    {"bridge": {"learned_queries": False}},
    {"bridge": {"queries": 7}},
    {"adapters": {"to": 5}},
    {"groups": {"pair": {"languages": ["to", "keys"], "share": ["encoder"]}}},
    ONE_FOR_ALL,
]


@pytest.mark.parametrize("options", [{}, *OPTIONS], ids=str)
def test_counted_parameters_are_the_built_ones(options):
    model_config = schema.Model(preset="tiny", **options)
    for key, module in network_of(model_config).modules.items():
        assert spec_for(key, model_config, LANGUAGES).parameters == sum(p.numel() for p in module.parameters())


@pytest.mark.parametrize("options", OPTIONS[1:], ids=str)
def test_each_option_equals_the_plain_model(options):
    model_config = schema.Model(preset="tiny", dropout=0.0, **options)
    batches = random_batches([("to", "train"), ("train", "to"), ("keys", "to"), ("keys", "keys")])
    ours, plain = network_of(model_config), network_of(model_config)
    for network in (ours, plain):
        for module in network.modules.values():
            for name, weight in module.named_parameters():
                if name == "adapter.up.weight":
                    torch.nn.init.normal_(weight, generator=torch.Generator().manual_seed(0))
    batches[3] = replace(batches[3], task=Task("keys", "keys", "denoising", weight=0.5))
    accumulate_gradients(ours, batches, settings(60), scale=0.01)
    losses = [reference.summed_loss(plain, batch, 0.1) for batch in batches]
    (0.01 * (sum(losses[:3]) + 0.5 * losses[3])).backward()
    torch.testing.assert_close(gradients(ours), gradients(plain), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("limit", [40, 500, 9999])
@pytest.mark.parametrize("consistency", [0, 0.25])
@pytest.mark.parametrize(("bridge", "alignment"), [("fixed", PositionAlignment), ("tab", TokenAlignment)])
def test_the_agreement_losses_equal_plain_ones_however_a_batch_is_cut(limit, consistency, bridge, alignment):
    terms = (alignment(0.7, hub="to"), *([Consistency(consistency)] if consistency else []))
    batches = [
        replace(batch, task=with_modules(replace(batch.task, terms=terms), shape_with(bridge), frozen=set()))
        for batch in random_batches([("to", "train"), ("keys", "to")], rows=33)
    ]
    ours, plain = (network_of(shape_with(bridge)) for _ in range(2))
    logged = accumulate_gradients(ours, batches, settings(limit), scale=0.01)
    for batch, parts in zip(batches, logged, strict=True):
        agreement = 0.7 * reference.alignment_loss(plain, batch, "to")
        assert parts["alignment"].item() == pytest.approx(agreement.item(), rel=1e-4)
        agreement += consistency * reference.consistency_loss(plain, batch)
        (0.01 * (reference.summed_loss(plain, batch, 0.1) + agreement)).backward()
    torch.testing.assert_close(gradients(ours), gradients(plain), rtol=1e-3, atol=1e-4)


def test_a_frozen_encoder_costs_a_frozen_bridge_no_backward_pass():
    network = network_of(shape_with("tab"))
    for key, module in network.modules.items():
        module.requires_grad_(key.owner == "keys")
    text = random_batches([("to", "keys")])[0].source
    assert [memory.states.requires_grad for memory in network.encode(["to", "keys"], [text, text])] == [False, True]


def test_initial_weights_depend_on_the_seed_and_the_key_alone():
    def weights(language, seed):
        torch.rand(3)
        return (
            build_module(ModuleKey("encoder", language), shape_with("tab"), {}, seed)
            .layers[0]
            .feed_forward.expand.weight
        )

    assert torch.equal(weights("to", 1), weights("to", 1))
    assert not torch.equal(weights("to", 1), weights("to", 2))
    assert not torch.equal(weights("to", 1), weights("keys", 1))


def test_learning_rates():
    rates = [learning_rate(step, schema.Train()) for step in (1, 2000, 4000, 16000)]
    assert rates == pytest.approx([0.002 / 4000, 0.001, 0.002, 0.001])
    linear = schema.Train(steps=1000, warmup_steps=100, schedule="linear", learning_rate=1.0)
    assert [learning_rate(step, linear) for step in (50, 300, 701, 1000)] == pytest.approx([0.5, 1, 0.5, 1 / 600])


@given(
    rows=st.integers(1, 40), columns=st.integers(1, 40), rank=st.integers(1, 40), size=st.sampled_from([1e-9, 1, 1e6])
)
def test_orthogonalizing_equals_the_plain_iteration(rows, columns, rank, size):
    torch.manual_seed(0)
    matrices = torch.randn(2, rows, rank) @ torch.randn(2, rank, columns) * size
    expected = torch.stack(list(map(reference.newton_schulz, matrices)))
    torch.testing.assert_close(orthogonalize(matrices), expected, rtol=0, atol=2e-3)
    if rank >= min(rows, columns):  # rounding gives bf16 directions of its own where a matrix has none
        assert (orthogonalize(matrices, in_bf16=True) - expected).norm() < 0.1 * expected.norm()
    assert not orthogonalize(torch.zeros(1, rows, columns)).any()


def test_languages_start_from_equal_layers_and_equal_pieces_from_equal_rows(tmp_path):
    plan = make_plan(make_config(tmp_path))
    network = reference.initial_network(plan)
    torch.testing.assert_close(*(network.module("encoder", code).state_dict() for code in ("en", "qab")))
    first, second = (plan.manifest.vocabulary(code).spellings for code in ("en", "qab"))
    tables = [network.module("embedding", code).weight for code in ("en", "qab")]
    assert (tables[0][:, None] == tables[1]).all(2).tolist() == [[a == b for b in second] for a in first]
    assert (tables[0].mean().item(), tables[0].std().item()) == pytest.approx((0, 32**-0.5), abs=0.01)
