"""Invariant 1, and the orders and the noise that it rests on."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.prepare import parts
from m2scale.config import schema
from m2scale.data.noise import add_noise
from m2scale.data.order import RandomMix, WeightedRoundRobin, shuffled
from m2scale.data.prepared import Shard
from m2scale.data.sentences import Sentences
from m2scale.data.stream import Stream
from m2scale.data.vocabulary import MASK
from m2scale.training.loader import BatchLoader
from tests.support.reference import rows_of
from tests.support.runs import make_config, make_plan


def contents(batches):
    return {slot: (b.task.name, rows_of(b.source), rows_of(b.target)) for slot, b in batches.items()}


@pytest.mark.parametrize(
    "settings",
    [[], ["train.batches_per_step=4", "data.train.0.weight=3"], ["tasks={pick: random, noise: {unit: word}}"]],
)
def test_the_batches_of_a_step_are_a_pure_function(tmp_path, settings):
    plan = make_plan(make_config(tmp_path / "a", *settings))
    in_order = BatchLoader(plan, plan.place([""]).slots[0]).from_step(0)
    expected = [contents(next(in_order)) for _ in range(80)]

    elsewhere = make_plan(make_config(tmp_path / "b", *settings))
    for workers in (2, 3, 4):
        for step in (79, 0, 41):
            shares = [BatchLoader(elsewhere, slots).batches(step) for slots in elsewhere.place([""] * workers).slots]
            assert {slot: batch for share in shares for slot, batch in contents(share).items()} == expected[step]

    reseeded = make_plan(make_config(tmp_path / "b", "seed=2", *settings))
    assert contents(BatchLoader(reseeded, [0]).batches(0))[0] != expected[0][0]


def test_an_epoch_has_every_row_once_in_batches_of_similar_length(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 60)
    plan = make_plan(make_config(tmp_path))
    task = next(task for task in plan.schedule.tasks if task.name == "en:qaa")
    assert len(plan.manifest.train[task.view]) == 7
    stream, vocabulary = plan.stream(task), plan.manifest.vocabulary("en")
    lines, count = (tmp_path / "train.en-qaa.en").read_text().splitlines(), stream.batches_per_epoch
    epochs = []
    for epoch in (0, 1, 10**6):
        batches = [stream.batch_with_corpora(epoch * count + number)[0] for number in range(count)]
        epochs.append([[vocabulary.decode(row) for row in rows_of(batch["en"])] for batch in batches])
        assert sorted(line for batch in epochs[-1] for line in batch) == sorted(set(lines))
        for batch in batches:
            lengths = np.maximum(batch["en"].lengths, batch["qaa"].lengths) + 1
            assert lengths.max() * len(lengths) <= 100
            assert lengths.max() - lengths.min() <= 2
    assert set(map(frozenset, epochs[0])) != set(map(frozenset, epochs[1]))
    assert max(len({lines.index(line) // 60 for line in batch}) for batch in epochs[0]) > 3


def test_a_corpus_weight_repeats_its_rows(tmp_path):
    files = "files: {en: train.en-qaa.en, qaa: train.en-qaa.qaa}"
    plan = make_plan(
        make_config(tmp_path, f"data.train=[{{{files}, lines: ':200', weight: 3}}, {{{files}, lines: '200:'}}]")
    )
    stream, vocabulary = plan.stream(plan.schedule.tasks[0]), plan.manifest.vocabulary("en")
    seen = Counter(
        vocabulary.decode(row) for number in range(600) for row in rows_of(stream.batch_with_corpora(number)[0]["en"])
    )
    lines = (tmp_path / "train.en-qaa.en").read_text().splitlines()
    assert sum(seen[line] for line in lines[:200]) / sum(seen[line] for line in lines[200:]) == pytest.approx(
        3, rel=0.05
    )


@pytest.mark.parametrize(("temperature", "ratio"), [("null", 1), (1, 4), (2, 2)])
def test_temperature_sets_how_much_more_a_large_direction_gets(tmp_path, temperature, ratio):
    plan = make_plan(make_config(tmp_path, "data.train.1.lines=':100'", f"tasks.temperature={temperature}"))
    turns = Counter(slot.task_at(step).name for step in range(600) for slot in plan.schedule.slots)
    assert turns["en:qaa"] / turns["en:qab"] == pytest.approx(ratio, rel=0.05)


@given(size=st.integers(1, 3000), seed=st.integers(0, 2**63 - 1))
def test_a_shuffle_is_a_permutation_that_can_be_read_anywhere(size, seed):
    whole = shuffled(np.arange(size), size, seed)
    assert sorted(whole) == list(range(size))
    assert shuffled(np.array([size - 1]), size, seed)[0] == whole[-1]


@given(weights=st.lists(st.floats(0.1, 10), min_size=1, max_size=6), offset=st.integers(0, 9))
def test_a_rota_counts_its_turns_and_keeps_to_its_weights(weights, offset):
    sampler, turns = WeightedRoundRobin(weights, offset), Counter()
    for turn in range(1000):
        member = sampler.member_at(turn)
        assert sampler.turns_before(turn, member) == turns[member]
        turns[member] += 1
    assert [turns[i] / 1000 for i in range(len(weights))] == pytest.approx(np.array(weights) / sum(weights), abs=0.015)


@given(lengths=st.lists(st.integers(1, 30), min_size=1, max_size=8), shuffle=st.integers(0, 4), seed=st.integers(0, 99))
def test_noise_stays_inside_each_sentence_and_near_each_place(lengths, shuffle, seed):
    text, random = Sentences(np.arange(sum(lengths)) + 10, np.array(lengths)), np.random.default_rng(seed)
    noisy = add_noise(text, schema.Noise(delete=0.8, shuffle=shuffle), random)
    for clean, changed in zip(rows_of(text), rows_of(noisy), strict=True):
        assert changed
        assert set(changed) <= {*clean, MASK}
    moved = add_noise(text, schema.Noise(delete=0, mask=0, shuffle=shuffle), random)
    assert np.abs(moved.tokens - text.tokens).max() <= shuffle


def test_noise_has_the_published_rates_and_is_fresh_for_each_batch(tmp_path):
    noisy = add_noise(Sentences(np.full(100_000, 9), np.full(2000, 50)), schema.Noise(), np.random.default_rng(0))
    assert (len(noisy.tokens), (noisy.tokens == MASK).sum()) == pytest.approx((80_000, 10_000), rel=0.03)
    for denoise in ("dae", "rec"):
        plan = make_plan(make_config(tmp_path, "data.train.0.lines=':1'", f"tasks.denoise={denoise}"))
        batches = [BatchLoader(plan, [2]).batches(step)[2] for step in range(8)]
        assert {batch.task.name for batch in batches} == {"qaa:qaa"}
        sources = {tuple(batch.source.tokens) for batch in batches}
        assert len(sources) > 4 if denoise == "dae" else sources == {tuple(batches[0].target.tokens)}


@pytest.mark.parametrize("unit", ["word", "span"])
def test_word_and_span_noise_keep_their_units_whole(unit):
    text, word_starts = Sentences(np.arange(30_000) + 9, np.full(1000, 30)), np.arange(30_009) % 3 == 0
    noisy = add_noise(text, schema.Noise(unit=unit), np.random.default_rng(0), word_starts)
    shown = noisy.tokens[noisy.tokens != MASK]
    assert (len(shown), (noisy.tokens == MASK).sum()) == pytest.approx((21_000, 1000), rel=0.1)
    if unit == "word":
        assert (shown.reshape(-1, 3) - shown[::3, None] == [0, 1, 2]).all()
    else:
        assert 0.7 < np.mean(np.diff(shown) == 1) < 0.9


@given(first=st.lists(st.floats(0.1, 10), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_a_toss_is_fair_random_and_counts_its_turns(first, seed):
    mix, turns, sides = RandomMix(WeightedRoundRobin(first), WeightedRoundRobin([1, 2]), seed), Counter(), []
    for turn in range(200):
        assert [mix.turns_before(turn, member) for member in turns] == list(turns.values())
        turns[mix.member_at(turn)] += 1
        sides.append(mix.member_at(turn) < len(first))
    assert sum(sides) == 100
    assert 25 < sum(sides[::2]) < 75


@given(corpora=st.lists(st.tuples(st.integers(1, 10**9), st.floats(0.001, 1000)), min_size=2, max_size=5))
def test_each_rows_share_follows_its_weight_for_corpora_of_any_size(corpora):
    shards = [Shard(corpus=n, index="", buckets=[rows], columns={}, tokens={}) for n, (rows, _) in enumerate(corpora)]
    weights = [weight for _, weight in corpora]
    stream = Stream("", shards, weights, batch_tokens=4096, seed=1)
    # So many batches that a row of weight 1 is due a million times.
    batches = round(10**6 * sum(w * len(group) for w, group in zip(sorted(set(weights)), stream._groups, strict=True)))
    passes = [stream._sampler.turns_before(batches, n) / len(group) for n, group in enumerate(stream._groups)]
    assert passes == pytest.approx([10**6 * weight for weight in sorted(set(weights))], rel=0.01)


@given(members=st.integers(1, 40), offset=st.integers(0, 9))
def test_equal_weights_take_strict_turns(members, offset):
    sampler = WeightedRoundRobin([1 / 3] * members, offset)
    assert sorted(map(sampler.member_at, range(7, 7 + members))) == list(range(members))
