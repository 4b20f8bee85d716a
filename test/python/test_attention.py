"""A large attention runs a head or a block at a time, and skips what its mask hides, with the same bits."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import rp_mlir as rp
from tools import assert_same, normal, run, tool

B, H, T, D = 2, 8, 512, 8
Q, K, V = (normal(B, H, T, D, seed=seed) for seed in range(3))
PADDING = normal(B, 1, 1, T) > -1


def attention(change):
    def function(q, k, v):
        return jnp.einsum("bhqk,bhkd->bhqd", change(jnp.einsum("bhqd,bhkd->bhqk", q, k)), v)

    return function


def with_bias(scores):
    slopes = jnp.arange(H, dtype=np.float32)[:, None, None] * jnp.arange(T, dtype=np.float32) / 999
    return jax.nn.softmax(jnp.where(PADDING & jnp.tri(T, dtype=bool), scores + slopes, -1e9))


def with_weights(q, k, v):
    weights = jax.nn.softmax(q @ k.mT)
    return weights @ v + weights[..., :D]


# Each says whether the heads are apart.
CASES = {
    "plain": (attention(jax.nn.softmax), True),
    "masks and a bias": (attention(with_bias), True),
    "jax": (lambda *xs: jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in xs), is_causal=True), True),
    "merged": (attention(lambda s: jax.nn.softmax(s.reshape(B * H, T, T)).mT.reshape(s.shape)), True),
    "over the heads": (attention(lambda s: jax.nn.softmax(s, 1)), False),
    "one scale": (attention(lambda s: s / abs(s).max()), True),
    "shuffled heads": (attention(lambda s: s[:, ::-1]), False),
    "weights that are used again": (with_weights, False),
}


def holds_all_scores(text):
    text = tool("rp-translate", "--import-stablehlo", text=text).stdout
    return f"{H}x{T}x{T}" in tool("rp-opt", "--rp-inline", "--rp-simplify", text=text).stdout.replace("x1x", "x")


@pytest.mark.parametrize("name", CASES)
def test_heads_that_are_apart_go_one_by_one(name):
    function, is_apart = CASES[name]
    text = jax.jit(function).lower(Q, K, V).as_text()
    assert holds_all_scores(text) != is_apart
    assert_same(*(run(text, [Q, K, V], flags)[0] for flags in ([], ["--optimize=false"])))


@pytest.mark.parametrize("format", ["bf16", "bf16+stochastic", "int8+scale=row", "f8E4M3FN+scale=tensor", "mxfp4"])
def test_roundings_keep_their_bits(format):
    def function(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    inputs = list(map(torch.from_numpy, (Q, K, V)))
    assert_same(*(rp.jit(function, round=format, optimize=each)(*inputs).numpy() for each in (True, False)))


LONG = 1536
sdpa = torch.nn.functional.scaled_dot_product_attention


def inputs_of(queries=LONG, keys=LONG, heads=2, shared=2):
    shapes = [(1, heads, queries, D), (1, shared, keys, D), (1, shared, keys, D)]
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def masked(keep, fill=-1e9, change=lambda scores: scores):
    def function(q, k, v):
        scores = change(q @ k.mT / 3)
        rows, columns = jnp.arange(q.shape[2])[:, None], jnp.arange(k.shape[2])
        return jax.nn.softmax(jnp.where(keep(rows, columns), scores, fill)) @ v

    return function


def added(q, k, v):
    return jax.nn.softmax(q @ k.mT + jnp.where(jnp.tri(LONG, dtype=bool), 0, -jnp.inf)) @ v


def grouped(*inputs):
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in inputs), is_causal=True)


def gradients(function):
    return jax.grad(lambda *inputs: (function(*inputs) ** 2).sum(), (0, 1, 2))


CAUSAL = masked(lambda i, j: j <= i)
WINDOW = masked(lambda i, j: (j <= i) & (j > i - 100))
BY_HEAD = np.array([700, 20])[:, None, None]
# Each has its inputs, and the number of its loops that skip.
LONG_CASES = {
    "no mask": (attention(jax.nn.softmax), inputs_of(), 0),
    "causal": (CAUSAL, inputs_of(), 1),
    "an added mask": (added, inputs_of(), 1),
    "a last block that overlaps": (CAUSAL, inputs_of(1501, 1603), 1),
    "a window": (WINDOW, inputs_of(), 1),
    "a window over several groups of a sum": (
        masked(lambda i, j: abs(j - 17 * i) < 700),
        inputs_of(1024, 18000, 1, 1),
        1,
    ),
    "a soft cap": (masked(lambda i, j: j <= i, change=lambda s: 2 * jnp.tanh(s / 2)), inputs_of(), 1),
    "a length for each head": (masked(lambda i, j: j < BY_HEAD), inputs_of(), 1),
    "rows that show nothing": (masked(lambda i, j: (j <= i) & (j > 300)), inputs_of(), 1),
    "a mask that hides too little": (masked(lambda i, j: j <= i, fill=-20.0), inputs_of(), 1),
    "grouped heads": (grouped, inputs_of(heads=4), 1),
    "causal gradients": (gradients(CAUSAL), inputs_of(), 3),
    "a window's gradients": (gradients(WINDOW), inputs_of(), 3),
    "grouped gradients": (gradients(grouped), inputs_of(heads=4), 2),
}


def simplified(text):
    text = tool("rp-translate", "--import-stablehlo", text=text).stdout
    text = text.replace("attributes {", "attributes {rp.takes_sizes, ", 1)
    return tool("rp-opt", "--rp-inline", "--rp-plan-contractions", "--rp-simplify", text=text).stdout


def largest_tensor(text):
    return max(math.prod(map(int, shape.split("x")[:-1])) for shape in re.findall(r"tensor<((?:\d+x)+)", text))


def assert_same_as_unoptimized(function, inputs, **options):
    results = [jax.tree.leaves(rp.jit(function, optimize=each, **options)(*inputs)) for each in (True, False)]
    for pair in zip(*results, strict=True):
        assert_same(*(np.asarray(x.float() if isinstance(x, torch.Tensor) else x) for x in pair))


@pytest.mark.parametrize("name", LONG_CASES)
def test_long_attention_goes_by_blocks(name):
    function, inputs, skipping = LONG_CASES[name]
    text = simplified(jax.jit(function).lower(*inputs).as_text())
    assert largest_tensor(text) <= inputs[0].shape[2] * inputs[1].shape[2] / 2
    assert text.count("rp.set_size") == skipping
    assert_same_as_unoptimized(function, inputs)


SHORT = inputs_of(500, 520, heads=9, shared=9)
# Each says whether its blocks skip.
SHORT_CASES = {
    "causal": (CAUSAL, True),
    "a window": (WINDOW, True),
    "a constant mask": (masked(lambda i, j: np.tri(500, 520, dtype=bool)), True),
    "rows that show nothing": (masked(lambda i, j: (j <= i) & (j > 300)), True),
    "padding": (masked(lambda i, j: (i >= 0) & (j < 400)), False),
    "no mask": (attention(jax.nn.softmax), False),
    "gradients": (gradients(CAUSAL), False),
}


@pytest.mark.parametrize("name", SHORT_CASES)
def test_shorter_attention_goes_by_blocks_only_to_skip_what_differs_between_queries(name):
    function, skips = SHORT_CASES[name]
    text = simplified(jax.jit(function).lower(*SHORT).as_text())
    assert text.count("rp.set_size") == text.count("rp.while") / 2 == skips
    assert_same_as_unoptimized(function, SHORT)


@pytest.mark.parametrize("function", [added, gradients(added)])
@pytest.mark.parametrize(("which", "value"), [(1, np.inf), (1, 3e38), (2, np.nan), (2, np.inf)])
def test_a_hidden_value_that_is_not_finite_is_not_skipped(function, which, value):
    inputs = inputs_of()
    inputs[which][0, 1, -1] = value
    assert np.isnan(jax.tree.leaves(rp.jit(function)(*inputs))[0][0, 1, :256]).any()
    assert_same_as_unoptimized(function, inputs)


@pytest.mark.parametrize("size", [(LONG, LONG, 2), (384, 384, 16)])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.bfloat16, {}),
        (torch.float16, {"accumulate": "a100"}),
        (torch.float32, {"accumulate": "f8E4M3FN"}),
        (torch.float32, {"precision_model": "tpu"}),
        (torch.float32, {"recipe": {"attention": "f8E4M3FN+scale=row"}, "accumulate": "h100"}),
        (torch.float32, {"recipe": {"attention": "f8E4M3FN+scale=tensor"}}),
        (torch.float32, {"recipe": {"attention": "int8+scale=row"}}),
        (torch.float32, {"recipe": {"attention": "mxfp4"}}),
        (torch.float32, {"recipe": {"kv": "int4+scale=row"}}),
    ],
)
def test_blocks_keep_the_bits_of_any_arithmetic(dtype, options, size):
    inputs = [torch.from_numpy(x).to(dtype) for x in inputs_of(*size, shared=1)]
    assert_same_as_unoptimized(lambda *xs: sdpa(*xs, is_causal=True, enable_gqa=True), inputs, **options)


def test_a_range_of_lengths_goes_by_blocks_in_both_passes():
    def step(function, length):
        inputs = [torch.from_numpy(x).requires_grad_() for x in inputs_of(length, length)]
        result = function(*inputs)
        return [result.detach(), *torch.autograd.grad(result.square().sum(), inputs)]

    def causal(*inputs):
        return sdpa(*inputs, is_causal=True)

    ranged = rp.jit(causal)
    for length in (9, 20, 257, 700):
        for got, wanted in zip(step(ranged, length), step(rp.jit(causal, optimize=False), length), strict=True):
            assert_same(got.numpy(), wanted.numpy())
