"""The C++ encoder and search against those in PyTorch and NumPy, on random models with every setting of the layers."""

import copy
import signal
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from m2scale import UserError
from m2scale.config import schema
from m2scale.cpu_info import cpu_flags
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, MASK, PAD, START
from m2scale.kernels import compiler, prepacked
from m2scale.kernels.prepacked import PackedLinear
from m2scale.model import compiled_search
from m2scale.model.compiled import prepack
from m2scale.model.decoder import Generator
from m2scale.model.keys import all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module
from m2scale.search.beam import Search

pytestmark = pytest.mark.skipif(not prepacked.available(), reason="no C++ compiler")
needs_int8 = pytest.mark.skipif(not prepacked.has_int8(), reason="no AVX2")
each_precision = pytest.mark.parametrize("in_int8", [False, pytest.param(True, marks=needs_int8)])

TOKENS = {"a": 1100, "b": 1100}  # more than two chunks of logits, and no whole number of registers
VOCABULARY = SimpleNamespace(banned_ids=[PAD, START, MASK])
SHARED = {"groups": {"all": {"languages": ["a", "b"]}}, "tie_output": True}


def imported(before_target, **settings):
    tokens = {"before_source": [5], "after_source": [END], "before_target": before_target}
    about = {"source": "", "revision": "", "licence": None, "languages": dict.fromkeys(TOKENS, tokens)}
    plain = dict.fromkeys(["pre_norm", "scale_embedding", "embedding_norm", "output_bias"], False)
    return SHARED | {"bridge": {"kind": "none"}, "imported": about | plain | {"max_positions": 12} | settings}


SHAPES = {
    "rotary and qk_norm": {"rotary": True, "qk_norm": True, "bridge": {"layers": 2}},
    "rotary": {"rotary": True, "bridge": {"kind": "sel"}, "width": 48, "heads": 1},
    "qk_norm": {"qk_norm": True, "bridge": {"kind": "none"}, "width": 128},
    "fixed bridge and adapters": {"bridge": {"queries": "fixed"}, "adapters": {"a": 5, "b": 7}},
    "language tokens": SHARED,
    "representor": SHARED | {"representor": True},
    "m2m-100": imported([END, 6], pre_norm=True, activation="relu", positions="fairseq", scale_embedding=True),
    "mbart": imported([END, 6, 7], pre_norm=True, activation="gelu", positions="learned", embedding_norm=True),
    "marian": imported([7], activation="swish", positions="sinusoidal", output_bias=True),
}


@cache
def plain_network(shape):
    sizes = {"preset": "tiny", "width": 32, "heads": 2, "feed_forward": 80}
    model_config = schema.Model.model_validate(sizes | SHAPES[shape])
    modules = {key: build_module(key, model_config, TOKENS) for key in all_modules(TOKENS, model_config)}
    draws = torch.Generator().manual_seed(0)
    for module in modules.values():
        for parameter in module.eval().requires_grad_(False).parameters():  # or biases and adapters would be zero
            parameter += 0.1 * torch.randn(parameter.shape, generator=draws)
    return Network(model_config, modules)


def load(shape, in_int8=None):
    """A network and its generator: in PyTorch, or prepacked in one precision."""
    network = copy.deepcopy(plain_network(shape))
    embeddings = network.target_embeddings("b")
    bias = torch.zeros(TOKENS["b"]) if embeddings.bias is None else embeddings.bias.clone()
    bias[END] += 0.5 if shape == "marian" else 3  # so that hypotheses end at many lengths
    embeddings = replace(embeddings, bias=bias, inputs=partial(network.module("embedding", "b").decoder_inputs, "b"))
    if in_int8 is None:
        return network, Generator(network.module("decoder", "b"), embeddings.for_search(VOCABULARY))
    for module in network.modules.values():
        prepack(module, in_int8)
    embeddings = embeddings.for_search(VOCABULARY, partial(PackedLinear, in_int8=in_int8))
    assert compiled_search.can_search(network.module("decoder", "b").layers, embeddings)
    return network, Generator(network.module("decoder", "b"), embeddings)


loaded = cache(load)


def sentences(seed, count):
    """Sources, and the most tokens for each one's translation."""
    random = np.random.default_rng(seed)
    return [random.integers(8, 1100, random.integers(1, 11)) for _ in range(count)], random.integers(0, 14, count)


def encode(model, rows):
    return model[0].encode(["a"], [Sentences.of(rows)])[0]


def search_with(model, rows, limits, search):
    return model[1].generate(encode(model, rows), limits, search)


def assert_same(found, expected):
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    assert [each.score for each in found] == pytest.approx([each.score for each in expected], rel=1e-5, abs=1e-4)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@given(rows=st.integers(0, 110), inputs=st.integers(1, 70), outputs=st.integers(1, 150))
def test_a_packed_layer_equals_the_plain_one_and_each_row_stands_alone(rows, inputs, outputs):
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    x, weight, bias = draw(rows, inputs), draw(outputs, inputs) / 7, draw(outputs)
    layer = PackedLinear(weight, bias)
    torch.testing.assert_close(layer(x), F.linear(x, weight, bias))
    assert torch.equal(layer(x)[-1:], layer(x[-1:]))


@needs_int8
@given(rows=st.integers(1, 110), inputs=st.sampled_from([16, 48, 64, 80]), outputs=st.integers(1, 150))
def test_int8_is_close_and_each_row_stands_alone(rows, inputs, outputs):
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    x, weight, bias = draw(rows, inputs), draw(outputs, inputs) / inputs**0.5, draw(outputs)
    x[0] *= 1000  # which must not coarsen the other rows
    layer = PackedLinear(weight, bias, in_int8=True)
    # Rounding gives these outputs an error with a standard deviation of about 0.013.
    torch.testing.assert_close(layer(x)[1:], F.linear(x, weight, bias)[1:], rtol=0, atol=0.1)
    assert torch.equal(layer(x)[-1:], layer(x[-1:]))


@needs_int8
def test_int8_does_not_saturate_where_all_weights_and_inputs_are_at_their_largest():
    signs = torch.randint(2, (64, 256), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    weight, x = torch.cat([torch.ones(1, 256), -torch.ones(1, 256), signs]), torch.ones(1, 256)
    x[0, 0] = 0  # so that the others become the byte 255
    torch.testing.assert_close(PackedLinear(weight, None, in_int8=True)(x), x @ weight.T, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_encodes_searches_and_samples_as_in_pytorch(shape):
    ours, plain, (rows, limits) = load(shape, False), loaded(shape), sentences(0, 40)
    memories = encode(ours, rows), encode(plain, rows)
    torch.testing.assert_close(*(each.real_states() for each in memories), rtol=0, atol=2e-5)
    found, expected = (search_with(model, rows, limits, Search(3)) for model in (ours, plain))
    assert len({len(each.tokens) for n_best in found for each in n_best}) > 5
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)
    seeds = np.arange(40, dtype=np.uint64) * np.uint64(2**58 + 1)
    for k, top_p in [(5, 1.0), (2000, 0.05)]:
        assert_same(*(model[1].sample(memories[1], limits, seeds, k, top_p) for model in (ours, plain)))


@given(
    shape=st.sampled_from(list(SHAPES)),
    seed=st.integers(0, 1000),
    search=st.builds(Search, st.integers(1, 6), st.sampled_from([0.6, 0, 1, 2, -0.5]), st.integers(0, 3)),
)
@example(shape="rotary", seed=0, search=Search(64))
@example(shape="rotary", seed=0, search=Search(2, no_repeat=10**30))
def test_any_search_gives_the_n_best_lists_of_the_search_in_numpy(shape, seed, search):
    found, expected = (search_with(loaded(shape, mode), *sentences(seed, 4), search) for mode in (False, None))
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


@each_precision
@pytest.mark.parametrize("shape", ["qk_norm", "fixed bridge and adapters", "representor", "mbart"])
def test_a_result_depends_on_neither_its_batch_nor_the_threads_bit_for_bit(monkeypatch, shape, in_int8):
    model, (rows, limits), search = loaded(shape, in_int8), sentences(1, 60), Search(4)
    with threads(1):
        alone = [search_with(model, [row], limit[None], search)[0] for row, limit in zip(rows, limits, strict=True)]
        assert search_with(model, rows[::-1], limits[::-1], search)[::-1] == alone
    monkeypatch.setattr(compiled_search, "_SECONDS_PER_CALL", 0.0)
    with threads(3):  # they take sentences of their own if there are enough, and otherwise share each layer
        assert search_with(model, rows, limits, search) == alone
        assert search_with(model, rows[:8], limits[:8], search) == alone[:8]


@each_precision
def test_weights_that_are_not_finite_give_no_hypothesis(in_int8):
    network, generator = load("rotary", in_int8)
    generator.decoder.layers[-1].feed_forward.norm.weight.fill_(torch.nan)
    assert search_with((network, generator), *sentences(0, 3), Search(2)) == [[], [], []]


def test_a_start_token_beyond_the_vocabulary_is_refused():
    network, generator = loaded("m2m-100", False)
    damaged = replace(generator, embeddings=replace(generator.embeddings, before_start=(1100,)))
    with pytest.raises(UserError, match="token 1100"):
        search_with((network, damaged), *sentences(0, 1), Search(1))


def test_an_interrupt_ends_a_long_search():
    model, (rows, _) = loaded("qk_norm", False), sentences(0, 4000)
    memory, before = encode(model, rows), signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    with threads(1), pytest.raises(KeyboardInterrupt):  # the penalty keeps it going for hours
        model[1].generate(memory, np.full(4000, 2000), Search(4, length_penalty=10))
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.skipif("avx2" not in cpu_flags(), reason="no AVX2")
@pytest.mark.parametrize(("cpu", "has_int8"), [("x86-64-v2", False), ("x86-64-v3", True)])
def test_the_kernels_of_older_cpus(monkeypatch, cpu, has_int8):
    monkeypatch.setattr(compiler, "_FLAGS", [*compiler._FLAGS, f"-march={cpu}"])
    monkeypatch.setattr(compiler, "inference_library", cache(compiler.inference_library.__wrapped__))
    assert (prepacked.available(), prepacked.has_int8()) == (True, has_int8)
    test_each_shape_encodes_searches_and_samples_as_in_pytorch("rotary and qk_norm")
    if has_int8:
        test_int8_does_not_saturate_where_all_weights_and_inputs_are_at_their_largest()


@pytest.mark.skipif("avx2" not in cpu_flags(), reason="not x86")
@pytest.mark.parametrize("cpu", ["alderlake", "skylake-avx512", "icelake-server"])
def test_the_kernels_of_newer_cpus_compile(monkeypatch, cpu):
    monkeypatch.setattr(compiler, "_FLAGS", [*compiler._FLAGS, f"-march={cpu}"])
    monkeypatch.setattr(compiler.ctypes, "CDLL", str)  # this CPU may be unable to load them
    assert compiler.inference_library.__wrapped__()
