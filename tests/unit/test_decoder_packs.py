"""What holds for every installed kind of decoder pack, with random weights."""

from itertools import groupby, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.inference.options import search_for
from m2scale.kernels.layout import Layout
from m2scale.model.decoder import DecoderBatch
from m2scale.model.specs import spec_for
from m2scale.pack_kind import all_kinds
from m2scale.packs.common.ctc_lattice import BLANK, Lattice
from tests.support.decoders import SIZES, SOURCES, TARGETS, network_of, parts

KINDS = [name for name, kind in all_kinds() if kind.role == "decoder" and not kind.has_context_encoder]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{"tie_output": True}, {"adapters": {"en": 4}, "bridge": {"queries": 5}}])
def test_every_parameter_is_counted_and_learns(kind, settings):
    network = network_of(kind, **settings)
    key, pack = next(each for each in network.modules.items() if each[0].pack)
    assert sum(p.numel() for p in pack.parameters()) == spec_for(key, network.model_config, SIZES).parameters
    decoder, memory, embeddings = parts(network)
    decoder.training_loss(
        DecoderBatch(TARGETS, memory, embeddings, np.ones(3), 0.1), np.array([4, 1, 8])
    ).total.backward()
    assert [name for name, p in pack.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize("kind", KINDS)
def test_each_learns_and_writes_in_bf16(kind):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        network = network_of(kind)
        for module in network.modules.values():
            module.to(dtype)
        decoder, memory, embeddings = parts(network)
        losses.append(
            decoder.training_loss(DecoderBatch(TARGETS, memory, embeddings, np.ones(3), 0.1), np.array([1, 2, 3])).total
        )
    losses[1].backward()
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.1)
    with torch.no_grad():
        assert all(decoder.generate(memory, np.full(3, 4), search_for(network.model_config.pack, None), embeddings))


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_neither_a_loss_nor_a_translation_depends_on_its_batch(kind):
    network, seeds, limits = network_of(kind), np.array([4, 1, 8]), np.array([9, 3, 12])
    search = search_for(network.model_config.pack, 4 if kind == "masked" else None)

    def results(rows):
        decoder, memory, embeddings = parts(network, SOURCES[rows])
        loss = decoder.training_loss(
            DecoderBatch(TARGETS[rows], memory, embeddings, np.ones(3)[rows], 0.1), seeds[rows]
        ).total
        return float(loss), decoder.generate(memory, limits[rows], search, embeddings)

    (total, together), alone = results(slice(3)), [results(slice(n, n + 1)) for n in range(3)]
    assert total == pytest.approx(sum(loss for loss, _ in alone), rel=1e-4)
    for found, (_, (own,)), limit in zip(together, alone, limits, strict=True):
        assert [each.tokens for each in found] == [each.tokens for each in own]
        assert all(1 <= len(each.tokens) <= limit and END not in each.tokens for each in found)


@given(st.lists(st.lists(st.integers(4, 5), min_size=1, max_size=3), min_size=1, max_size=3), st.integers(0, 99))
def test_ctc_has_the_loss_the_gradient_and_the_best_path_that_it_should(rows, seed):
    frames, target = Layout.of(np.array([5, 3, 4][: len(rows)])), Sentences.of(rows)
    logits = torch.randn(frames.tokens, 7, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    lattice = Lattice(logits.log_softmax(1), frames, target)
    paths = np.split(Lattice(logits.detach(), frames, target).best_path(), frames.starts[1:])
    for number, (own, row) in enumerate(zip(logits.split(frames.lengths.tolist()), rows, strict=True)):
        spelling = [
            path
            for path in product((BLANK, 4, 5), repeat=len(own))
            if [token for token, _ in groupby(path) if token != BLANK] == row
        ]
        assert lattice.fits[number] == bool(spelling)
        if spelling:
            scores = own.log_softmax(1)[range(len(own)), torch.tensor(spelling)].sum(1)
            ours, wanted = lattice.losses()[number], -scores.logsumexp(0)
            torch.testing.assert_close(ours, wanted)
            torch.testing.assert_close(*(torch.autograd.grad(x, logits, retain_graph=True)[0] for x in (ours, wanted)))
            assert tuple(paths[number]) == spelling[scores.argmax()]
