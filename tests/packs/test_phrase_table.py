"""Word alignment and phrase tables, on token ids."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale import UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_extension_config
from m2scale.data.sentences import Sentences
from m2scale.model.keys import ModuleKey
from m2scale.packs.nonautoregressive.phrase_table import as_rows, compose, extract, from_rows, look_up
from m2scale.packs.nonautoregressive.word_alignment import align
from tests.support.packs import extend, pack_config_file
from tests.support.stored import FORMAT_2

TOKENS = st.integers(4, 8)
TABLES = st.dictionaries(st.lists(TOKENS, min_size=1, max_size=4).map(tuple), st.lists(TOKENS, max_size=8).map(tuple))


def sources(count, words=20):
    random = np.random.default_rng(0)
    return [(10 + random.permutation(words)[: random.integers(3, 8)]).tolist() for _ in range(count)]


def test_words_are_aligned_against_the_diagonal_when_the_text_says_so():
    rows = sources(2000, words=200)
    links = align(Sentences.of(rows), Sentences.of([[token + 100 for token in row[::-1]] for row in rows]))
    assert links.rows() == [list(range(len(row)))[::-1] for row in rows]


def test_a_table_has_an_idiom_and_a_word_that_becomes_two_but_nothing_from_only_two_sentences():
    def translation(row):
        return [piece for token in row for piece in ([200, 201] if token == 10 else [token + 100])]

    rows = sources(600)
    pairs = [(row, translation(row)) for row in rows]
    pairs += [([*row, 40, 41], [*translation(row), 300]) for row in rows[:20]]
    pairs += [([*row, 50], [*translation(row), 400]) for row in rows[:2]]
    table = extract(*map(Sentences.of, zip(*pairs, strict=True)))
    assert list(look_up(table, [40, 41, 50, 10])) == [(2, (300,)), (1, ()), (1, (200, 201))]
    assert not [entry for entry in table.items() if 50 in entry[0] or 400 in entry[1]]


def test_two_tables_compose_through_the_hub():
    assert compose({(4,): (5, 6, 7)}, {(5,): (9,), (5, 6): (10,), (7,): (11,)}) == {(4,): (10, 11)}


@given(TABLES, st.lists(TOKENS, max_size=12))
def test_a_table_is_stored_whole_and_cuts_a_sentence_by_longest_match(table, tokens):
    assert from_rows(as_rows(table)) == table
    for length, translation in look_up(table, tokens):
        matches = [phrase for phrase in table if tuple(tokens[: len(phrase)]) == phrase]
        assert (length, translation) == max(((len(phrase), table[phrase]) for phrase in matches), default=(1, ()))
        tokens = tokens[length:]
    assert not tokens


def test_a_bridge_of_fixed_length_takes_no_phrases(tmp_path):
    config = pack_config_file(tmp_path, "fertility", 1, copies="phrases")
    with pytest.raises(UserError, match="a state for each source token"):
        load_extension_config(str(FORMAT_2.with_name("format-1") / "run"), config)


@pytest.mark.integration
def test_tables_are_unchanged_by_resuming_and_averaging(model, tmp_path):
    def tables(steps, *overrides):
        run = extend(model, tmp_path, "fertility", steps, "train.checkpoint_every=1", *overrides, copies="phrases")
        weights = ModelFolder(run).with_pack("fertility").weights(ModuleKey("decoder", "qab", "fertility"))
        return weights["phrases.from_en"]

    first = tables(1)
    assert len(first) > 20
    torch.testing.assert_close(tables(3, "train.average=2"), first)
