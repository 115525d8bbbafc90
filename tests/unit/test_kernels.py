"""Each fast path against plain PyTorch, in its output and its gradients."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from m2scale.cpu_info import cpu_flags
from m2scale.kernels import compiler, native, portable
from m2scale.kernels.layout import Layout, filled
from m2scale.kernels.vocabulary import lookup, projected_loss
from m2scale.model.rotary import rotations_between
from tests.support import reference

needs_compiler = pytest.mark.skipif(compiler.library() is None, reason="no C++ compiler")
each_backend = pytest.mark.parametrize("kernels", [portable, pytest.param(native, marks=needs_compiler)])
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same_function(fast, plain, inputs, dtype=torch.float32):
    """The reference always runs in fp32, on the same rounded inputs."""
    ours = [x.to(dtype).clone().requires_grad_() for x in inputs]
    theirs = [x.detach().float().requires_grad_() for x in ours]
    got, expected = fast(*ours), plain(*theirs)
    direction = torch.randn(expected.shape).to(dtype)
    got.backward(direction.to(got.dtype))
    expected.backward(direction.float())
    tolerance = 2e-5 if dtype == torch.float32 else 3e-2
    for a, b in [(got, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True))]:
        torch.testing.assert_close(a.float(), b, rtol=0, atol=tolerance * max(1, b.abs().max().item()))


def with_seed(function):
    def seeded(*arguments):
        torch.manual_seed(7)
        return function(*arguments)

    return seeded


def test_a_machine_with_a_compiler_gets_the_compiled_kernels():
    for library in (compiler.library, compiler.inference_library):
        assert (library() is not None) == (shutil.which("c++") is not None)


@pytest.mark.parametrize("command", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler_is_no_error(monkeypatch, tmp_path, command):
    monkeypatch.setenv("CXX", command)
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path))
    assert compiler.library.__wrapped__() is None


@each_backend
def test_dropout_keeps_the_right_share_independently(kernels):
    first, second = (kernels.dropout(torch.ones(2048, 128), 0.1) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    dropped, again = first == 0, second == 0
    assert dropped.float().mean() == pytest.approx(0.1, abs=0.003)
    for a, b in [(dropped, again), (dropped[1:], dropped[:-1]), (dropped[:, 1:], dropped[:, :-1])]:
        assert (a & b).float().mean() == pytest.approx(0.01, abs=0.001)


@each_backend
@each_dtype
@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_relu_dropout_and_add_norm(kernels, dtype, rate):
    mask = with_seed(kernels.dropout)(torch.ones(70, 48), rate)
    fast = with_seed(lambda x: kernels.relu_dropout(x, rate))
    assert_same_function(fast, lambda x: x.relu() * mask, [torch.randn(70, 48)], dtype)
    assert_same_function(
        with_seed(lambda *inputs: kernels.add_norm(*inputs, rate)),
        lambda x, residual, weight, bias: F.layer_norm(residual + x * mask, (48,), weight, bias),
        [torch.randn(70, 48), torch.randn(70, 48), torch.randn(48), torch.randn(48)],
        dtype,
    )


@each_backend
@each_dtype
@pytest.mark.parametrize(("qk_norm", "rotary"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize(("head_width", "period"), [(16, 1), (48, 4), (32, 12)])
def test_norm_rotate(kernels, dtype, qk_norm, rotary, head_width, period):
    columns, x = 4 * head_width, torch.randn(12, 6 * head_width + 16)
    x[1, :columns] *= 100 if qk_norm else 1
    rotations = rotations_between(0, period, head_width, x.device) if rotary else None

    def plain(x):
        by_position = x[:, :columns].view(-1, period, 4, head_width).transpose(0, 1)
        changed = reference.normalised_and_rotated(by_position, qk_norm, rotary).transpose(0, 1)
        return torch.cat([changed.reshape(12, columns), x[:, columns:-16]], 1)

    assert_same_function(
        lambda x: kernels.norm_rotate(x[:, :-16], columns, head_width, 1.3 * qk_norm, rotations), plain, [x], dtype
    )


@each_backend
def test_norm_rotate_keeps_a_head_of_zeros_finite(kernels):
    x = torch.zeros(2, 48, requires_grad=True)
    out = kernels.norm_rotate(x, 32, 16, 1.3, rotations_between(0, 2, 16, x.device))
    out.sum().backward()
    assert not out.any()
    assert x.grad.isfinite().all()


def plain_attention(q, k, v, queries, keys, heads, causal):
    parts = []
    for q_start, q_count, k_start, k_count in zip(
        queries.starts, queries.lengths, keys.starts, keys.lengths, strict=True
    ):
        own = q[q_start : q_start + q_count], k[k_start : k_start + k_count], v[k_start : k_start + k_count]
        a, b, c = (x.view(len(x), heads, -1).transpose(0, 1) for x in own)
        scores = a @ b.transpose(1, 2) / a.shape[2] ** 0.5
        if causal:
            scores = scores + torch.full(scores.shape[1:], -torch.inf).triu(1)
        parts.append((scores.softmax(2) @ c).transpose(0, 1).flatten(1))
    return F.pad(torch.cat(parts), (0, 0, 0, len(q) - queries.tokens))


@each_backend
@each_dtype
@given(
    sizes=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=4),
    heads=st.sampled_from([1, 2, 4]),
    causal=st.booleans(),
)
def test_attention(kernels, dtype, sizes, heads, causal):
    queries, keys = (Layout.of(lengths) for lengths in np.array(sizes).T)
    shape = queries, queries if causal else keys, heads, causal
    assert_same_function(
        lambda q, kv: kernels.attend(q, *kv.chunk(2, 1), *shape, 0.0),
        lambda q, kv: plain_attention(q, *kv.chunk(2, 1), *shape),
        [torch.randn(filled(queries.tokens), 64), torch.randn(filled(shape[1].tokens), 128)],
        dtype,
    )


@needs_compiler
@pytest.mark.skipif("avx2" not in cpu_flags(), reason="no AVX2")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"], ids=["4 lanes", "8 lanes"])
def test_the_kernels_of_older_cpus(monkeypatch, cpu):
    monkeypatch.setattr(compiler, "_FLAGS", [*compiler._FLAGS, f"-march={cpu}"])
    monkeypatch.setattr(compiler, "library", cache(compiler.library.__wrapped__))
    assert compiler.library() is not None
    layout = Layout.of(np.array([3, 37]))
    for dtype in (torch.float32, torch.bfloat16):
        test_relu_dropout_and_add_norm(native, dtype, 0.25)
        test_projected_loss(dtype, 32)
        test_norm_rotate(native, dtype, True, True, 32, 4)
        assert_same_function(
            lambda q, k, v: native.attend(q, k, v, layout, layout, 2, True, 0.0),
            lambda q, k, v: plain_attention(q, k, v, layout, layout, 2, True),
            list(torch.randn(3, filled(layout.tokens), 64)),
            dtype,
        )


@needs_compiler
def test_attention_dropout_uses_one_mask_in_both_passes():
    layout = Layout.of(np.array([32]))
    fast = with_seed(lambda q, k, v: native.attend(q, k, v, layout, layout, 1, False, 0.25))
    mask = fast(torch.zeros(32, 32), torch.zeros(32, 32), torch.eye(32)) * 32
    assert (mask == 0).float().mean() == pytest.approx(0.25, abs=0.05)
    inputs = [torch.randn(32, 32) for _ in range(3)]
    assert_same_function(fast, lambda q, k, v: ((q @ k.T / 32**0.5).softmax(1) * mask) @ v, inputs)


@each_backend
@pytest.mark.parametrize("steps", [1, 16, 21])
def test_attention_over_history(kernels, steps):
    q, history, ancestry = torch.randn(32, 64), torch.randn(100, 128), torch.randint(100, (5, steps))
    layouts = Layout.of(np.full(5, 1)), Layout.of(np.full(5, steps))
    expected = plain_attention(q, *history[ancestry.ravel()].chunk(2, 1), *layouts, 2, False)
    torch.testing.assert_close(kernels.attend_cached(q, history, ancestry, 2), expected)


@each_dtype
@pytest.mark.parametrize("width", [32, 24], ids=["compiled", "portable"])
def test_projected_loss(dtype, width):
    labels, weights = torch.randint(301, (600,)), torch.rand(600) / 10
    assert_same_function(
        lambda states, table: projected_loss(states, table, labels, weights, 0.1)[0],
        lambda states, table: (
            F.cross_entropy(states @ table.T, labels, label_smoothing=0.1, reduction="none") @ weights
        ),
        [torch.randn(600, width), torch.randn(301, width) / 4],
        dtype,
    )


def test_lookup_sums_a_frequent_tokens_gradient_in_fp32():
    tokens = torch.randint(3, (5000,))
    assert_same_function(lambda table: lookup(table, tokens), lambda table: table[tokens], [torch.randn(9, 16)])
    table = torch.zeros(1, 16, dtype=torch.bfloat16, requires_grad=True)
    lookup(table, torch.zeros(4096, dtype=torch.int64)).sum().backward()
    assert table.grad.unique().tolist() == [4096]


@each_backend
@given(classes=st.integers(9, 300), k=st.integers(1, 9))
def test_top_log_probs(kernels, classes, k):
    logits = (torch.randn(7, classes + 3) * 5)[:, :classes]
    torch.testing.assert_close(kernels.top_log_probs(logits, k), tuple(logits.log_softmax(1).topk(k)))
