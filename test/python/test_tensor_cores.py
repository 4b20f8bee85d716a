"""Dots and convolutions as tensor cores sum them, against an oracle in whole numbers."""

import functools
import os

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import NAMES, assert_same, normal, relative_error, run, tool
from units import BF16, E4M3, E5M2, F16, F32, H100, H100_FAST, H100_FP8, H100_TF32, KINDS, Unit, operand, unit_dot

dot = functools.partial(jnp.matmul, preferred_element_type=F32)
ROWS = [
    ("v100", F16, F16, Unit(4, 23)),
    ("t4", F16, F16, Unit(8, 24)),
    *((device, each, each, Unit(8, 24, floor=-132)) for device in ("a100", "l40") for each in (F16, BF16)),
    *((device, F32, F32, Unit(4, 24, floor=-132)) for device in ("a100", "l40")),
    *((device, each, each, H100) for device in ("h100", "b200") for each in (F16, BF16)),
    *((device, F32, F32, H100_TF32) for device in ("h100", "b200")),
    ("l40", E4M3, E4M3, Unit(16, 13, 13)),
    ("h100", E4M3, E4M3, H100_FP8),
    ("h100", E5M2, E4M3, H100_FP8),
    ("H100 + fast", E4M3, E5M2, H100_FAST),
    ("h100+promote=64+fraction=11", E4M3, E4M3, Unit(32, 11, 13, 64)),
    ("b200", E5M2, E5M2, Unit(32, 25)),
    ("b200", ml_dtypes.float4_e2m1fn, E4M3, Unit(32, 25)),
    ("unit+terms=7+fraction=9+mantissa=15+promote=21", BF16, E4M3, Unit(7, 9, 15, 21)),
    ("unit+terms=100+fraction=35", F16, F16, Unit(100, 35)),
    ("unit+terms=128+fraction=27+promote=256", F32, F32, Unit(128, 27, 23, 256)),
    ("unit+terms=1+fraction=0+mantissa=0", F16, F16, Unit(1, 0, 0)),
]


def product(x, y):
    return lax.dot_general(x, y, (((1,), (0,)), ((), ())), preferred_element_type=F32)


def check(function, unit, left, right, rows=13, depth=301, columns=41):
    for kind in KINDS:
        x, y = operand(kind, left, rows, depth), operand(kind, right, depth, columns, seed=1)
        assert_same(np.asarray(function(x, y)), unit_dot(x, y, unit))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("device", "left", "right", "unit"), ROWS)
def test_each_row_of_the_table(device, left, right, unit, optimize):
    check(rp.jit(product, accumulate=device, optimize=optimize, verify_each=True), unit, left, right)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("device", "unit"), [("h100", H100), ("a100", Unit(8, 24, floor=-132))])
def test_tiny_products_align_to_a_floor(device, unit, optimize):
    x, y = ((operand("wide", F16, *shape).astype(F32) * 2.0**-80).astype(BF16) for shape in [(40, 64), (64, 48)])
    wanted = unit_dot(x, y, unit)
    assert (wanted != unit_dot(x, y, unit._replace(floor=-9999))).any()
    assert_same(np.asarray(rp.jit(product, accumulate=device, optimize=optimize)(x, y)), wanted)


def test_the_oracle_by_hand():
    # Beside 2^14, a unit of 13 bits has no place for a 1, but has one for 2.
    x = np.array([[128, 1, 1.5, 2]], E4M3)
    assert unit_dot(x, x.T, H100_FAST) == 2**14 + 0 + 2 + 4
    # 1.75^2 keeps the exponent 0, although it is above 2, so 2^-13 has a place until the total is cut.
    x, y = np.array([[1.75, -1.75, 2**-6]], E4M3), np.array([[1.75, 1.75, 2**-7]], E4M3)
    assert unit_dot(x, y.T, H100_FAST) == 2**-13


@pytest.mark.parametrize("shape", [(1, 517, 70), (70, 517, 1), (3, 37, 2), (9, 3, 9), (150, 1000, 140), (2, 200, 1100)])
@pytest.mark.parametrize(("dtype", "unit"), [(BF16, H100), (E4M3, H100_FP8)])
def test_any_shape(shape, dtype, unit):
    check(rp.jit(product, accumulate="h100"), unit, dtype, dtype, *shape)


@pytest.mark.parametrize("options", [{"cpu": "x86-64-v2"}, {"cpu": "haswell"}, {"threads": 1}, {"threads": 3}])
def test_any_cpu_and_any_number_of_threads(options):
    check(rp.jit(product, accumulate="h100", **options), H100, BF16, BF16, 70, 200, 90)


@pytest.mark.parametrize("inner", [3, 20, 48, 131, 160])
@pytest.mark.parametrize("order", ["bikj,bjkn", "ikjb,nbkj", "kbji,kjbn"])
def test_a_depth_of_two_dimensions_goes_in_the_order_given(inner, order):
    x, y = operand("normal", E4M3, 2, 11, 5, inner), operand("normal", E4M3, 2, 5, inner, 19)
    left, right = order.split(",")
    lhs, rhs = np.einsum(f"bikj->{left}", x), np.einsum(f"bkjn->{right}", y)
    dims = [[tuple(map(side.index, letters)) for side in (left, right)] for letters in ("kj", "b")]
    got = rp.jit(lambda x, y: lax.dot_general(x, y, dims, preferred_element_type=F32), accumulate="h100")(lhs, rhs)
    wanted = [unit_dot(x[i].reshape(11, -1), y[i].reshape(-1, 19), H100_FP8) for i in range(2)]
    assert_same(np.asarray(got), np.stack(wanted))


@pytest.mark.parametrize("seed", range(int(os.environ.get("RP_RANDOM_PROGRAMS", "12"))))
def test_the_kernel_is_the_statement_on_any_unit_and_layout(seed):
    random = np.random.default_rng(seed)
    terms = random.choice([1, 3, 4, 8, 16, 24, 32, 100, 128])
    unit = f"unit+terms={terms}+fraction={random.integers(30)}+mantissa={random.integers(24)}"
    unit += f"+promote={terms * random.integers(6)}"
    sizes = {letter: random.integers(1, most) for letter, most in zip("bijkn", [3, 40, 150, 7, 80], strict=True)}
    left, right, result = ("".join(random.permutation(list(each))) for each in ("bijk", "bjkn", "bin"))
    kind, dtype = random.choice(KINDS), [BF16, F16, E5M2, F32][random.integers(4)]
    x, y = (operand(kind, dtype, *map(sizes.get, each), seed=i) for i, each in enumerate((left, right)))
    strides, padding = random.integers(1, 3, 2).tolist(), random.integers(4, 6, (2, 2)).tolist()

    def model(x, y):
        image, kernel = jnp.einsum(f"{left}->bjik", x), jnp.einsum(f"{right}->njbk", y)
        convolved = lax.conv_general_dilated(image, kernel, strides, padding, preferred_element_type=F32)
        return jnp.einsum(f"{left},{right}->{result}", -x, y, preferred_element_type=F32) * 2, convolved

    got, wanted = (rp.jit(model, accumulate=unit, optimize=each)(x, y) for each in (True, False))
    jax.tree.map(lambda x, y: assert_same(np.asarray(x), y), got, wanted)


@pytest.mark.parametrize("optimize", [True, False])
def test_the_ends_of_f32(optimize):
    x, y = np.zeros((9, 40), BF16), np.ones((40, 9), BF16)
    y[:, 1], y[0, 2], y[:, 3] = 2.0**100, 0, 2.0**-100
    x[0, 0], x[1, 5], x[2, [0, 20]], x[3, :] = np.inf, np.nan, (np.inf, -np.inf), 2.0**27
    x[4, :3], x[5, :], x[6, :] = (2.0**100, -(2.0**100), 1), -1.5 * 2.0**-49, -0.0
    got = np.asarray(rp.jit(dot, accumulate="h100", optimize=optimize)(x, y))
    assert got[0, 0] == got[3, 1] == np.inf and np.isnan([got[0, 2], *got[1], got[2, 0]]).all()
    # Products beyond f32 are exact within a step.
    assert got[4, 1] == 0 and got[5, 3] == -60 * 2.0**-149
    assert_same(got[4:], unit_dot(x[4:], y, H100))


def test_the_error_of_fp8_at_a_depth_of_4096():
    x, y = normal(32, 4096, dtype=E4M3), normal(4096, 32, dtype=E4M3)
    exact = x.astype(np.float64) @ y.astype(np.float64)
    for device, measured in [("h100", 1.2e-4), ("h100+fast", 1.4e-3)]:
        assert relative_error(rp.jit(dot, accumulate=device)(x, y), exact) == pytest.approx(measured, rel=0.25)


def test_a_bias_is_added_afterwards_and_a_narrow_result_rounds_once():
    x, y, bias = normal(20, 70, dtype=BF16), normal(70, 24, dtype=BF16), normal(24)
    with_bias, narrow = rp.jit(lambda x, y: (dot(x, y) + bias, x @ y), accumulate="h100")(x, y)
    assert_same(np.asarray(with_bias), unit_dot(x, y, H100) + bias)
    assert_same(np.asarray(narrow), unit_dot(x, y, H100).astype(BF16))


def test_other_sums_and_other_types_are_left_alone():
    def model(x):
        whole = (x * 100).astype(np.int8)
        return x.sum(0), x.astype(np.float64) @ x.T.astype(np.float64), dot(x[:, :0], x[:0]), whole @ whole.T

    with jax.enable_x64():
        got, wanted = (rp.jit(model, accumulate=each)(normal(16, 64)) for each in ("v100", None))
        jax.tree.map(lambda x, y: assert_same(np.asarray(x), y), got, wanted)


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize(
    ("features", "groups", "at_once"), [(3, 1, 32), (32, 1, 32), (64, 1, 32), (40, 2, 32), (96, 1, 64)]
)
def test_a_convolution_takes_runs_of_features_through_its_window(layout, features, groups, at_once):
    x, w = normal(2, 7, 6, features * groups), normal(3, 2, features, 10 * groups)
    padded = np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)])
    patches = np.stack([padded[:, i : i + 7 : 2, j : j + 6] for i in range(3) for j in range(2)], 3)
    patches = patches.reshape(48, 6, groups, features)

    def in_order(terms):
        """From (…, position, feature)."""
        run = min(features, at_once)
        terms = np.pad(terms, [(0, 0), (0, 0), (0, -features % run)])
        return terms.reshape(len(terms), 6, -1, run).swapaxes(1, 2).reshape(len(terms), -1)

    kernels = w.reshape(6, features, groups, 10).transpose(2, 3, 0, 1)
    wanted = np.hstack([unit_dot(in_order(patches[:, :, g]), in_order(kernels[g]).T, H100_TF32) for g in range(groups)])
    convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=layout, feature_group_count=groups)
    device = "h100" if at_once == 32 else f"h100+features={at_once}"
    got = rp.jit(lambda x, w: convolve(x, w, (2, 1), [(1, 1), (0, 1)]), accumulate=device, verify_each=True)(
        np.einsum(f"NHWC->{layout[0]}", x), np.einsum(f"HWIO->{layout[1]}", w)
    )
    assert_same(np.einsum(f"{layout[2]}->NHWC", got).reshape(48, -1), wanted)


def test_the_attribute_in_text_and_on_a_gemm():
    x, y, bias = normal(9, 50), normal(50, 12), normal(12)
    types = "tensor<9x50xf32>, tensor<50x12xf32>"
    given = '#rp.tensor_core<"unit+terms=4+fraction=20", operands = "f16" by "f8E5M2">'
    text = f"""func.func @main(%x: tensor<9x50xf32>, %y: tensor<50x12xf32>, %c: tensor<12xf32>)
        -> (tensor<9x12xf32>, tensor<9x12xf32>) {{
      %0 = rp.dot %x, %y {{accumulate = {given}}} : ({types}) -> tensor<9x12xf32>
      %1 = rp.gemm_bias %x, %y, %c, contracting_dims = [1] x [0] {{accumulate = "a100", alpha = 1.0, beta = 1.0}}
          : ({types}, tensor<12xf32>) -> tensor<9x12xf32>
      return %0, %1 : tensor<9x12xf32>, tensor<9x12xf32>
    }}"""
    for form in (text, tool("rp-opt", "--rp-simplify", "--rp-fuse", text=text).stdout):
        first, second = run(form, [x, y, bias], results=2)
        assert_same(first, unit_dot(x.astype(F16), y.astype(E5M2), Unit(4, 20)))
        assert_same(second, unit_dot(x, y, Unit(4, 24)) + bias)


@pytest.mark.parametrize(
    ("device", "left", "right", "message"),
    [
        ("a100", E4M3, E4M3, "a100 cannot multiply f8E4M3FN by f8E4M3FN; it takes two of one kind: f16; bf16; tf32"),
        ("v100", BF16, BF16, "v100 cannot multiply bf16 by bf16"),
        ("t4", F32, F32, r"t4 cannot multiply f32 \(tf32\) by f32"),
        ("h100", *[ml_dtypes.float8_e4m3fnuz] * 2, "h100 cannot multiply f8E4M3FNUZ by f8E4M3FNUZ"),
        ("h100", E4M3, BF16, "h100 cannot multiply f8E4M3FN by bf16"),
        ("h200", F16, F16, "unknown format 'h200'.*may also be a device: v100, t4, a100, l40, h100, b200"),
        ("h100+quick", F16, F16, "'quick' of 'h100.quick' is unknown; the options are fast"),
        ("h100+fast+fast", F16, F16, "is given twice"),
        ("h100+fast+promote=64", F16, F16, "disables promotion"),
        ("unit+terms=8", F16, F16, "needs terms=N and fraction=N"),
        ("unit+terms=0+fraction=9", F16, F16, "'terms=0' .* from 1 to 128"),
        ("unit+terms=8+fraction=99999999999", F16, F16, "from 0 to 40"),
        ("unit+terms=8+fraction=9+promote=12", F16, F16, "every 12 products, which is not a multiple of its 8 terms"),
    ],
)
def test_what_is_refused(device, left, right, message):
    text = """func.func @main(%x: tensor<8x8x{0}>, %y: tensor<8x8x{1}>) -> tensor<8x8xf32> {{
      %0 = rp.dot %x, %y : (tensor<8x8x{0}>, tensor<8x8x{1}>) -> tensor<8x8xf32>
      return %0 : tensor<8x8xf32>
    }}"""
    with pytest.raises(rp.Error, match=message):
        rp.compile(text.format(NAMES[np.dtype(left)], NAMES[np.dtype(right)]), accumulate=device)
