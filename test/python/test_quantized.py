"""Codes and scales: rp.quantize, rp.dequantize, rp.pack and rp.unpack, and the contractions that take codes."""

import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import gpus
import rp_mlir as rp
import scales
from tools import NAMES, assert_same, normal, run, run_jax, tool, type_of
from upstream import call, run_upstream

F4 = ml_dtypes.float4_e2m1fn
ORDINARY = ["int8+scale=row", "int4+scale=32", "uint4+scale=16+zero_point", "f8E4M3FN+scale=row", "mxfp4"]


def function(inputs, body, results):
    """`body` reads %0, %1, ... and defines %r0, %r1, ... of these types."""
    arguments = ", ".join(f"%{i}: {type_of(x)}" for i, x in enumerate(inputs))
    values, types = ", ".join(f"%r{i}" for i in range(len(results))), ", ".join(results)
    return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}"


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def run_twins(text, inputs, like):
    """Lowers each op's twin as it is, without the passes that expand and fuse."""
    passes = ["--rp-to-lrp", "--lrp-assign-buffers", "--lrp-to-vector", "--convert-scf-to-cf"]
    lowered = tool("rp-opt", *passes, "--rp-vector-to-llvm", "--reconcile-unrealized-casts", text=text)
    return call(lowered.stdout, inputs, like, arena=True)


def pack_bits(patterns, bits):
    stream = (patterns[..., None] >> np.arange(bits)) & 1
    return np.packbits(stream.reshape(*patterns.shape[:-1], -1).astype(np.uint8), axis=-1, bitorder="little")


def values_of(name):
    """The bits of a format, and its value for each pattern."""
    if name == "nf4":
        return 4, scales.NF4.astype(np.float32)
    if match := re.fullmatch(r"(u?)int(\d)", name):
        bits, patterns = int(match[2]), np.arange(2 ** int(match[2]))
        return bits, patterns.astype(np.uint8) if match[1] else (patterns << 8 - bits).astype(np.int8) >> 8 - bits
    dtype = {"f4E2M1FN": F4, "f6E2M3FN": ml_dtypes.float6_e2m3fn, "e5m2": ml_dtypes.float8_e5m2}[name]
    bits = ml_dtypes.finfo(dtype).bits
    return bits, np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32)


@pytest.mark.parametrize(
    "name", ["int2", "uint3", "int4", "uint4", "int5", "int6", "uint7", "nf4", "f4E2M1FN", "f6E2M3FN", "e5m2"]
)
@pytest.mark.parametrize("shape", [(3, 96), (5, 37)])
def test_packing_is_a_little_endian_stream_of_bits(name, shape):
    bits, table = values_of(name)
    patterns = np.random.default_rng(0).choice(np.flatnonzero(table == table), shape)
    codes, packed = table[patterns], pack_bits(patterns, bits)
    c, p, t = type_of(codes), type_of(packed), type_of(codes.T)
    body = f"""
        %r0 = rp.pack %0, format = "{name}" : ({c}) -> {p}
        %r1 = rp.unpack %1, format = "{name}" : ({p}) -> {c}
        %r2 = rp.transpose %r1, dims = [1, 0] : ({c}) -> {t}"""
    got = rp.compile(function([codes, packed], body, [p, c, t])).run([codes, packed])
    for each, wanted in zip(got, [packed, codes, codes.T], strict=True):
        assert_same(each, wanted)


def awkward(shape):
    x = normal(*shape) * np.float32(10.0) ** np.arange(-3, shape[0] - 3, dtype=np.float32)[:, None]
    x[0], x[1, 3], x[2, 40], x[3] = 0, np.nan, np.inf, x[3] * np.float32(1e-43)
    return x


@pytest.mark.parametrize(
    "name",
    [*ORDINARY, "int3+scale=8x2", "int12+scale=tensor", "int8+amax=2", "int4+zero_point+range=-1:3", "nf4+scale=64",
     "nf4+amax=1", "e3m2+subnormals+scale=16", "bf16+scale=row", "fixed8_4+scale=row", "mxint8", "mxfp6_e2m3", "nvfp4",
     "f8E5M2+amax=3", "int4+scale=16+stochastic"],
)  # fmt: skip
def test_stored_codes_dequantize_to_the_bits_of_round(name):
    x = awkward((7, 70))
    rounding = function([x], f'%r0 = rp.round %0, format = "{name}" : {type_of(x)}', [type_of(x)])
    (wanted,) = rp.compile(rounding).run([x])
    quantized = tool("rp-opt", "--rp-quantize", text=rounding).stdout
    # A barrier makes rp store the codes.
    codes, their_type = re.search(r"rp.dequantize (%\w+),.* : \((tensor<.*?>)", quantized).groups()
    barrier = f"%kept = rp.optimization_barrier {codes} : {their_type}\n"
    stored = re.sub(rf"(%\w+ = rp.dequantize ){codes}", barrier + r"\1%kept", quantized)
    assert_same(rp.compile(stored).run([x])[0], wanted)
    if name in ORDINARY:
        assert_same(run_twins(quantized, [x], [wanted])[0], wanted)
    frozen = rp.compile(rounding, frozen=True, weight_argnums=[0])
    assert_same(frozen.run([x])[0], wanted)


@pytest.mark.parametrize("groups", [(1, 8), (1, 48), (3, 1), (2, 32), (5, 100)])
@pytest.mark.parametrize("shift", ["none", "zero points", "offsets"])
def test_dequantize(groups, shift):
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (5, 100), np.uint8)
    counts = [-(-size // group) for size, group in zip(codes.shape, groups, strict=True)]
    inputs = [codes, normal(*counts).astype(np.float16)]
    inputs += {"none": [], "zero points": [random.integers(0, 256, counts, np.uint8)], "offsets": [normal(*counts)]}[
        shift
    ]
    whole = [np.kron(each.astype(np.float32), np.ones(groups, np.float32))[:5, :100] for each in inputs[1:]]
    wanted = (codes - whole[1] if shift == "zero points" else codes) * whole[0]
    wanted = wanted + whole[1] if shift == "offsets" else wanted
    operands, types = ", ".join(f"%{i}" for i in range(len(inputs))), ", ".join(map(type_of, inputs))
    body = f"%r0 = rp.dequantize {operands}, groups = {list(groups)} : ({types}) -> {type_of(wanted)}"
    text = function(inputs, body, [type_of(wanted)])
    assert_same(rp.compile(text).run(inputs)[0], wanted)
    if groups == (2, 32):
        assert_same(run_upstream(text, inputs, [wanted])[0], wanted)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, ml_dtypes.float8_e4m3fn])
def test_quantize_with_given_scales(dtype):
    x, scale = normal(4, 50) * 200, np.float32([[0.5], [1], [0.37], [1e-8]])
    inputs, wanted = [x, scale], x / scale
    if dtype != ml_dtypes.float8_e4m3fn:
        inputs.append(np.array([[3], [0], [100], [1]], dtype))
        wanted = np.rint(wanted + inputs[2].astype(np.float32)).astype(np.float64)
    info = ml_dtypes.finfo(dtype) if len(inputs) == 2 else np.iinfo(dtype)
    wanted = np.clip(wanted, float(info.min), float(info.max)).astype(dtype)
    given, types = ", ".join(f"%{i}" for i in range(1, len(inputs))), ", ".join(map(type_of, inputs))
    body = f"%r0 = rp.quantize %0 ({given}), groups = [1, 50] : ({types}) -> {type_of(wanted)}"
    assert_same(rp.compile(function(inputs, body, [type_of(wanted)])).run(inputs)[0], wanted)


def sum_of_blocks(a, b, a_scales, b_scales, block):
    """The arithmetic of docs/semantics.md, for codes whose sums are exact. There is a scale for each code."""
    total = np.float32(0)
    for first in range(0, a.shape[-1], block):
        terms = slice(first, first + block)
        exact = a[..., terms].astype(np.float64) @ b[..., terms].astype(np.float64).swapaxes(-1, -2)
        scaled = (exact + 0).astype(np.float32) * (a_scales[..., :, None, first] * b_scales[..., None, :, first])
        total = total + scaled if block < a.shape[-1] else scaled
    return total


def scaled_dot(rows, depth, columns, blocks, kind, transposed=False, batch=()):
    """A program, its inputs and its result. The right operand is packed unless it has 8 bits."""
    random = np.random.default_rng([rows, depth, columns])
    has_zeros = kind.startswith("u")
    bits, table = values_of(kind)
    lhs = values_of(kind if kind.startswith("f") else "uint8" if has_zeros else "int8")[1]
    if kind == "f4E2M1FN":
        lhs, table = lhs.astype(F4), table.astype(F4)
    a, patterns = random.choice(lhs, (*batch, rows, depth)), random.integers(0, 2**bits, (*batch, columns, depth))
    counts = [(*batch, lines, -(-depth // block)) for lines, block in zip((rows, columns), blocks, strict=True)]
    own = [random.uniform(0.1, 2, counts[0]).astype(np.float32), random.normal(size=counts[1]).astype(np.float16)]
    zeros = [random.choice(each, count) for each, count in zip((lhs, table), counts, strict=True)] * has_zeros

    def spread(pair):
        return [np.repeat(x.astype(np.float32), block, -1)[..., :depth] for x, block in zip(pair, blocks, strict=True)]

    shifts = spread(zeros) if has_zeros else [0, 0]
    block = int(np.gcd.reduce([each for each in blocks if each < depth] or [depth]))
    wanted = sum_of_blocks(np.float32(a) - shifts[0], np.float32(table[patterns]) - shifts[1], *spread(own), block)

    def laid(x):
        return np.ascontiguousarray(x.swapaxes(-1, -2)) if transposed else x

    ones, last = [1] * len(batch), len(batch) + 1
    inputs = [a, pack_bits(laid(patterns), bits), own[0], laid(own[1]), *zeros[:1], *map(laid, zeros[1:])]
    codes = tensor(laid(patterns).shape, NAMES[table.dtype])
    groups = [[*ones, 1, blocks[0]], [*ones, *([blocks[1], 1] if transposed else [1, blocks[1]])]]
    body = f"""
        %w = rp.unpack %1, format = "{kind}" : ({type_of(inputs[1])}) -> {codes}
        %r0 = rp.dot_general %0, %w, {"batching_dims = [0] x [0], " * len(batch)}
            contracting_dims = [{last}] x [{last - transposed}] scales(%2, %3) {"zero_points(%4, %5)" * has_zeros}
            {{lhs_groups = array<i64: {str(groups[0])[1:-1]}>, rhs_groups = array<i64: {str(groups[1])[1:-1]}>}}
            : ({", ".join([type_of(a), codes, *map(type_of, inputs[2:])])}) -> {type_of(wanted)}"""
    return function(inputs, body, [type_of(wanted)]), inputs, wanted


DOTS = [
    # A few rows.
    (1, 256, 43, (32, 32), "int4"), (3, 512, 64, (128, 64), "uint4"), (1, 96, 9, (16, 16), "int6"),
    (2, 2048, 24, (2048, 2048), "int8"), (1, 256, 3000, (256, 32), "int5"), (40, 64, 1, (32, 32), "int4"),
    # Register tiles.
    (70, 1056, 50, (32, 32), "int4"), (13, 300, 600, (128, 128), "uint8"), (200, 72, 17, (8, 8), "int3"),
    (9, 1100, 200, (1100, 1100), "int8"), (33, 77, 35, (77, 16), "uint4"), (30, 1280, 20, (512, 512), "int2"),
    (50, 528, 40, (16, 16), "f4E2M1FN"), (1, 128, 100, (32, 32), "f4E2M1FN"), (6, 1024, 300, (32, 32), "int4"),
    (50, 528, 40, (16, 16), "f6E2M3FN"), (1, 128, 100, (32, 32), "f6E2M3FN"), (20, 64, 20, (64, 64), "f4E2M1FN"),
    # Blocks that become plain dots, and small products.
    (20, 100, 20, (48, 24), "uint4"), (20, 2100, 9, (1050, 1050), "int8"), (1, 256, 30, (128, 128), "f6E2M3FN"),
    (20, 64, 20, (64, 64), "f6E2M3FN"), (3, 40, 2, (8, 8), "int4"), (2, 3, 2, (3, 3), "int8"),
]  # fmt: skip


@pytest.mark.parametrize("case", DOTS, ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_dot_of_codes(case, transposed):
    text, inputs, wanted = scaled_dot(*case, transposed)
    assert_same(rp.compile(text).run(inputs)[0], wanted)


@pytest.mark.parametrize("case", [DOTS[0], DOTS[7], DOTS[9], DOTS[12], DOTS[15]], ids=str)
@pytest.mark.parametrize("way", ["batched", "unoptimized", "linalg", "gpu", "sse", "twin"])
def test_each_lowering_of_a_dot_of_codes(case, way):
    rows, depth, columns, *rest = case
    text, inputs, wanted = scaled_dot(rows, depth, min(columns, 43), *rest, batch=(2,) * (way == "batched"))
    if way == "linalg":
        (got,) = run_upstream(text, inputs, [wanted])
    elif way == "twin":
        (got,) = run_twins(text, inputs, [wanted])
    elif way == "gpu":
        with gpus.driver():
            (got,) = run(text, inputs, ["--device=cuda"])
    else:
        (got,) = run(text, inputs, {"unoptimized": ["--optimize=false"], "sse": ["--cpu=x86-64"]}.get(way, []))
    assert_same(got, wanted)


@pytest.mark.parametrize("cpu", [None, "x86-64-v3", "x86-64"])
@pytest.mark.parametrize("kind", ["int4", "uint4", "int8", "uint8", "f4E2M1FN"])
@pytest.mark.parametrize(
    ("depth", "block"), [(576, 576), (640, 128), (1024, 512), (384, 32), (256, 8), (592, 32), (330, 256)]
)
def test_one_row_times_blocks_that_fit_vectors(depth, block, kind, cpu):
    text, inputs, wanted = scaled_dot(1, depth, 70, (block, block), kind)
    assert_same(rp.compile(text, cpu=cpu).run(inputs)[0], wanted)


@pytest.mark.parametrize("cpu", [None, "x86-64-v3", "x86-64"])
@pytest.mark.parametrize("seed", range(24))
def test_dots_of_codes_of_any_shape_and_layout(seed, cpu):
    random = np.random.default_rng(seed)
    rows, columns = (int(random.choice(each)) for each in ([1, 2, 7, 13, 101], [3, 8, 17, 32, 70]))
    depth = int(random.choice([24, 32, 96, 290, 576, 1030]))
    block = min(depth, int(random.choice([8, 16, 32, 128, 512, depth])))
    kind = ["int4", "uint4", "int8", "uint8", "int3", "f4E2M1FN"][seed % 6]
    text, inputs, wanted = scaled_dot(rows, depth, columns, (block, block), kind, seed >= 18, (2,) * (seed % 5 == 0))
    assert_same(rp.compile(text, cpu=cpu).run(inputs)[0], wanted)


# Each takes a matrix of 40 x 320 from a stack of three.
VIEWS = {
    "an expert": lambda x: x[1],
    "a transposed expert": lambda x: x[2].T,
    "rows of two experts": lambda x: x.reshape(120, 320)[30:70],
    "every third row": lambda x: x.reshape(120, 320)[1::3],
    "part of each row": lambda x: x.reshape(60, 640)[:40, 3:323],
    "reversed": lambda x: x[0, ::-1],
}


@pytest.mark.parametrize("cpu", [None, "x86-64-v3"])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("left", "right"), [("int8", "int8"), ("uint8", "uint8"), ("int8", "int4"), ("int8", "uint4")])
def test_byte_instructions_never_saturate(left, right, view, cpu):
    random, (bits, table) = np.random.default_rng(0), values_of(right)
    patterns = random.integers(0, 2**bits, (3, 40, 320))
    a = random.choice(values_of(left)[1], (7, 320))
    a[0], a[1], patterns[:, ::4], patterns[:, 1::4] = a.min(), a.max(), table.argmin(), table.argmax()
    b, packed = table[patterns], pack_bits(patterns, bits)

    def multiply(a, b):
        matrix = VIEWS[view](b)
        return lax.dot_general(a, matrix, (([1], [matrix.shape.index(320)]), ([], [])), preferred_element_type=np.int32)

    wanted = np.asarray(multiply(a.astype(np.int32), b.astype(np.int32)))
    callee = tool("rp-translate", "--import-stablehlo", text=jax.jit(multiply).lower(a, b).as_text()).stdout
    body = f"""
        %b = rp.unpack %1, format = "{right}" : ({type_of(packed)}) -> {type_of(b)}
        %r0 = func.call @multiply(%0, %b) : ({type_of(a)}, {type_of(b)}) -> {type_of(wanted)}"""
    main = function([a, packed], body, [type_of(wanted)])
    text = callee.replace("func.func public @main", main + "\nfunc.func private @multiply")
    assert_same(rp.compile(text, cpu=cpu).run([a, packed])[0], wanted)


@pytest.mark.parametrize("rows", [1, 20])
def test_offsets_multiply_the_sums_of_the_other_operands_groups(rows):
    # All these values and their sums are exact in f32.
    random = np.random.default_rng(0)
    a, b = random.integers(-8, 8, (rows, 64), np.int8), random.integers(0, 16, (30, 64), np.uint8)
    of_a, of_b, offsets = (np.float32(random.integers(-8, 8, (lines, 2))) / 4 for lines in (rows, 30, 30))
    inputs = [a, of_a, b, of_b, offsets]
    x, w = a * of_a.repeat(32, 1), b * of_b.repeat(32, 1) + offsets.repeat(32, 1)
    types = list(map(type_of, inputs))
    body = f"""
        %x = rp.dequantize %0, %1, groups = [1, 32] : ({", ".join(types[:2])}) -> {type_of(x)}
        %w = rp.dequantize %2, %3, %4, groups = [1, 32] : ({", ".join(types[2:])}) -> {type_of(w)}
        %r0 = rp.dot_general %x, %w, contracting_dims = [1] x [1] {{rp.takes_codes}}
            : ({type_of(x)}, {type_of(w)}) -> {type_of(x @ w.T)}"""
    np.testing.assert_array_equal(rp.compile(function(inputs, body, [type_of(x @ w.T)])).run(inputs)[0], x @ w.T)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("depth", [4096, 140_000])
def test_integer_sums_are_exact(rows, depth):
    x, w = np.full((rows, depth), 127, np.float32), np.full((8, depth), 127, np.float32)
    x[:, 1::3], w[:, 2::5] = 125, 123
    got = rp.jit(jnp.inner, round="int8+scale=row", round_at="contractions")(x, w)
    assert_same(np.asarray(got), (x.astype(np.int64) @ w.astype(np.int64).T).astype(np.float32))


def codes_and_scales(x, name, group):
    """There is a scale for each code."""
    blocks = x.reshape(len(x), -1, group)
    each = np.repeat(abs(blocks).max(-1) / np.float32(scales.largest(name)), group, -1)
    return scales.elements(x / each, name), each


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("name", ["int4", "int5", "f4E2M1FN"])
def test_a_recipe_sums_codes_and_scales_the_sums(rows, frozen, name):
    x, w = normal(rows, 128), normal(40, 128, seed=1)
    (a, of_a), (b, of_b) = codes_and_scales(x, "int8", 64), codes_and_scales(w, name, 32)
    recipe = {"weights": f"{name}+scale=32", "activations": "int8+scale=64"}
    product = rp.jit(lambda w, x: x @ w.T, recipe=recipe, weight_argnums=0, frozen=frozen)
    assert_same(np.asarray(product(w, x)), sum_of_blocks(a, b, of_a, of_b, 32))


@pytest.mark.parametrize("name", ["int4", "int8"])
@pytest.mark.parametrize(("block", "depth"), [(16, 32), (16, 48), (16, 64), (32, 64), (32, 96), (48, 96), (64, 192)])
def test_a_few_rows_with_blocks_that_fit_vectors_in_each_way(name, block, depth):
    x, w = normal(3, depth), normal(43, depth, seed=1)
    (a, of_a), (b, of_b) = codes_and_scales(x, "int8", block), codes_and_scales(w, name, block)
    recipe = {"weights": f"{name}+scale={block}", "activations": f"int8+scale={block}"}
    product = rp.jit(lambda w, x: x @ w.T, recipe=recipe, weight_argnums=0, frozen=True)
    assert_same(np.asarray(product(w, x)), sum_of_blocks(a, b, of_a, of_b, block))


@pytest.mark.parametrize("how", ["formats", "recipes"])
def test_a_sweep_measures_the_bits_that_jit_gives(how):
    x, w, name = normal(20, 128), normal(40, 128, seed=1), "int4+scale=32"
    wanted = np.asarray(rp.jit(jnp.inner, round=name, round_at="contractions")(x, w))
    seen = []

    def metric(output, *_):
        seen.append(np.array(output))
        return 1.0

    candidates = (
        {"formats": [name], "round_at": "contractions"} if how == "formats" else {"recipes": [{"contractions": name}]}
    )
    rp.sweep(jnp.inner, x, w, metric=metric, **candidates)
    assert any(np.array_equal(output, wanted) for output in seen)


def test_a_programs_own_roundings_are_multiplied_as_values():
    x, w = normal(20, 64), normal(30, 64, seed=1)
    got = rp.jit(lambda x, w: jnp.inner(rp.round(x, "int4+scale=32"), rp.round(w, "int4+scale=32")))(x, w)
    wanted = rp.jit(jnp.inner)(scales.scaled(x, "int4", 32), scales.scaled(w, "int4", 32))
    assert_same(np.asarray(got), np.asarray(wanted))


@pytest.mark.parametrize("name", ["int8+amax=3", "uint8+zero_point+range=-2:3", "f8E4M3FN+amax=3", *ORDINARY])
def test_a_nan_reaches_only_its_own_row_of_a_product(name):
    x = normal(12, 64)
    x[5, 7] = np.nan
    got = rp.jit(jnp.inner, round=name, round_at="contractions")(x, normal(9, 64))
    np.testing.assert_array_equal(np.isnan(got), np.broadcast_to(np.arange(12)[:, None] == 5, (12, 9)))


@pytest.mark.parametrize("name", [*ORDINARY, "int8+scale=tensor", "int8+amax=3", "bf16+scale=row", "int12+scale=row"])
def test_a_convolution_of_codes_is_close_to_one_of_their_values(name):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (2, 1), "SAME", rhs_dilation=(1, 2), feature_group_count=2)

    inputs, flags = (normal(2, 80, 7, 6), normal(10, 40, 3, 2)), [f"--round={name}", "--round-at=contractions"]
    (got,) = run_jax(convolve, *inputs, flags=flags)
    # With an accumulator format, the dequantized values are multiplied.
    (wanted,) = run_jax(convolve, *inputs, flags=[*flags, "--accumulate=f32"])
    np.testing.assert_allclose(got, wanted, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("name", [*ORDINARY, "int3+scale=8", "nf4+scale=64", "nvfp4", "int6+scale=48"])
def test_frozen_codes_give_the_bits_of_their_values(rows, name):
    x, w = normal(rows, 192), normal(70, 192, seed=1)
    got = rp.jit(lambda w, x: jnp.inner(x, w), recipe={"weights": name}, weight_argnums=0, frozen=True)(w, x)
    assert_same(np.asarray(got), np.asarray(rp.jit(jnp.inner)(x, rp.round(w, name))))
