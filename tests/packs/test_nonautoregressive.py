"""The non-autoregressive decoders, with random or stored weights."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_tools.synthetic.backtranslation import recipe_for
from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config.pack import Pack
from m2scale.config.schema import Generation, SyntheticData
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.inference.generate import generate as generate_rows
from m2scale.inference.options import search_for
from m2scale.kernels.layout import Layout
from m2scale.languages.direction import Direction
from m2scale.model.decoder import DecoderBatch
from m2scale.model.specs import spec_for
from m2scale.packs.nonautoregressive.fertility import whole_counts
from m2scale.search.beam import Search
from tests.support.decoders import SIZES, network_of, parts
from tests.support.stored import FORMAT_2, format_2_lines


@pytest.mark.parametrize(("block", "beam"), [(2, 1), (2, 4), (3, 2)])
@torch.no_grad()
def test_blocks_are_searched_as_they_are_teacher_forced(block, beam):
    decoder, memory, embeddings = parts(network_of("blocks", {"block": block}))
    embeddings.projection[END] = 0  # so that it goes on for several blocks
    found = decoder.generate(memory, np.array([7, 2, 8]), Search(beam, length_penalty=0), embeddings)
    assert len(found[0][0].tokens) > 4
    for row, n_best in enumerate(found):
        assert len({tuple(each.tokens) for each in n_best}) == beam
        for tokens, score in n_best:
            batch = DecoderBatch(Sentences.of([tokens]), memory.select(np.array([row])), embeddings, np.ones(1))
            logits = embeddings.logits(decoder.loss(batch).states.states)
            logits[0, END] = -torch.inf
            chosen = logits.log_softmax(1)[range(len(tokens) + 1), [*tokens, END]]
            assert score == pytest.approx(float(chosen.sum()), abs=1e-3)
            assert beam > 1 or logits.argmax(1)[: len(tokens)].tolist() == tokens


def test_one_uncertain_fertility_changes_no_certain_one():
    expected = np.array([1.45, 1.1, 0.9, 1.1, 0.0])
    assert whole_counts(expected, Layout.of(np.array([5])), np.array([9])).tolist() == [2, 1, 1, 1, 0]


@given(st.lists(st.floats(0, 20), min_size=1, max_size=9), st.integers(1, 30))
def test_fertilities_are_rounded_to_their_sum_within_the_limit(expected, limit):
    counts = whole_counts(np.array(expected), Layout.of(np.array([len(expected)])), np.array([limit]))
    assert abs(counts.sum() - np.clip(sum(expected), 1, limit)) < 0.501
    assert sum(expected) > limit or np.abs(counts - expected).max() <= 1


@torch.no_grad()
def test_mask_predict_ranks_its_lengths_by_their_mean_log_probability():
    decoder, memory, embeddings = parts(network_of("masked"))
    means, found = (decoder.generate(memory, np.full(3, 12), Search(5, penalty), embeddings) for penalty in (1, 0.6))
    assert [[each.tokens for each in n_best] for n_best in found] == [[each.tokens for each in n] for n in means]


def test_a_deeper_decoder_repeats_the_first_layers_and_ends_with_the_last():
    network = network_of("ctc", pack={"decoder_layers": 4})
    key, pack = next(each for each in network.modules.items() if each[0].pack)
    assert sum(p.numel() for p in pack.parameters()) == spec_for(key, network.model_config, SIZES).parameters
    ordinary = network.modules[key.base].state_dict()
    weights, name = pack.initial_weights(ordinary), "feed_forward.expand.weight"
    for ours, theirs in enumerate([0, 0, 0, 1]):
        assert weights[f"stack.layers.{ours}.{name}"].equal(ordinary[f"layers.{theirs}.{name}"])


def test_another_kinds_setting_is_refused():
    with pytest.raises(ValueError, match="'block' is for a pack of kind blocks"):
        Pack(name="x", kind="ctc", block=4)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [("ctc", {"beam": 4}, "has no beam"), ("masked", {"beam": 2, "no_repeat": 3}, "cannot avoid repeats")],
)
def test_a_search_that_a_decoder_cannot_do_is_refused(kind, options, cause):
    with pytest.raises(UserError, match=cause):
        search_for(Pack(name="x", kind=kind), **options)


@pytest.mark.needs_kind("simultaneous")
def test_it_cannot_wait():
    with pytest.raises(UserError, match="cannot wait"):
        Translator.load(FORMAT_2 / "packs").translate([], "en", "qab", decoder="ctc", wait=3)


def test_every_command_takes_a_decoder(cli, tmp_path):
    """The stored translations of the two decoders differ, so a command that ignored --decoder would fail."""
    model, lines, stored = (
        FORMAT_2 / "packs",
        format_2_lines("qaa"),
        json.loads((FORMAT_2 / "translations.json").read_text()),
    )
    wanted, *ordinary = (
        [text for text, _ in stored[name][search]]
        for name, search in (("ctc", "greedy"), ("default", "greedy"), ("default", "default"))
    )
    assert wanted not in ordinary
    source = FORMAT_2 / "text/valid.qaa"
    assert cli("translate", model, "--from=qaa", "--to=qab", "--decoder=ctc", "-i", source)[1].splitlines() == wanted
    files = f"qaa={source}", f"qab={FORMAT_2}/text/valid.qab"
    options = "--directions=qaa:qab", "--decoder=ctc", "--json", "--out", tmp_path / "scores"
    assert json.loads(cli("evaluate", model, *files, *options)[1])["beam"] == 1
    assert (tmp_path / "scores/qaa.qab.txt").read_text().splitlines() == wanted

    settings = SyntheticData(generation=Generation(decoder="ctc"))
    generation = recipe_for(ModelFolder(str(model)), [Direction("qab", "qaa")], False, settings).generation
    rows = generate_rows(Translator.load(model).router.model, lines, lines, "qaa", ["qab"], generation)["qab"]
    assert [each.text for each in rows] == wanted
    sampling = f"qaa={source}", "--decoder=ctc", "--method=nucleus", "--out", tmp_path / "out"
    assert "cannot sample" in cli("backtranslate", model, *sampling)[2]
