"""When beam search ends, on made-up models whose next token depends on the whole prefix."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from m2scale.data.vocabulary import END, SPECIAL_TOKENS
from m2scale.search.beam import Search, beam_search
from m2scale.search.device_beam import device_beam_search
from m2scale.search.stepper import IMPOSSIBLE
from m2scale.search.torch_search import TorchRanking

CLASSES = 24


class Stepper:
    def __init__(self, logits_after):
        self.logits_after, self.prefixes = logits_after, None

    def step(self, sentences, parents, tokens):
        if self.prefixes is None:
            self.prefixes = [(int(sentence),) for sentence in sentences]
        else:
            self.prefixes = [(*self.prefixes[p], t) for p, t in zip(parents.tolist(), tokens.tolist(), strict=True)]
        return torch.stack(list(map(self.logits_after, self.prefixes)))


def random_model(seed, words):
    def logits_after(prefix):
        logits, allowed = torch.full([CLASSES], IMPOSSIBLE), [END, *range(SPECIAL_TOKENS, SPECIAL_TOKENS + words)]
        logits[allowed] = torch.from_numpy(np.random.default_rng([seed, *prefix]).normal(0, 3, words + 1)).float()
        return logits

    return logits_after


def on_host(model, limits, search):
    return beam_search(Stepper(model).step, TorchRanking(), np.array(limits), search)


def on_device(model, limits, search):
    return device_beam_search(Stepper(model), np.array(limits), search, torch.device("cpu"))


def best_without_stopping(model, sentence, limit, search):
    """The best score of the same beam, kept going up to the limit."""
    live, best = [(0.0, (sentence,))], -np.inf
    for length in range(1, limit + 2):
        options = [
            (total + log_prob, (*prefix, token))
            for total, prefix in live
            for token, log_prob in enumerate(model(prefix).log_softmax(0).tolist())
            if (length > 1 if token == END else length <= limit)
        ]
        options.sort(reverse=True)
        best = max(
            [best, *(x / length**search.length_penalty for x, path in options[: search.beam] if path[-1] == END)]
        )
        live = [option for option in options if option[1][-1] != END][: search.beam]
    return best


searches = pytest.mark.parametrize("find", [on_host, on_device])
seeds, penalties = st.integers(0, 10**6), st.sampled_from([-0.5, 0.0, 0.6, 1.0, 2.0])


@searches
@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(2, 4), penalties)
def test_going_on_would_have_found_nothing_better(find, seed, limits, beam, penalty):
    model, search = random_model(seed, 5), Search(beam, penalty)
    for sentence, (best, *_) in enumerate(find(model, limits, search)):
        assert best.score == pytest.approx(best_without_stopping(model, sentence, limits[sentence], search), abs=1e-4)


@searches
@settings(max_examples=100)
@given(seeds, st.integers(2, 4), penalties)
def test_a_beam_that_prunes_nothing_never_scores_below_greedy_search(find, seed, beam, penalty):
    """With one word, a step has two candidates, and so only stopping early could lose the greedy path."""
    model = random_model(seed, 1)
    ((greedy,),), ((best, *_),) = (find(model, [12], Search(size, penalty)) for size in (1, beam))
    assert best.score >= greedy.score - 1e-5


@searches
@pytest.mark.parametrize(("beam", "words"), list(product([2, 4], [6, 9])))
def test_poor_endings_do_not_cut_a_sure_sentence_short(find, beam, words):
    sentence = list(range(SPECIAL_TOKENS, SPECIAL_TOKENS + words))

    def model(prefix):
        logits, written = torch.full([CLASSES], -12.0), list(prefix[1:])
        logits[END] = -4
        logits[[*sentence, END][len(written)] if written == sentence[: len(written)] else END] = 0
        return logits

    assert find(model, [20], Search(beam))[0][0].tokens == sentence


@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(1, 4), penalties)
def test_host_and_device_give_the_same_n_best_lists(seed, limits, beam, penalty):
    host, device = (find(random_model(seed, 5), limits, Search(beam, penalty)) for find in (on_host, on_device))
    assert [[each.tokens for each in found] for found in host] == [[each.tokens for each in found] for found in device]
