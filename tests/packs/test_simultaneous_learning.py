"""A decoder learns when to wait for another word of English or qaa, as it writes qab."""

import numpy as np
import pytest

from m2scale import Translator
from m2scale.packs.simultaneous.policy import average_lagging
from tests.support.decoders import TEXTS, scores
from tests.support.packs import extend, simultaneous_states


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    return extend(fluent_model, tmp_path_factory.mktemp("simultaneous"), "simultaneous", 150)


def test_the_delay_token_waits_for_the_words_that_matter(extended):
    """qab starts with its verb, so a fixed lag is too short for some sentences and needless for others."""

    def lag(wait):
        states = simultaneous_states(Translator.load(extended), TEXTS["en"], "en", "qab", wait)
        return np.mean([average_lagging(each.delays, each.read, each.read) for each in states])

    supervised, zero_shot = scores(extended, wait="adaptive")
    assert supervised > max(90, scores(extended, wait=3)[0] + 5)
    assert zero_shot > 70
    assert lag("adaptive") < 0.75 * lag(99)


@pytest.mark.parametrize("wait", [2, "adaptive"])
def test_no_unread_word_leaks_into_a_pack_that_waits(extended, wait):
    lines = [line for line in TEXTS["en"] if len(line.split()) > 5]
    changed = [" ".join([*line.split()[:4], "five brave queen"]) for line in lines]
    states = simultaneous_states(Translator.load(extended), lines + changed, "en", "qab", wait)
    early = [[word for word, delay in zip(s.words, s.delays, strict=True) if delay <= 4] for s in states]
    assert early[: len(lines)] == early[len(lines) :]
    assert sum(map(len, early)) > len(early)
