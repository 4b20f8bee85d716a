"""Ops, types and attributes that the importers must read rightly or refuse."""

import itertools
import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import mpmath
import numpy as np
import pytest
from jax import lax
from jax._src.interpreters import mlir

import rp_mlir as rp
from tools import NAMES, apply, assert_same, normal, program, relative_error, tool

BF16, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e8m0fnu


def nearest(exact, dtype):
    """The value of `dtype` nearest to a fraction, or of two the even one."""
    info = ml_dtypes.finfo(dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent - (Fraction(2) ** exponent > size), info.minexp) - info.nmant)
    return float(round(exact / unit) * unit)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, np.float16, BF16, np.float32, np.float64])
@pytest.mark.parametrize("cpu", [[], ["--cpu=x86-64-v2"]])
def test_fma_rounds_once(dtype, cpu):
    a, b = normal(999, dtype=float).astype(dtype), normal(999, seed=1, dtype=float).astype(dtype)
    # The products cancel, or may be ties that the smallest of addends breaks.
    tiny = ml_dtypes.finfo(dtype).smallest_subnormal
    c = np.concatenate([-(a * b)[:333], np.tile([tiny, -tiny], 333)]).astype(dtype)
    a[333:] = 1.5
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c, strict=True)]
    (got,) = apply(["stablehlo.fma %x, %y, %z"], a, b, c, flags=cpu)
    assert got.astype(float).tolist() == [nearest(value, dtype) for value in exact]
    ends = np.array([[np.inf, np.inf, 0, -0.0], [1, 0, -1, 1], [1, 1, -0.0, 0]], dtype)
    assert_same(apply(["stablehlo.fma %x, %y, %z"], *ends)[0], np.array([np.inf, np.nan, -0.0, 0], dtype))


@pytest.mark.parametrize("dtype", [dtype for dtype in NAMES if dtype.kind in "iu"])
def test_mulhi(dtype):
    info = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(info.min, info.max, (2, 99), dtype)
    x[:3], y[:3] = [info.min, info.max, info.min], [info.min, info.max, info.max]
    assert apply(["chlo.mulhi %x, %y"], x, y)[0].tolist() == [
        int(a) * int(b) >> info.bits for a, b in zip(x, y, strict=True)
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert_same(apply(["stablehlo.exp2 %x"], exponents.astype(dtype))[0], powers)
    assert_same(apply(["stablehlo.log2 %x"], powers)[0], exponents.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16, np.int32])
def test_conversion_to_e8m0(dtype):
    ends = [
        0,
        -1,
        1,
        1.5,
        3,
        6,
        5.9,
        2.0**-127,
        2.0**-130,
        1.5 * 2.0**-127,
        1.4 * 2.0**127,
        1.5 * 2.0**127,
        np.inf,
        np.nan,
    ]
    with np.errstate(all="ignore"):
        x = np.concatenate([ends, np.exp2(30 * normal(500))]).astype(dtype)
    assert_same(rp.jit(lambda x: x.astype(E8M0))(x), x.astype(np.float64).astype(E8M0))


def test_e8m0_as_an_element_type():
    every = np.arange(256, dtype=np.uint8).view(E8M0)

    def uses(x):
        moved = jnp.concatenate([x[::-1], np.array([4, 2.0**-127, np.nan], E8M0)])
        product = lax.dot(x[120:130], x[120:130], preferred_element_type=np.float32)
        return x.astype(np.float64), moved, x * x[::-1], x > x[127], lax.bitcast_convert_type(x, np.uint8), product

    wide = every.astype(np.float64)
    moved = np.concatenate([wide[::-1], [4, 2.0**-127, np.nan]]).astype(E8M0)
    square = np.float32(wide[120:130] @ wide[120:130])
    wanted = wide, moved, (wide * wide[::-1]).astype(E8M0), wide > 1, every.view(np.uint8), square
    for dialect in ("stablehlo", "hlo"):
        for got, value in zip(rp.compile(jax.jit(uses).lower(every).as_text(dialect))(every), wanted, strict=True):
            assert_same(got, value)
    assert_same(rp.round(every, "bf16"), every)
    assert (
        "f8E8M0FNU> [5.877472e-39, 4, nan]"
        in tool("rp-run", "-", text=hlo("f8e8m0fnu[3] constant({5.9e-39, 4, nan})")).stdout
    )


def hlo(root, *parameters, before=""):
    lines = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(parameters)]
    return f"HloModule m\n{before}\nENTRY e {{\n" + "\n".join([*lines, f"ROOT r = {root}"]) + "\n}"


@pytest.mark.parametrize(
    ("order", "wanted"),
    [("order=TOTAL", True), ("type=TOTALORDER", True), ("type=FLOAT, order=TOTAL", True), ("order=PARTIAL", False)],
)
def test_the_order_of_a_comparison(order, wanted):
    less = rp.compile(hlo(f"pred[2] compare(p0, p1), direction=LT, {order}", "f32[2]", "f32[2]"))
    assert less(np.float32([-0.0, 1]), np.float32([0, np.nan])).tolist() == [wanted] * 2


def test_elements_of_tuples_as_operands():
    text = hlo("s32[] subtract(%p0#1#0, (s32[], (s32[], s32[])) p0#0)", "(s32[], (s32[], s32[]))")
    assert rp.compile(text)(1, 20, 300) == 19


X = np.zeros(4, np.float32)
ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
GEMM = 'f32[] custom-call(p0, p0), custom_call_target="__cublas$gemm", backend_config={"dot_dimension_numbers": {}, '
REFUSED = {
    "mystery' of 'negate'": hlo("f32[4] negate(p0), mystery=1", "f32[4]"),
    "operand_precision' of 'add'": hlo("f32[4] add(p0, p0), operand_precision={high,high}", "f32[4]"),
    "order 'WEAK'": hlo("pred[4] compare(p0, p0), direction=LT, order=WEAK", "f32[4]"),
    "order 'PARTIAL'": hlo(
        '(f32[1], s32[1]) custom-call(p0), custom_call_target="TopK", backend_config={order = "PARTIAL"}', "f32[4]"
    ),
    "skew' of a window": hlo(
        "f32[3] reduce-window(p0, p1), window={size=2 skew=1}, to_apply=add", "f32[4]", "f32[]", before=ADD
    ),
    "field 'scale_mode'": hlo(GEMM + '"scale_mode": 1}', "f32[]"),
    "not a tuple with an element 2": hlo("f32[] negate(p0#2)", "(f32[], f32[])"),
    "--xla_dump_large_constants": hlo("f32[99] constant({...})"),
    "'-1' is not a value": hlo("f8e8m0fnu[] constant(-1)"),
    "result_accuracy that cannot": hlo("f64[] sine(p0), result_accuracy={tolerance={atol=0,rtol=0,ulps=1}}", "f64[]"),
    "result_accuracy that is not": hlo("f32[] negate(p0), result_accuracy={mode=highest}", "f32[]"),
    "attribute 'mystery'": program(["stablehlo.negate %x {mystery = 1}"], X),
    "attribute 'acme.mode'": program(['"stablehlo.add"(%x, %y) {acme.mode = "up"}'], X, X),
    "attribute 'hidden'": program(['"stablehlo.reverse"(%x) <{dimensions = array<i64: 0>, hidden}>'], X),
    "attribute 'largest'": """func.func @main(%x: tensor<4xf32>) {
        %0:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 1, largest = false}}
          : (tensor<4xf32>) -> (tensor<1xf32>, tensor<1xi32>)
        return }""",
    "each precision must be DEFAULT": program(
        [
            "stablehlo.dot_general %x, %y, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST], algorithm = <"
            "lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, "
            "rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>"
        ],
        *[X.reshape(2, 2)] * 2,
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_understood_is_refused_by_name(message):
    with pytest.raises(rp.Error, match=rf"<program>:\d+:\d+: .*{re.escape(message)}"):
        rp.compile(REFUSED[message])


def test_elementwise_ops_take_no_type_that_stablehlo_refuses():
    unary = "abs cbrt ceil count_leading_zeros exponential floor negate not popcnt round_nearest_even sign sqrt"
    binary = "add and atan2 divide maximum multiply power remainder shift_left subtract xor"
    ops = [f"stablehlo.{name} %x" for name in unary.split()] + [f"stablehlo.{name} %x, %y" for name in binary.split()]
    refused = 0
    for op, dtype in itertools.product(ops, [bool, np.int8, np.uint32, np.float16, np.complex64]):
        text = program([op], *[X.astype(dtype)] * op.count("%"))
        try:
            mlir.ir.Module.parse(text, mlir.make_ir_context())
        except mlir.ir.MLIRError:
            refused += 1
            assert tool("rp-translate", "--import-stablehlo", text=text, check=False).returncode == 1, text
    assert refused > 40


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
def test_a_requested_accuracy_is_met(dialect):
    def compiled(accuracy):
        return rp.compile(jax.jit(lambda x: lax.tanh(x, accuracy=accuracy)).lower(x).as_text(dialect))

    x = normal(999)
    correctly_rounded = np.float32([mpmath.tanh(value) for value in x.tolist()])
    for accuracy in (lax.AccuracyMode.HIGHEST, lax.Tolerance(ulps=1), lax.Tolerance(rtol=2e-7)):
        assert_same(compiled(accuracy)(x), correctly_rounded)
    for accuracy in (lax.AccuracyMode.DEFAULT, lax.Tolerance(ulps=3)):
        assert_same(compiled(accuracy)(x), compiled(None)(x))
    with pytest.raises(rp.Error, match="result_accuracy"):
        compiled(lax.Tolerance(rtol=1e-9))


@pytest.mark.parametrize(("narrow", "wide"), [(BF16, np.float32), (np.int8, np.int32), (np.complex64, np.complex128)])
def test_regions_that_widen(narrow, wide):
    n, w = NAMES[np.dtype(narrow)], NAMES[np.dtype(wide)]
    body = f"""({{ ^bb0(%a: tensor<{w}>, %b: tensor<{w}>):
        %c = stablehlo.add %a, %b : tensor<{w}>
        stablehlo.return %c : tensor<{w}> }})"""
    text = f"""func.func @main(%x: tensor<999x{n}>, %s: tensor<{n}>, %i: tensor<999x1xi8>)
        -> (tensor<{w}>, tensor<{w}>, tensor<999x{w}>) {{
      %0 = "stablehlo.reduce"(%x, %s) <{{dimensions = array<i64: 0>}}> {body}
        : (tensor<999x{n}>, tensor<{n}>) -> tensor<{w}>
      %1 = stablehlo.reduce(%x init: %s) applies stablehlo.add across dimensions = [0]
        : (tensor<999x{n}>, tensor<{n}>) -> tensor<{w}>
      %2 = "stablehlo.scatter"(%x, %i, %x) <{{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> {body}
        : (tensor<999x{n}>, tensor<999x1xi8>, tensor<999x{n}>) -> tensor<999x{w}>
      return %0, %1, %2 : tensor<{w}>, tensor<{w}>, tensor<999x{w}>
    }}"""
    generic, compact, scattered = rp.compile(text)(
        np.ones(999, narrow), np.array(2, narrow), np.zeros((999, 1), np.int8)
    )
    assert (generic, compact, scattered.tolist()) == (1001, 1001, [1000] + [1] * 998)


@pytest.mark.parametrize(("result", "wanted"), [("f32", 999), ("bf16", 1000)])
def test_hlo_regions_that_widen(result, wanted):
    text = hlo(f"{result}[] reduce(p0, p1), dimensions={{0}}, to_apply=add", "bf16[999]", "f32[]", before=ADD)
    assert rp.compile(text)(np.ones(999, BF16), 0.0) == wanted


def test_hoisted_constants_are_explained(tmp_path):
    text = program(["stablehlo.add %x, %y"], X, X).replace("%x: tensor<4xf32>", "%x: tensor<4xf32> {jax.const = true}")
    np.save(tmp_path / "x.npy", X)
    assert "JAX_EMBEDDED_CONSTANTS" in tool("rp-run", "-", f"--input={tmp_path}/x.npy", text=text, check=False).stderr
    with pytest.raises(rp.Error, match="JAX has moved 1 closed-over"):
        rp.compile(text)(X)
    assert_same(rp.compile(text)(X + 1, X + 2), X + 3)


@pytest.mark.parametrize("model", ["cpu", "tpu", "gpu"])
@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
def test_import_then_export_gives_the_tags_back(model, dialect):
    def products(a):
        tags = ("high", "default")
        image = lax.conv(a[None, None], a[None, None], (1, 1), "SAME", precision=("default", "highest"))
        return jnp.dot(a, a, precision=tags), jnp.dot(a, a[0], precision=tags), image

    text = jax.jit(products).lower(normal(4, 4)).as_text(dialect)
    imported = tool("rp-translate", f"--import-{dialect}", f"--precision-model={model}", text=text).stdout
    exported = tool("rp-translate", "--export-stablehlo", text=tool("rp-opt", "--rp-fuse", text=imported).stdout).stdout
    pairs = re.findall(r"precision (\w+)>, #stablehlo<precision (\w+)>", exported)
    assert sorted(pairs) == [("DEFAULT", "HIGHEST"), ("HIGH", "DEFAULT"), ("HIGH", "DEFAULT")]
    assert "algorithm" not in exported and "rp." not in exported


def test_the_gpu_takes_the_higher_of_mixed_tags():
    a, b = normal(64, 64), normal(64, 64, seed=1)
    for tags, rounded in ((("highest", "default"), "f32"), (("high", "highest"), "f32"), (("high", "default"), "tf32")):
        got = rp.jit(lambda a, b, tags=tags: jnp.dot(a, b, precision=tags), precision_model="gpu")(a, b)
        assert_same(got, rp.jit(jnp.dot)(rp.round(a, rounded), rp.round(b, rounded)))


@pytest.mark.parametrize("size", [3, 64])
def test_the_gpu_rounds_complex64_to_tf32(size):
    parts = normal(2, size, size)
    a, rounded = (real + 1j * imaginary for real, imaginary in (parts, rp.round(parts, "tf32")))
    text = jax.jit(jnp.dot).lower(a, a).as_text()
    imported = tool("rp-translate", "--import-stablehlo", "--precision-model=gpu", text=text).stdout
    spelled_out = tool("rp-opt", "--rp-expand-precision", text=imported).stdout
    for compiled in (rp.compile(imported), rp.compile(imported, optimize=False), rp.compile(spelled_out)):
        assert relative_error(compiled(a, a), np.complex128(rounded) @ rounded) < 1e-6


@pytest.mark.parametrize("shapes", [((64, 64), (64,)), ((1, 1, 64), (64, 9)), ((64,), (64,)), ((3, 9, 64), (3, 64, 1))])
def test_the_tpu_multiplies_vectors_in_f32(shapes):
    a, b = normal(*shapes[0]), normal(*shapes[1], seed=1)
    assert_same(rp.jit(jnp.matmul, precision_model="tpu")(a, b), rp.jit(jnp.matmul)(a, b))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_both_operands_are_blocked_along_one_summed_index(order):
    def product(summed):
        def dot(a, b):
            return lax.dot_general(a, b, (((0, 2), summed), ((), ())))

        return rp.jit(dot, round="mxfp4", round_at="contractions")

    a, b = normal(40, 3, 35), normal(40, 5, 35) * np.exp(normal(40, 1, 1))
    got = product((order.index(0), order.index(2)))(a, b.transpose(order))
    assert relative_error(got, np.einsum("ikj,ilj->kl", rp.round(a, "mxfp4"), rp.round(b, "mxfp4"))) < 1e-6


def test_a_complex_gemm_with_an_imaginary_alpha():
    config = (
        '{"alpha_real": 2, "alpha_imag": -3, "beta": 4, "dot_dimension_numbers": {"lhs_contracting_dimensions": [2], '
    )
    config += '"rhs_contracting_dimensions": [1], "lhs_batch_dimensions": [0], "rhs_batch_dimensions": [0]}}'
    text = hlo(
        f'c64[2,9,9] custom-call(p0, p0, p0), custom_call_target="__cublas$gemm", backend_config={config}', "c64[2,9,9]"
    )
    a = np.round(3 * normal(2, 9, 9) + 3j * normal(2, 9, 9, seed=1))
    imported = tool("rp-translate", "--import-hlo", text=text).stdout
    assert re.search(
        r"lrp.gemm_bias.*alpha_imag = -3.*batch_size = 2", tool("rp-opt", "--rp-to-lrp", text=imported).stdout
    )
    direct = program(
        [
            "rp.gemm_bias %x, %y, %z, batching_dims = [0] x [0], contracting_dims = [2] x [1], algorithm = 7 "
            "{alpha = 2.0, alpha_imag = -3.0, beta = 4.0, batch_size = 2}"
        ],
        a, a, a,
    )  # fmt: skip
    for got in (rp.compile(text)(a), rp.compile(text, optimize=False)(a), rp.compile(direct)(a, a, a)):
        assert_same(got, (2 - 3j) * (a @ a) + 4 * a)
