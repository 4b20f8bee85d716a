import itertools
import string

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tools import assert_same, normal, relative_error, rounded_sum, run, run_jax, tool

Preset = lax.DotAlgorithmPreset
TPU = ["--precision-model=tpu"]


def random_dot(random):
    """An einsum with up to two dimensions of each kind, in any order."""
    letters = iter(string.ascii_lowercase)
    sizes = {}

    def group(choices):
        names = [next(letters) for _ in range(random.choice(3, p=[0.15, 0.55, 0.3]))]
        sizes.update({name: random.choice(choices if i == 0 else [1, 2, 3, 8]) for i, name in enumerate(names)})
        return names

    wide = [0, 1, 2, 5, 8, 13, 16, 31, 47, 64, 100, 130]
    batch, left, right, summed = group([1, 2, 3]), group(wide), group(wide), group([*wide, 300, 700])
    lhs, rhs = list(random.permutation(batch + left + summed)), list(random.permutation(batch + right + summed))
    dims = tuple(([lhs.index(n) for n in names], [rhs.index(n) for n in names]) for names in (summed, batch))
    result = batch + [n for n in lhs if n in left] + [n for n in rhs if n in right]
    spec = f"{''.join(lhs)},{''.join(rhs)}->{''.join(result)}"
    return spec, dims, [sizes[n] for n in lhs], [sizes[n] for n in rhs]


@pytest.mark.parametrize("seed", range(120))
def test_dot_agrees_with_f64(seed):
    random = np.random.default_rng(seed)
    spec, dims, lhs_shape, rhs_shape = random_dot(random)
    dtype = [np.float32, np.float32, np.float64, np.int32, np.int8, np.complex64][seed % 6]
    a, b = (
        (
            (4 + 1j * normal(*shape, seed=5)) * normal(*shape, seed=side)
            if seed % 6 == 5
            else 4 * normal(*shape, seed=side)
        )
        for side, shape in enumerate((lhs_shape, rhs_shape))
    )
    a, b = np.asarray(a).astype(dtype), np.asarray(b).astype(dtype)
    flags = [[], TPU, ["--cpu=x86-64-v2"], ["--accumulate=f64"], ["--threads=1"]][seed % 5]
    (got,) = run_jax(lambda x, y: lax.dot_general(x, y, dims, precision="highest"), a, b, flags=flags)
    wide = np.result_type(dtype, np.int64 if a.dtype.kind == "i" else np.float64)
    wanted = np.einsum(spec, a.astype(wide), b.astype(wide), optimize=True)
    if a.dtype.kind == "i":
        assert_same(got, wanted.astype(dtype))
    else:
        assert got.shape == wanted.shape
        assert relative_error(got, wanted) < (1e-14 if dtype == np.float64 else 5e-6)


def naive_convolution(x, w, strides, padding, lhs_dilation, rhs_dilation, feature_groups, batch_groups):
    """In f64, on [batch, feature, ...] and [output, input, ...]."""
    x = np.asarray(lax.pad(x.astype(np.float64), 0.0, [(0, 0, 0)] * 2 + [(0, 0, d - 1) for d in lhs_dilation]))
    x = np.pad(x, [(0, 0)] * 2 + [(max(low, 0), max(high, 0)) for low, high in padding])
    x = x[
        ...,
        *(slice(max(-low, 0), size - max(-high, 0)) for (low, high), size in zip(padding, x.shape[2:], strict=True)),
    ]
    counts = [
        (size - (k - 1) * d - 1) // s + 1
        for size, k, d, s in zip(x.shape[2:], w.shape[2:], rhs_dilation, strides, strict=True)
    ]
    images = np.split(x, feature_groups, 1) if feature_groups > 1 else np.split(x, batch_groups, 0)
    parts = []
    for image, kernel in zip(images, np.split(w.astype(np.float64), len(images), 0), strict=True):
        total = 0
        for tap in itertools.product(*map(range, w.shape[2:])):
            window = (
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, rhs_dilation, counts, strides, strict=True)
            )
            total = total + np.einsum("bi...,oi->bo...", image[..., *window], kernel[..., *tap])
        parts.append(total)
    return np.concatenate(parts, 1)


@pytest.mark.parametrize("seed", range(100))
def test_convolution_agrees_with_f64(seed):
    random = np.random.default_rng(seed)
    rank = random.choice([0, 1, 2, 2, 2, 3])

    def each(*choices):
        return [int(n) for n in random.choice(choices, rank)]

    feature_groups, batch_groups = [(1, 1), (1, 1), (2, 1), (9, 1), (1, 2)][random.integers(5)]
    inputs, outputs = random.choice([1, 3, 8, 20]), random.choice([1, 2, 8, 17])
    sizes = each(8, 9) if rank == 3 else each(8, 11, 16, 35)
    x = normal(random.choice([1, 3]) * batch_groups, inputs * feature_groups, *sizes)
    w = normal(outputs * feature_groups * batch_groups, inputs, *each(1, 2, 3), seed=1)
    window = (
        each(1, 1, 2, 3),
        list(zip(each(-1, 0, 1, 3), each(-1, 0, 1, 2), strict=True)),
        each(1, 1, 2),
        each(1, 1, 2),
    )
    reverse = each(0, 1)
    flipped = np.flip(w, [2 + i for i in range(rank) if reverse[i]])
    wanted = naive_convolution(x, flipped, *window, feature_groups, batch_groups)

    layouts = [tuple(int(d) for d in random.permutation(rank + 2)) for _ in range(3)]
    if seed % 3 == 0:
        layouts = [tuple(range(rank + 2))] * 3
    a, b = (np.ascontiguousarray(t.transpose(np.argsort(order))) for t, order in zip((x, w), layouts, strict=False))
    numbers = lax.ConvDimensionNumbers(*layouts)

    def with_reversal(lowered):
        return lowered.as_text().replace(f"reverse = [{', '.join(['false'] * rank)}]", f"reverse = {reverse}")

    (got,) = run_jax(
        lambda a, b: lax.conv_general_dilated(a, b, *window, numbers, feature_groups, batch_groups, "highest"),
        a, b, form=with_reversal, flags=[[], TPU, ["--accumulate=f32"], []][seed % 4],
    )  # fmt: skip
    assert got.transpose(layouts[2]).shape == wanted.shape
    assert relative_error(got.transpose(layouts[2]), wanted) < 2e-6


@pytest.mark.parametrize(
    "shapes",
    [((700, 530), (530, 1100)), ((3, 600), (600, 5000)), ((5000, 300), (300, 20)), ((90, 2000), (2000, 90))],
)
@pytest.mark.parametrize("transposed", list(itertools.product([False, True], repeat=2)))
def test_dots_of_many_blocks_do_not_depend_on_threads(shapes, transposed):
    a, b = normal(*shapes[0]), normal(*shapes[1], seed=1)
    stored = [np.ascontiguousarray(x.T) if flip else x for x, flip in zip((a, b), transposed, strict=True)]

    def layer(x, w):
        return jnp.maximum((x.T if transposed[0] else x) * 2 @ (w.T if transposed[1] else w) + 1, 0)

    (got,) = run_jax(layer, *stored)
    assert relative_error(got, np.maximum(2 * a.astype(np.float64) @ b + 1, 0)) < 1e-6
    assert_same(run_jax(layer, *stored, flags=["--threads=1"])[0], got)


def dot(precision):
    return lambda a, b: jnp.matmul(a, b, precision=precision)


def convolution(precision):
    return lambda x, w: lax.conv(x, w, (1, 1), "VALID", precision=precision)


OPERANDS = {dot: (normal(96, 200), normal(200, 80, seed=1)), convolution: (normal(2, 20, 12, 18), normal(24, 20, 3, 3))}


def exact(op):
    return np.asarray(op(None)(*(x.astype(np.float64) for x in OPERANDS[op])))


@pytest.mark.parametrize("op", [dot, convolution])
@pytest.mark.parametrize(
    ("model", "tag", "low", "high"),
    [
        ("tpu", None, 1.5e-3, 3e-3),
        ("tpu", "default", 1.5e-3, 3e-3),
        ("tpu", "high", 5e-6, 2.5e-5),
        ("tpu", "highest", 3e-8, 6e-7),
        ("tpu", ("default", "highest"), 1e-3, 2e-3),
        ("gpu", "default", 2e-4, 4e-4),
        ("gpu", "high", 2e-4, 4e-4),
        ("gpu", "highest", 3e-8, 6e-7),
        ("cpu", "default", 3e-8, 6e-7),
    ],
)
def test_error_bands(op, model, tag, low, high):
    (got,) = run_jax(op(tag), *OPERANDS[op], flags=[f"--precision-model={model}"])
    assert low < relative_error(got, exact(op)) < high


@pytest.mark.parametrize(
    ("preset", "low", "high"),
    [
        (Preset.BF16_BF16_BF16, 1e-2, 3e-2),
        (Preset.BF16_BF16_F32, 1.5e-3, 3e-3),
        (Preset.BF16_BF16_F32_X3, 5e-6, 2.5e-5),
        (Preset.BF16_BF16_F32_X6, 3e-8, 6e-7),
        (Preset.BF16_BF16_F32_X9, 3e-8, 6e-7),
        (Preset.F16_F16_F16, 1.2e-3, 4e-3),
        (Preset.F16_F16_F32, 2e-4, 4e-4),
        (Preset.TF32_TF32_F32, 2e-4, 4e-4),
        (Preset.TF32_TF32_F32_X3, 3e-8, 8e-7),
        (Preset.F32_F32_F32, 3e-8, 6e-7),
        (Preset.F64_F64_F64, 1e-8, 4e-8),
    ],
)
def test_algorithms_win_over_the_model(preset, low, high):
    def for_tpu(_):
        return jax.jit(dot(preset)).trace(*OPERANDS[dot]).lower(lowering_platforms=("tpu",)).as_text()

    (got,) = run_jax(dot(None), *OPERANDS[dot], flags=TPU, form=for_tpu)
    assert low < relative_error(got, exact(dot)) < high


def spelled_out(lowered):
    tagged = tool("rp-translate", "--import-stablehlo", *TPU, text=lowered.as_text()).stdout
    plain = tool("rp-opt", "--rp-expand-precision", text=tagged).stdout
    assert "precision = " not in plain and "precision_config" not in plain
    return plain


@pytest.mark.parametrize("op", [dot, convolution])
@pytest.mark.parametrize("tags", list(itertools.product(["default", "high", "highest"], repeat=2)))
def test_fast_path_agrees_with_the_spelled_out_form(op, tags):
    (fast,) = run_jax(op(tags), *OPERANDS[op], flags=TPU)
    assert relative_error(fast, run_jax(op(tags), *OPERANDS[op], form=spelled_out)[0]) < 6e-7


@pytest.mark.parametrize("op", [dot, convolution])
@pytest.mark.parametrize("tags", ["default", "high", "highest", ("default", "high"), ("highest", "high")])
@pytest.mark.parametrize("form", [None, spelled_out])
def test_infinities_and_nans_are_those_of_f32(op, tags, form):
    # Whole numbers have low pieces of zero.
    operands = [np.round(2 * x) for x in OPERANDS[op]]
    low_payload_nan = np.uint32(0x7F800001).view(np.float32)
    for x in operands:
        x.flat[np.random.default_rng(x.size).choice(x.size, 4)] = [np.inf, -np.inf, np.inf, low_payload_nan]
    (plain,) = run_jax(op(None), *operands)
    assert np.isinf(plain).any() and np.isnan(plain).any() and np.isfinite(plain).any()
    np.testing.assert_array_equal(run_jax(op(tags), *operands, flags=TPU, form=form)[0], plain)


@pytest.mark.parametrize("shape", [(150, 700, 70), (3, 600, 2500), (40, 600, 9)])
@pytest.mark.parametrize("is_fused", [False, True])
def test_blocks_of_zeros_give_what_their_multiply_adds_give(shape, is_fused):
    rows, depth, columns = shape
    a, b = normal(5, rows, depth), normal(5, depth, columns, seed=1)
    a[0] *= 0
    b[1] *= 0
    a[2, :, 256:512] *= 0
    b[3, :256] *= 0
    # These products underflow to a sum of -0, which a later block of zeros makes +0.
    a[4], b[4] = -1e-30, 1e-30
    b[4, 256:] = 0
    b[0, 5, 1] = b[2, 300, -1] = a[1, 1, -1] = np.inf
    a[3, -1, 255] = np.nan
    # One value that is not zero is enough to need the multiply-adds.
    a[0, -1, -1] = b[1, 511, -1] = 1
    function = (lambda a, b: -(a @ b)) if is_fused else jnp.matmul
    (got,) = run_jax(function, a, b)
    assert_same(got, run_jax(function, a, b, flags=["--optimize=false"])[0])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(np.einsum("bik,bkj->bij", a, b)))


def sequential_sum(terms, dtype=np.float16):
    total = np.float32(0)
    for term in terms:
        total = rounded_sum(total, term, dtype)
    return total


@pytest.mark.parametrize("shape", [(50, 700, 70), (1, 300, 1), (3, 40, 2), (1, 90, 300), (200, 90, 1)])
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_accumulator_is_a_sequential_loop(shape, name, dtype):
    a, b = normal(*shape[:2]), normal(*shape[1:], seed=1)
    (got,) = run_jax(jnp.matmul, a, b, flags=[f"--accumulate={name}"])
    assert_same(got, sequential_sum((np.outer(np.float64(a[:, k]), b[k]) for k in range(shape[1])), dtype))


def test_accumulator_in_convolutions_and_sums():
    x, w = OPERANDS[convolution]
    got = run_jax(lambda x, w: (convolution(None)(x, w), x.sum((1, 3)), x.sum()), x, w, flags=["--accumulate=f16"])
    taps, w = itertools.product(range(3), range(3), range(20)), np.float64(w)
    assert_same(
        got[0], sequential_sum(x[:, None, c, i : i + 10, j : j + 16] * w[:, c, i, j, None, None] for i, j, c in taps)
    )
    assert_same(got[1], sequential_sum(x[:, c, :, j] for c in range(20) for j in range(18)))
    assert_same(got[2], sequential_sum(x.flat))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_narrow_dots_sum_in_f32_and_round_once(dtype):
    # With whole numbers the f32 sum is exact in any order.
    a, b = np.round(normal(20, 300)).astype(dtype), np.round(normal(300, 30)).astype(dtype)
    narrow, wide = run_jax(lambda a, b: (lax.dot(a, b), lax.dot(a, b, preferred_element_type=np.float32)), a, b)
    assert_same(wide, a.astype(np.float32) @ b.astype(np.float32))
    assert_same(narrow, wide.astype(dtype))


def test_mixed_operand_types():
    a, b = (60 * normal(9, 40)).astype(np.int8), np.abs(60 * normal(40, 20)).astype(np.uint8)
    text = """func.func @main(%a: tensor<9x40xi8>, %b: tensor<40x20xui8>) -> tensor<9x20xi32> {
      %0 = rp.dot %a, %b : (tensor<9x40xi8>, tensor<40x20xui8>) -> tensor<9x20xi32>
      return %0 : tensor<9x20xi32>
    }"""
    assert_same(run(text, [a, b])[0], a.astype(np.int32) @ b.astype(np.int32))


def test_gemm_bias_changes_no_bit():
    def layer(a, b, c):
        return np.float32(0.3) * (a @ b) + np.float32(1.7) * c

    a, b, c = normal(40, 50), normal(50, 60), normal(40, 60)
    imported = tool("rp-translate", "--import-stablehlo", text=jax.jit(layer).lower(a, b, c).as_text()).stdout
    assert "lrp.gemm_bias" in tool("rp-opt", "--rp-to-lrp", text=imported).stdout
    (product,) = run_jax(jnp.matmul, a, b)
    assert_same(run_jax(layer, a, b, c)[0], np.float32(0.3) * product + np.float32(1.7) * c)
