"""The decoders that `extend` adds, with random weights."""

from itertools import groupby, product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from m2scale import UserError
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.inference.options import search_for
from m2scale.kernels.layout import Layout
from m2scale.model.decoder import DecoderBatch
from m2scale.model.keys import all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module, spec_for
from m2scale.pack_kind import all_kinds
from m2scale.packs.common.ctc_lattice import BLANK, Lattice
from m2scale.packs.simultaneous.policy import Policy, average_lagging
from m2scale.search.beam import Search
from m2scale.text.live import ends_sentence, words_of

KINDS = [name for name, kind in all_kinds() if kind.role == "decoder" and not kind.has_context_encoder]
SIZES = {"en": 12}
SOURCES = Sentences.of([[4, 5, 6, 7], [8], [9, 10, 11, 4, 4, 5, 6]])
TARGETS = Sentences.of([[5, 5, 6], [7, 8], [9, 10, 11, 4, 6]])


def network_of(kind, **settings):
    sizes = {
        "preset": "tiny",
        "width": 32,
        "heads": 2,
        "feed_forward": 32,
        "dropout": 0,
        "rotary": True,
        "qk_norm": True,
    }
    model_config = schema.Model.model_validate(
        sizes | settings | {"pack": {"name": "x", "kind": kind, "base_tokens": SIZES}}
    )
    return Network(
        model_config, {key: build_module(key, model_config, SIZES).eval() for key in all_modules(["en"], model_config)}
    )


def parts(network, sources=SOURCES):
    return network.module("decoder", "en"), network.encode(["en"], [sources])[0], network.target_embeddings("en")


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


@torch.no_grad()
def test_blocks_are_searched_as_they_are_taught():
    decoder, memory, embeddings = parts(network_of("blocks"), SOURCES[:1])
    embeddings.projection[END] = 0  # so that it goes on for several blocks
    (((tokens, score),),) = decoder.generate(memory, np.array([7]), Search(1, length_penalty=0), embeddings)
    log_probs = embeddings.logits(
        decoder.loss(DecoderBatch(Sentences.of([tokens]), memory, embeddings, np.ones(1))).states.states
    )
    log_probs[0, END] = -torch.inf
    assert len(tokens) > 4
    assert score == pytest.approx(float(log_probs[: len(tokens) + 1].log_softmax(1).amax(1).sum()), abs=1e-3)


@pytest.mark.parametrize("changed", [0, 1])
@torch.no_grad()
def test_a_stream_sees_the_others_past_and_none_of_its_future(changed):
    decoder, memory, embeddings = parts(network_of("synchronous"), SOURCES[:1])
    rows = [[4, 5, 6, 7, 8], [9, 10, 11, 4]]
    before = decoder.streams(Sentences.of(rows), memory, embeddings).select(np.array([1 - changed])).real_states()
    rows[changed][2] = 5
    after = decoder.streams(Sentences.of(rows), memory, embeddings).select(np.array([1 - changed])).real_states()
    assert (before != after).any(1).tolist() == [False] * 3 + [True] * (len(before) - 3)


@torch.no_grad()
def test_two_streams_are_searched_as_they_are_taught():
    decoder, memory, embeddings = parts(network_of("synchronous"))
    found = [best for (best,) in decoder._search(memory, np.array([9, 3, 12]), Search(1, length_penalty=0), embeddings)]
    written = Sentences.of([each.tokens for each in found])
    output = decoder.streams(written, memory, embeddings)
    losses = F.cross_entropy(
        embeddings.logits(output.real_states()), torch.from_numpy(written.followed_by(END).tokens), reduction="none"
    )
    assert (written.lengths[::2] != written.lengths[1::2]).any()
    assert [each.score for each in found] == pytest.approx((-output.layout.sums(losses)).tolist(), abs=1e-3)


@pytest.mark.parametrize(("kind", "seed"), [("synchronous", 0), ("synchronous", 1), ("asynchronous", 0)])
@torch.no_grad()
def test_no_answer_leaks_through_the_other_direction_in_training(kind, seed):
    """The token that is written last is the first that the other direction would show, if it read the reference."""
    decoder, memory, embeddings = parts(network_of(kind), SOURCES[:1])
    rows = ([4, 5, 6, 7, last][:: -1 if seed else 1] for last in (8, 9))
    first, second = (
        decoder.training_loss(
            DecoderBatch(Sentences.of([row]), memory, embeddings, np.ones(1), 0), np.array([seed])
        ).states.real_states()
        for row in rows
    )
    assert (first != second).any(1).tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("ctc", {"beam": 4}, "has no beam"),
        ("masked", {"beam": 2, "no_repeat": 3}, "cannot avoid repeats"),
        ("synchronous", {"beam": 3}, "must be even"),
    ],
)
def test_a_search_that_a_decoder_cannot_do_is_refused(kind, options, cause):
    with pytest.raises(UserError, match=cause):
        search_for(Pack(name="x", kind=kind), **options)


def test_another_kinds_setting_is_refused():
    with pytest.raises(ValueError, match="'block' is for a pack of kind blocks"):
        Pack(name="x", kind="ctc", block=4)


@pytest.mark.parametrize("given", ["0", "-1", "1001", "three", "3.0", "adaptive:2", "", True, "٣"])
def test_a_wait_that_means_nothing_is_refused(given):
    with pytest.raises(UserError, match="Wait for"):
        Policy.parse(given)


@given(st.integers(1, 30), st.integers(1, 30))
def test_waiting_for_k_words_lags_by_k(k, words):
    assert average_lagging([min(k + n, words) for n in range(words)], words, words) == pytest.approx(min(k, words))


def test_lagging_is_paced_by_the_reference_and_ends_with_the_source():
    assert average_lagging([2, 2, 5, 6, 6], 6, 3) == pytest.approx((2 + 0 + 1 + 0) / 4)


def test_words_and_sentence_ends_need_no_look_ahead():
    assert words_of(" Ein  Hund\u00ad läuft. ") == ["Ein", " Hund", " läuft."]
    assert words_of("我买了 iPhone。") == ["我", "买", "了", " iPhone。"]
    assert [ends_sentence(text, "de") for text in ("Er läuft.", "Er sieht Dr.", "Am 3.", "Er läuft", "Wer?")] == [
        True,
        False,
        False,
        False,
        True,
    ]
