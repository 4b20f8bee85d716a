"""Block formats, stochastic rounding, and the options that APFloat does not have."""

import gfloat
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats
from jax import lax

import rp_mlir as rp
from ggml_formats import IQ4
from scales import NF4, table_value
from tools import apply, assert_same, normal, relative_error, run_jax, tool

MX = {
    "mxfp8_e4m3": formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp6_e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxint8": formats.format_info_mxint8,
}


def rounded(x, name, flags=()):
    return apply([f'rp.round %x, format = "{name}"'], x, flags=flags)[0]


def blocks_to_test(length):
    x = normal(14, length) * np.float32(2) ** np.arange(-140, 120, 20, dtype=np.float32).repeat([2] + [1] * 12)[:, None]
    x[5] = 0
    x[6, :32] = 0
    x[7] = np.clip(normal(length), -1.9, 1.9)
    x[7, ::16] = np.nextafter(np.float32(2), np.float32(0))
    x[8] = -x[7]
    return x


def gfloat_blocks(x, info, mode=gfloat.RoundMode.TiesToEven):
    def row(values):
        parts = np.split(values.astype(np.float64), range(32, len(values), 32))
        return np.concatenate([gfloat.quantize_block(info, part, gfloat.compute_scale_amax, mode) for part in parts])

    return np.apply_along_axis(row, -1, x).astype(x.dtype)


@pytest.mark.parametrize("name", MX)
@pytest.mark.parametrize("length", [64, 75, 5])
def test_mx_agrees_with_gfloat(name, length):
    x = blocks_to_test(length)
    np.testing.assert_array_equal(rounded(x, name), gfloat_blocks(x, MX[name]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_mx_on_other_types_and_in_other_modes(dtype):
    x = (9 * normal(5, 70)).astype(dtype)
    np.testing.assert_array_equal(rounded(x, "mxfp6_e2m3"), gfloat_blocks(x, MX["mxfp6_e2m3"]))
    up = gfloat_blocks(x, MX["mxfp4"], gfloat.RoundMode.TowardPositive)
    np.testing.assert_array_equal(rounded(x, "mxfp4+up"), up)


@pytest.mark.parametrize("length", [64, 75, 5])
def test_nvfp4_agrees_with_gfloat_elements(length):
    """gfloat has no two-level scaling, so it does the two roundings and NumPy the scales."""
    x = blocks_to_test(length)[[5, 6, 7, 8, 8, 8]] * np.array([1, 1, 1, 300, 1e-3, 1e-6], np.float32)[:, None]
    t = abs(x).max() / np.float32(448 * 6)
    parts = []
    for block in np.split(x, range(16, length, 16), 1):
        ratio = np.clip(abs(block).max(1, keepdims=True) / np.float32(6) / t, 2**-6, 448)
        scale = gfloat.round_ndarray(formats.format_info_ocp_e4m3, ratio).astype(np.float32) * t
        parts.append(
            gfloat.round_ndarray(formats.format_info_ocp_e2m1, block / scale, sat=True).astype(np.float32) * scale
        )
    np.testing.assert_array_equal(rounded(x, "nvfp4"), np.concatenate(parts, 1))


@pytest.mark.parametrize(("name", "size"), [("mxfp8_e4m3", 32), ("mxint8", 32), ("nvfp4", 16)])
def test_zero_and_non_finite_blocks(name, size):
    np.testing.assert_array_equal(rounded(np.zeros((2, 40), np.float32), name), 0)
    x = normal(2, 3 * size)
    x[0, 1], x[1, -1] = np.inf, np.nan
    poisoned = np.array([[True, False, False], [False, False, True]]).repeat(size, 1)
    np.testing.assert_array_equal(np.isnan(rounded(x, name)), poisoned)


@pytest.mark.parametrize("sites", ["contractions", "inputs"])
def test_blocks_run_along_the_contracted_dimension(sites):
    a, b = normal(20, 70), normal(70, 40)
    (got,) = run_jax(jnp.matmul, a, b, flags=["--round=mxfp4", f"--round-at={sites}"])
    assert relative_error(got, gfloat_blocks(a, MX["mxfp4"]) @ gfloat_blocks(b.T, MX["mxfp4"]).T) < 1e-6


@pytest.mark.parametrize("mode", ["nearest_even", "toward_zero", "up"])
@pytest.mark.parametrize(
    ("exponent", "mantissa", "bias"), [(4, 3, 11), (5, 2, -4), (8, 7, 140), (3, 1, 3), (8, 20, 127)]
)
def test_bias_and_subnormals_agree_with_gfloat(exponent, mantissa, bias, mode):
    info = gfloat.FormatInfo(
        "test", 1 + exponent + mantissa, mantissa + 1, bias=bias, is_signed=True, domain=gfloat.Domain.Extended,
        has_nz=True, num_high_nans=2**mantissa - 1, has_subnormals=True, is_twos_complement=False,
    )  # fmt: skip
    x = np.concatenate(
        [normal(3000) * 2.0 ** np.linspace(-150, 124, 3000), normal(3000) * 2.0 ** np.linspace(-20, 40, 3000)]
    )
    x = x.astype(np.float32)
    modes = {"nearest_even": "TiesToEven", "toward_zero": "TowardZero", "up": "TowardPositive"}
    wanted = gfloat.round_ndarray(info, x.astype(np.float64), gfloat.RoundMode[modes[mode]])
    np.testing.assert_array_equal(rounded(x, f"e{exponent}m{mantissa}+subnormals+bias={bias}+{mode}"), wanted)


@pytest.mark.parametrize("cpu", [None, "x86-64-v3"])
@pytest.mark.parametrize("mode", ["nearest_even", "nearest_away", "toward_zero", "up", "down"])
@pytest.mark.parametrize(("name", "table"), [("nf4", NF4), ("iq4", IQ4.astype(np.float64))])
def test_a_table_on_each_side_of_each_boundary(name, table, mode, cpu):
    points = np.float32([*table, *(table[1:] + table[:-1]) / 2, -0.0, 3e38, -3e38, np.inf, -np.inf, np.nan])
    between = np.linspace(2 * table[0], 2 * table[-1], 4001, dtype=np.float32)
    x = np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf), between])
    got = rp.jit(lambda x: rp.round(x, f"{name}+{mode}"), cpu=cpu)(x)
    assert_same(np.asarray(got), table_value(x.astype(np.float64), table, mode).astype(np.float32))


@pytest.mark.parametrize("cpu", [None, "x86-64-v3"])
@pytest.mark.parametrize(("name", "largest"), [("f8E4M3FN", 448), ("f8E5M2FNUZ", 57344), ("f16", 65504)])
def test_one_value_out_of_range_among_others(name, largest, cpu):
    """A vector skips the range's limits unless one of its lanes needs them. Code without vectors never does."""
    outliers = np.float32([largest, np.nextafter(np.float32(largest), np.inf), 1.1 * largest, 3e38, np.inf, np.nan])
    x = normal(32 * 12, 97) * np.float32(2) ** np.linspace(-28, 4, 97, dtype=np.float32)
    x[:, 40] = np.concatenate([outliers, -outliers]).repeat(32)
    modes = ("nearest_away", "toward_zero", "up", "down", "odd")
    together = rp.jit(lambda x: [rp.round(x, f"{name}+{mode}") for mode in modes], cpu=cpu)(x)
    singly = rp.jit(lambda x: lax.map(lambda y: [rp.round(y, f"{name}+{mode}") for mode in modes], x))(x.ravel())
    np.testing.assert_array_equal(np.stack(together).ravel().view(np.uint32), np.stack(singly).ravel().view(np.uint32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "low", "high"), [("bf16", 1, 1 + 2**-7), ("f8E4M3FN", -2.25, -2), ("f16", 0, 2**-24), ("e5m2", 6, 7)]
)
def test_stochastic_is_unbiased(name, low, high, dtype):
    count = 200_000
    fractions = np.array([0, 2**-10, 0.125, 0.5, 0.875, 1])
    got = rounded((low + (high - low) * fractions).astype(dtype)[:, None].repeat(count, 1), f"{name}+stochastic")
    assert set(np.unique(got)) == {low, high}
    # Within four standard deviations of the binomial; representable values never move.
    assert (abs((got == high).mean(1) - fractions) <= 4 * np.sqrt(fractions * (1 - fractions) / count)).all()
    halves = got[3] == high
    for lag in (1, 2, 8, 16, 256):
        assert abs((halves[lag:] == halves[:-lag]).mean() - 0.5) < 2 / np.sqrt(count)


def test_stochastic_depends_on_seed_and_site_but_not_on_threads_or_fusion():
    x = normal(600, 700)
    op = "rp.round %x, format = bf16+stochastic"
    first, second = apply([op, op], x, flags=["--threads=2"])
    assert 0.25 < (first != second).mean() < 0.42
    assert (rounded(x, "bf16+stochastic", ["--seed=1"]) != first).any()
    for flag in ("--threads=1", "--optimize=false", "--cpu=x86-64-v2"):
        assert_same(rounded(x, "bf16+stochastic", [flag]), first)
    text = """func.func @main(%x: tensor<600x700xf32>) -> tensor<600x700xf32> {
      %f = rp.format "bf16+stochastic"
      %y = rp.round %x (%f : tensor<4x9xi64>) : tensor<600x700xf32>
      return %y : tensor<600x700xf32>
    }"""
    assert_same(run_jax(jnp.negative, x, form=lambda _: text)[0], first)


def test_stochastic_is_fresh_in_each_iteration_of_nested_loops():
    def loops(x):
        def inner(*_):
            return None, lax.scan(lambda *_: (None, lax.reduce_precision(x, 8, 7)), None, length=3)[1]

        return lax.scan(inner, None, length=3)[1]

    (got,) = run_jax(loops, normal(500), flags=["--round=bf16+stochastic", "--round-at=existing"])
    assert len(np.unique(got.reshape(9, -1), axis=0)) == 9


def test_stochastic_accumulators_do_not_stall():
    ones = np.ones((40, 3000), np.float32)
    for name, wanted in (("bf16", 256), ("bf16+stochastic", 3000)):
        for got in run_jax(lambda x: (x @ x.T, x.sum(1)), ones, flags=[f"--accumulate={name}"]):
            assert got.mean() == pytest.approx(wanted, rel=0.03)
            assert (got.std() > 0) == (wanted == 3000)


def test_list_formats_agrees_with_ml_dtypes():
    rows = {line.split()[0]: line.split()[1:] for line in tool("rp-run", "--list-formats").stdout.splitlines() if line}
    for name, dtype in {
        "bf16": ml_dtypes.bfloat16,
        "f8E4M3FN": ml_dtypes.float8_e4m3fn,
        "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    }.items():
        info = ml_dtypes.finfo(dtype)
        wanted = [float(v) for v in (info.max, info.smallest_normal, info.smallest_subnormal, info.eps)]
        assert [float(v) for v in rows[name]] == pytest.approx(wanted, rel=1e-8, abs=0)
