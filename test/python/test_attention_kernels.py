"""Attention over tiles of keys, against a statement of it in NumPy."""

import functools

import flax.linen
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import rp_mlir as rp
from tiled_attention import tiled
from tools import assert_same, normal, relative_error, run, tool
from torch_models import error_of, language_model, same, tokens
from units import BF16, E4M3, F16, F32, H100, H100_FAST, unit_dot

T, N, D = 70, 300, 16
Q, K, V = normal(2, 4, T, D), normal(2, 4, N, D, seed=1), normal(2, 4, N, D, seed=2)
ROWS, COLUMNS = np.arange(T)[:, None] + N - T, np.arange(N)
CAUSAL = COLUMNS <= ROWS
FLASH = {"reverse": True, "exp2": True, "reciprocal": True}
sdpa = torch.nn.functional.scaled_dot_product_attention


def bias_of(keep):
    return np.where(keep, 0, -np.inf).astype(F32)


def plain(q, k, v):
    return jax.nn.softmax(q @ k.mT * 0.25) @ v


def causal(q, k, v):
    return jax.nn.softmax(jnp.where(CAUSAL, q @ k.mT * 0.25, -jnp.inf)) @ v


def through(dtype):
    return lambda x: x.astype(dtype).astype(F32)


def assert_agrees(got, wanted, limit=1e-6):
    """A last bit of an exponential can flip a rounding, so a few rows may be further apart."""
    errors = np.linalg.norm(np.asarray(got, F32) - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1).mean()
    assert np.quantile(errors, 0.95) < limit and errors.max() < 0.03


OPTIONS = {
    "tiled": {},
    "tiled+keys=64": {"keys": 64},
    "tiled+keys=7": {"keys": 7},
    "tiled+keys=100": {"keys": 100},
    "tiled+keys=1000": {"keys": 1000},
    "tiled+reverse": {"reverse": True},
    "tiled+exp2": {"exp2": True},
    "tiled+reciprocal": {"reciprocal": True},
    "tiled+weight_scale=64": {"weight_scale": 64},
    "tiled+exp2+weight_scale=64": {"exp2": True, "weight_scale": 64},
    "tiled+keys=32+split=4": {"keys": 32, "split": 4},
    "tiled+keys=50+split=3+reverse": {"keys": 50, "split": 3, "reverse": True},
    "tiled+split=16": {"split": 16},
    "flash2": FLASH,
    "Flash2 + keys=32": FLASH | {"keys": 32},
    "flash3": FLASH,
    "flash_decoding": FLASH | {"keys": 256, "split": 8},
    "flash_decoding+split=1": FLASH | {"keys": 256},
}


@pytest.mark.parametrize("kernel", OPTIONS)
def test_each_option_agrees_with_numpy(kernel):
    # Rounding the weights makes the order and the size of the tiles show.
    def function(q, k, v):
        weights = jax.nn.softmax(jnp.where(CAUSAL, q @ k.mT * 0.25, -jnp.inf))
        return weights.astype(E4M3).astype(F32) @ v

    got = rp.jit(function, attention=kernel, verify_each=True)(Q, K, V)
    assert_agrees(got, tiled(Q, K, V, 0.25, bias_of(CAUSAL), round=through(E4M3), **OPTIONS[kernel]))
    assert relative_error(got, causal(Q, K, V)) > 1e-3
    assert_same(np.asarray(got), np.asarray(rp.jit(function, attention=kernel, optimize=False)(Q, K, V)))


def test_exp2_and_the_reciprocal_change_last_bits():
    results = [rp.jit(plain, attention=f"tiled{option}")(Q, K, V) for option in ("", "+exp2", "+reciprocal")]
    assert all(0 < relative_error(each, results[0]) < 1e-6 for each in results[1:])


@pytest.mark.parametrize(
    ("kernel", "channels", "recipe", "options"),
    [
        ("flash2", 128, None, {"keys": 64}),
        ("flash3", 96, None, {"keys": 144}),
        ("flash3", 256, None, {"keys": 80}),
        ("flash_decoding", 128, None, {"keys": 128, "split": 8}),
        ("flash3", 64, {"kv": "f8E4M3FN"}, {"keys": 160, "weight_scale": 256}),
        ("flash3", 128, {"attention": "f8E4M3FN+amax=448"}, {"keys": 224, "weight_scale": 256}),
    ],
)
def test_a_presets_tiles_depend_on_the_head(kernel, channels, recipe, options):
    dtype = F32 if recipe else F16
    q, k, v = (through(E4M3)(normal(2, length, channels, seed=i) / 2) for i, length in enumerate((T, N, N)))
    got = rp.jit(plain, attention=kernel, recipe=recipe)(*(x.astype(dtype) for x in (q, k, v)))
    wanted = tiled(q, k, v, 0.25, round=through(E4M3 if recipe else F16), **FLASH, **options)
    assert_agrees(got, through(dtype)(wanted), 1e-6 if recipe else 1e-4)


@pytest.mark.parametrize(
    ("name", "dtype", "scale"), [("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, 128), ("f8E3M4", ml_dtypes.float8_e3m4, 8)]
)
@pytest.mark.parametrize("role", ["kv", "attention"])
def test_a_presets_weight_scale_fits_the_format(name, dtype, scale, role):
    q, k, v = map(through(dtype), (Q, K, V))
    got = rp.jit(plain, attention="flash3", recipe={role: name})(q, k, v)
    assert_agrees(got, tiled(q, k, v, 0.25, round=through(dtype), **FLASH, keys=160, weight_scale=scale), 1e-6)


def on_unit(unit, dtype, promotes=False):
    def dot(x, y, start=None):
        x, y = x.astype(dtype), y.astype(dtype)
        return start + unit_dot(x, y, unit) if promotes and start is not None else unit_dot(x, y, unit, start)

    return dot


def in_f16(x, y, start=None):
    sums = np.zeros((len(x), y.shape[1]), F32) if start is None else start
    for left, right in zip(x.T.astype(np.float64), y, strict=True):
        sums = (sums + np.outer(left, right)).astype(F16).astype(F32)
    return sums


SUMS = {
    "h100+fast": ("f8E4M3FN", E4M3, {"dot": on_unit(H100_FAST, E4M3)}),
    "h100": ("f8E4M3FN", E4M3, {"dot": on_unit(H100_FAST, E4M3, promotes=True)}),
    "h100+promote=384": ("f8E4M3FN", E4M3, {"dot": on_unit(H100_FAST, E4M3), "promote": 3}),
    "b200": ("bf16", BF16, {"dot": on_unit(H100, BF16)}),
    "f16": ("f16", F16, {"dot": in_f16}),
}


@pytest.mark.parametrize("queries", [1, 3, 45])
@pytest.mark.parametrize("accumulate", SUMS)
def test_the_accumulator_carries_the_output_from_tile_to_tile(accumulate, queries):
    format, dtype, options = SUMS[accumulate]
    q, k, v = (through(dtype)(x) for x in (normal(queries, 40), normal(1000, 40, seed=1), normal(1000, 40, seed=2) + 2))
    function, unoptimized = (
        rp.jit(plain, attention="tiled", recipe={"attention": format}, accumulate=accumulate, optimize=each)
        for each in (True, False)
    )
    # With equal scores, no exponential has a last bit to differ in.
    assert_same(np.asarray(function(0 * q, k, v)), tiled(0 * q, k, v, 0.25, round=through(dtype), **options))
    assert_same(np.asarray(function(q, k, v)), np.asarray(unoptimized(q, k, v)))
    assert relative_error(function(q, k, v), tiled(q, k, v, 0.25, round=through(dtype), **options)) < 1e-4


@pytest.mark.parametrize("scale", ["tensor", "row"])
def test_scales_that_span_the_keys_stay_outside_the_running_sums(scale):
    q, k, v = np.zeros((9, 32), F32), normal(1000, 32), normal(1000, 32, seed=1) + 2
    recipe = {"attention": f"f8E4M3FN+scale={scale}"}
    got = rp.jit(plain, attention="tiled", recipe=recipe, accumulate="h100+fast")(q, k, v)
    scales = abs(v).max(None if scale == "tensor" else 0) / F32(448)
    codes = through(E4M3)(v / scales)
    wanted = tiled(q, 0 * k, codes, 0.25, weight_scale=448, dot=on_unit(H100_FAST, E4M3)) * scales
    assert relative_error(got, wanted) < 1e-6 < 1e-4 < relative_error(got, codes.mean(0) * scales + 0 * q)


@pytest.mark.parametrize(
    ("recipe", "accumulate", "limit"),
    [
        ({"kv": "int4+zero_point+scale=row"}, None, 1e-5),
        ({"kv": "f8E4M3FN+scale=row"}, "h100", 1e-3),
        ({"kv": "int2+zero_point+scale=1x32"}, None, 1e-5),
        ({"kv": "q4_1"}, None, 1e-5),
        ({"attention": "int8+scale=row"}, None, 0.03),
        ({"attention": "int8+scale=tensor"}, "a100", 0.1),
        ({"attention": "mxfp8_e4m3"}, "b200", 0.08),
        ({"attention": "nvfp4"}, "b200", 0.25),
        ({"attention": "bf16+stochastic"}, None, 0.02),
        ({"all": "bf16"}, None, 0.02),
        ({"all": "f16"}, "f16+split=2", 0.02),
    ],
)
def test_any_recipe_rounds_the_operands(recipe, accumulate, limit):
    inputs = normal(2, T, 32), normal(2, N, 32, seed=1), normal(2, N, 32, seed=2)
    jit = functools.partial(rp.jit, causal, recipe=recipe, accumulate=accumulate, verify_each=True)
    got = jit(attention="tiled")(*inputs)
    assert relative_error(got, jit()(*inputs)) < limit and relative_error(got, causal(*inputs)) > 1e-4
    assert_same(np.asarray(got), np.asarray(jit(attention="tiled", optimize=False)(*inputs)))


def test_the_steps_between_the_dots_are_no_sites():
    got = rp.jit(plain, attention="tiled", round="bf16")(Q, K, V)
    rounded = through(BF16)
    assert_agrees(got, rounded(tiled(*map(rounded, (Q, K, V)), 0.25, round=rounded)))


def torch_eager(q, k, v):
    scores = torch.tanh(q @ k.mT / 4 / 3) * 3 + torch.from_numpy(np.where(CAUSAL, 0, -3e38).astype(F32))
    return scores.softmax(-1) @ v


def torch_merged(q, k, v):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).view(2, 4, T, N) * 0.25
    weights = scores.masked_fill(torch.from_numpy(~CAUSAL), -1e4).flatten(0, 1).softmax(-1)
    return torch.bmm(weights, v.flatten(0, 1)).view(q.shape)


def transposed(q, k, v):
    return jnp.einsum("bhkd,bhkq->bhqd", v, jax.nn.softmax(jnp.einsum("bhkd,bhqd->bhkq", k, q) / jnp.sqrt(D), 2))


def divided_last(q, k, v):
    powers = jnp.exp(q @ k.mT * 0.25 + SLOPES)
    return powers @ v / powers.sum(-1, keepdims=True)


def in_jax(attend, **options):
    return lambda *xs: attend(*(x.swapaxes(1, 2) for x in xs), **options).swapaxes(1, 2)


SLOPES = normal(4, 1, N)
TOP_LEFT, WINDOW = np.tri(T, N, dtype=bool), np.tri(T, N, dtype=bool) & ~np.tri(T, N, -20, dtype=bool)
NOTHING_FOR_SOME = CAUSAL & (ROWS % 9 > 0)
# Each is a function, whether it is PyTorch's, how many key heads it has, and NumPy's options.
FORMS = {
    "sdpa": (sdpa, True, 4, {}),
    "causal sdpa": (functools.partial(sdpa, is_causal=True), True, 4, {"bias": bias_of(TOP_LEFT)}),
    "grouped sdpa": (functools.partial(sdpa, enable_gqa=True), True, 2, {}),
    "sdpa with a mask": (
        lambda *xs: sdpa(*xs, torch.from_numpy(NOTHING_FOR_SOME)),
        True,
        4,
        {"bias": bias_of(NOTHING_FOR_SOME)},
    ),
    "sdpa without a batch": (lambda *xs: sdpa(*(x.flatten(0, 1) for x in xs)).view(Q.shape), True, 4, {}),
    "sdpa with narrower values": (
        lambda q, k, v: torch.cat([sdpa(q, k, each, torch.from_numpy(CAUSAL)) for each in v.chunk(2, -1)], -1),
        True,
        4,
        {"bias": bias_of(CAUSAL)},
    ),
    "a soft cap": (torch_eager, True, 4, {"bias": bias_of(CAUSAL), "cap": 3}),
    "merged heads": (torch_merged, True, 4, {"bias": bias_of(CAUSAL)}),
    "one key head": (lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v, True, 1, {}),
    "jax": (in_jax(jax.nn.dot_product_attention), False, 4, {}),
    "jax, grouped, with a window": (
        in_jax(jax.nn.dot_product_attention, is_causal=True, local_window_size=(19, 0)),
        False,
        2,
        {"bias": bias_of(WINDOW)},
    ),
    "jax with one key head": (in_jax(jax.nn.dot_product_attention), False, 1, {}),
    "flax": (in_jax(flax.linen.dot_product_attention, mask=CAUSAL), False, 4, {"bias": bias_of(CAUSAL)}),
    "transposed": (transposed, False, 4, {}),
    "jax's where": (
        lambda q, k, v: jax.nn.softmax(q @ k.mT / 4, where=NOTHING_FOR_SOME) @ v,
        False,
        4,
        {"bias": bias_of(NOTHING_FOR_SOME)},
    ),
    "divided last": (divided_last, False, 4, {"bias": SLOPES}),
}


@pytest.mark.parametrize("kernel", ["tiled+keys=32", "Flash2 + keys=32"])
@pytest.mark.parametrize("name", FORMS)
def test_attention_is_recognized(name, kernel):
    function, is_torch, shared, options = FORMS[name]
    inputs = [Q, K[:, :shared].copy(), V[:, :shared].copy()]
    exact = [through(E4M3)(x) for x in inputs]
    # With exact operands, this recipe rounds only the weights. The other forms scale their operands first.
    recipe = (
        None if name in ("sdpa without a batch", "sdpa with narrower values", "flax") else {"attention": "f8E4M3FN"}
    )
    given = map(torch.from_numpy, exact) if is_torch else exact
    got = rp.jit(function, attention=kernel, recipe=recipe, verify_each=True)(*given)
    q, k, v = (x.repeat(4 // x.shape[1], 1) for x in exact)
    options = options | OPTIONS.get(kernel, {"keys": 32}) | ({"round": through(E4M3)} if recipe else {})
    assert_agrees(got, tiled(q, k, v, 0.25, **options))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("function", [sdpa, lambda q, k, v: (q @ k.mT / 4).float().softmax(-1).to(v.dtype) @ v])
def test_the_weights_take_the_values_type_and_the_scores_stay_in_f32(function, dtype):
    inputs = [torch.from_numpy(x).to(dtype) for x in (Q, K, V)]
    rounded = through(BF16 if dtype == torch.bfloat16 else F16)
    wanted = tiled(*(x.float().numpy() for x in inputs), 0.25, round=rounded)
    got = rp.jit(function, attention="tiled")(*inputs).float().numpy()
    assert (got != rounded(wanted)).mean() < 0.01


@pytest.mark.parametrize("fill", [-1e30, -1e4, 0.5])
def test_a_finite_mask_hides_nothing_from_a_query_that_sees_no_key(fill):
    def function(q, k, v, fill):
        return jax.nn.softmax(jnp.where(NOTHING_FOR_SOME, q @ k.mT, fill)) @ v

    inputs = Q, K, V, F32(fill)
    assert relative_error(rp.jit(function, attention="tiled+reverse")(*inputs), function(*inputs)) < 1e-6


def test_a_masked_tile_is_skipped():
    v = V.copy()
    v[:, :, 128:] = np.nan
    got = rp.jit(functools.partial(sdpa, is_causal=True), attention="tiled")(*map(torch.from_numpy, (Q, K, v)))
    assert_agrees(got, tiled(Q, K, V, 0.25, bias_of(TOP_LEFT)))


def test_blocks_of_queries_and_ranges_of_lengths_change_no_bit():
    options = {"attention": "flash3", "recipe": {"attention": "f8E4M3FN+amax=8"}, "accumulate": "h100+fast"}
    inputs = [torch.from_numpy(normal(1, 8, 700, D, seed=seed)) for seed in range(3)]
    function = rp.jit(functools.partial(sdpa, is_causal=True), **options)
    whole = function(*inputs)
    for length in (30, 1, 321, 640):
        same(function(*(x[:, :, :length].contiguous() for x in inputs)), whole[:, :, :length])


@pytest.mark.parametrize("implementation", [None, "eager"])
@pytest.mark.parametrize("name", ["Llama", "Qwen3", "Gemma2", "GPT2", "Mistral"])
def test_language_models(name, implementation):
    model = language_model(name, attn_implementation=implementation, sliding_window=9)
    x, mask = tokens(2, 40), torch.arange(40) >= torch.tensor([[0], [7]])
    with torch.no_grad():
        wanted = model(x, attention_mask=mask).logits[mask]
        got = rp.jit(model, attention="flash2+keys=16")(x, attention_mask=mask).logits[mask]
    assert error_of(got, wanted) < 1e-5


def test_generation_has_the_bits_of_the_prompt():
    model = rp.jit(language_model("Llama"), attention="tiled+keys=8", recipe={"kv": "int8+scale=row"})
    keywords = {"max_new_tokens": 20, "min_new_tokens": 20, "return_dict_in_generate": True, "output_logits": True}
    made = model.generate(tokens(1, 5), do_sample=False, **keywords)
    with torch.no_grad():
        same(torch.stack(made.logits, 1), model(made.sequences[:, :-1]).logits[:, 4:])


def test_gradients_are_those_of_the_plain_attention():
    def loss(*inputs):
        return (causal(*inputs) * Q).sum()

    got = rp.jit(jax.value_and_grad(loss), attention="flash2")(Q, K, V)
    assert_same(np.asarray(got[1]), np.asarray(rp.jit(jax.grad(loss))(Q, K, V)))
    inputs = [torch.from_numpy(x).requires_grad_() for x in (Q, K, V)]
    got, wanted = (torch.autograd.grad(f(*inputs).sum(), inputs) for f in (rp.jit(sdpa, attention="flash2"), sdpa))
    assert max(map(error_of, got, wanted)) < 1e-5


def test_a_recipe_chooses_the_kernel_of_each_layer():
    model, x = language_model("Llama"), tokens(1, 20)
    recipe = {"attention": "f8E5M2", "in:layers.0": {"attention": "none"}}
    with torch.no_grad():
        got = rp.jit(model, recipe=recipe, attention="tiled+keys=4")(x).logits
        rules = {"attention": "f8E5M2", "attention & in:layers.1": {"attention": "tiled+keys=4"}}
        same(rp.jit(model, recipe=rp.Recipe.load(rules))(x).logits, got)
        assert error_of(got, rp.jit(model, recipe={"attention": "f8E5M2"})(x).logits) > 1e-3
        assert rp.list_sites(model, x, recipe=rules).count("in tiled+keys=4") == 2


def test_the_tools_and_other_compilers_take_the_kernel():
    inputs = [x[0, :2] for x in (Q, K, V)]
    text = jax.jit(causal).lower(*inputs).as_text()
    [got] = run(text, inputs, ["--attention=tiled+keys=64", "--accumulate=f16"])
    imported = tool("rp-translate", "--import-stablehlo", text=text).stdout
    passes = "--rp-accumulate=format=f16", "--rp-tile-attention=kernel=tiled+keys=64", "--rp-assign-units"
    written = tool("rp-opt", *passes, text=imported).stdout
    assert " from %" in written
    assert_same(run(written, inputs)[0], got)
    assert "linalg.generic" in tool("rp-opt", "--rp-to-linalg", text=written).stdout


def test_a_study_runs_every_candidate_in_the_kernel():
    report = rp.sweep(plain, Q, K, V, formats=["e5m2", "bf16"], round_at="attention", attention="tiled+keys=16")
    exact = rp.jit(plain, attention="tiled+keys=16")(Q, K, V)
    for result in report.data["results"]:
        got = rp.jit(plain, round=result["format"], round_at="attention", attention="tiled+keys=16")(Q, K, V)
        assert result["error"] == pytest.approx(relative_error(got, exact), rel=1e-4)


def with_sink(q, k, v):
    return jax.nn.softmax(jnp.concatenate([q @ k.mT, q[..., :1]], -1))[..., :-1] @ v


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (plain, {"attention": "flash"}, "unknown attention kernel 'flash'; the kernels are tiled, flash2"),
        (plain, {"attention": "tiled+keys=0"}, "needs a whole number from 1 to 16384"),
        (plain, {"attention": "tiled+weight_scale=3"}, "needs a power of two"),
        (plain, {"attention": "tiled+exp2+exp2"}, "is given twice"),
        (plain, {"attention": "tiled+fast"}, "is unknown; the options are keys=N"),
        (plain, {"accumulate": "f16+stochastic"}, "cannot carry its output in the stochastic accumulator"),
        (
            plain,
            {"recipe": {"attention": "mxfp4"}, "attention": "tiled+keys=48"},
            "cannot round its weights to 'mxfp4'",
        ),
        (lambda q, k, v: q @ k.mT @ v, {}, "the program has no attention for a kernel"),
        (plain, {"recipe": {"attention": "f8E4M3FN"}, "attention": "flash3+weight_scale=512"}, "512' has a weight_"),
        (plain, {"recipe": {"attention": "flash2"}}, "that is a kernel, which the option 'attention' takes"),
        (lambda q, k, v: plain(q, k, v) + jnp.exp(jax.nn.log_softmax(q @ k.mT)) @ v, {}, "of a log_softmax"),
        (lambda q, k, v: jnp.exp((s := q @ k.mT) - jax.nn.logsumexp(s, -1, keepdims=True)) @ v, {}, "of a log_softmax"),
        (lambda q, k, v: jnp.where(CAUSAL, jax.nn.softmax(q @ k.mT), 0) @ v, {}, "zeroes some of its weights"),
        (with_sink, {}, "it has 'slice' between its softmax and its second dot"),
        (lambda q, k, v: jax.nn.softmax(q @ k.mT, 2) @ v, {}, "something other than their sum"),
        (lambda q, k, v: 1 / (1 + jnp.exp(q @ k.mT)) @ v, {}, "the program has no attention for a kernel"),
        (lambda q, k, v: (p := jnp.exp(q @ k.mT)) @ v + p.sum(), {}, "does not divide its weights by their sum"),
        (lambda q, k, v: jax.nn.softmax(q @ k.mT * SLOPES) @ v, {}, "scales its scores by more than one number"),
        (lambda q, k, v: jax.nn.softmax(jnp.maximum(q @ k.mT, 0)) @ v, {}, "something that is no mask"),
        (lambda q, k, v: jax.nn.softmax(jnp.sin(q @ k.mT)) @ v, {}, "it has 'sine' between its first dot"),
    ],
)
def test_what_no_kernel_computes_is_refused(function, options, message):
    with pytest.raises(rp.Error, match=message):
        rp.jit(function, **{"attention": "tiled"} | options)(Q, K, V)
