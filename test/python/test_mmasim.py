"""Each device's units against MMA-Sim (Xie et al., arXiv 2511.10909), on ordinary and on special operands."""

import itertools
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import rp_mlir as rp
from test_tensor_cores import product
from tools import NAMES, assert_same
from units import BF16, E4M3, E5M2, F16, F32, KINDS, as_tf32, operand

# That module compiles C++ when it is imported, and only its f32 and f64 instructions need it.
sys.modules["mmasim.arithmetic.fma"] = mock.Mock()
from mmasim.amd import MFMA  # noqa: E402
from mmasim.nv_ptx import MMA, WGMMA, TCGen05MMA, TCGen05MMABlockScale  # noqa: E402

FP8, BF8 = ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz
AMD = [
    ("mi100", F16, F16, MFMA("CDNA1", "f32_32x32x8f16")),
    ("mi100", BF16, BF16, MFMA("CDNA1", "f32_32x32x4bf16")),
    ("mi250", F16, F16, MFMA("CDNA2", "f32_32x32x8f16")),
    ("mi250", BF16, BF16, MFMA("CDNA2", "f32_32x32x8bf16_1k")),
    ("mi300", F16, F16, MFMA("CDNA3", "f32_16x16x16_f16")),
    ("mi300", BF16, BF16, MFMA("CDNA3", "f32_16x16x16_bf16")),
    ("mi300", F32, F32, MFMA("CDNA3", "f32_16x16x8_xf32")),
    ("mi300", FP8, FP8, MFMA("CDNA3", "f32_16x16x32_fp8_fp8")),
    ("mi300", BF8, BF8, MFMA("CDNA3", "f32_16x16x32_bf8_bf8")),
    ("mi300", FP8, BF8, MFMA("CDNA3", "f32_16x16x32_fp8_bf8")),
]
NVIDIA = [
    ("v100", F16, F16, MMA("Volta", "m8n8k4.f32.f16.f16.f32")),
    ("t4", F16, F16, MMA("Turing", "m16n8k8.f32.f16.f16.f32")),
    ("a100", F16, F16, MMA("Ampere", "m16n8k16.f32.f16.f16.f32")),
    ("a100", BF16, BF16, MMA("Ampere", "m16n8k16.f32.bf16.bf16.f32")),
    ("a100", F32, F32, MMA("Ampere", "m16n8k8.f32.tf32.tf32.f32")),
    ("l40", BF16, BF16, MMA("Ada Lovelace", "m16n8k16.f32.bf16.bf16.f32")),
    ("l40", E5M2, E4M3, MMA("Ada Lovelace", "m16n8k32.f32.e5m2.e4m3.f32")),
    ("h100", F16, F16, WGMMA("Hopper", "m64n8k16.f32.f16.f16")),
    ("h100", BF16, BF16, WGMMA("Hopper", "m64n8k16.f32.bf16.bf16")),
    ("h100", F32, F32, WGMMA("Hopper", "m64n8k8.f32.tf32.tf32")),
    ("h100+fast", E5M2, E4M3, WGMMA("Hopper", "m64n8k32.f32.e5m2.e4m3")),
    ("b200", BF16, BF16, TCGen05MMA("Blackwell", "m64n8k16.kind::f16.f32.bf16.bf16")),
    ("b200", F32, F32, TCGen05MMA("Blackwell", "m64n8k8.kind::tf32.f32.tf32.tf32")),
    ("b200", E4M3, E5M2, TCGen05MMA("Blackwell", "m64n8k32.kind::f8f6f4.f32.e4m3.e5m2")),
]


def simulated(instruction, x, y):
    """The depth is filled with zeros up to whole steps."""
    own = instruction.arithmetic_op
    extra = -len(y) % (getattr(own, "L_max", None) or own.P)
    x, y = np.pad(x.astype(F32), [(0, 0), (0, extra)]), np.pad(y.astype(F32), [(0, extra), (0, 0)])
    left, right = torch.from_numpy(x).to(instruction.a_type), torch.from_numpy(y).to(instruction.b_type)
    return instruction(left, right, torch.zeros(len(x), y.shape[1])).numpy()


def special(kind, dtype, *shape, seed=0):
    random, info = np.random.default_rng([seed, *shape]), ml_dtypes.finfo(dtype)
    x, few = random.standard_normal(shape), random.random(shape) < 0.01
    if kind == "not finite":
        x[few] = random.choice([np.inf, -np.inf, np.nan, 0], few.sum())
    elif kind == "huge":
        x *= min(2.0**62, float(info.max) / 8) * np.exp2(random.integers(-2, 1, shape))
    elif kind == "tiny":
        x *= max(2.0**-64, float(info.smallest_normal)) * np.exp2(random.integers(-12, 2, shape))
    elif kind == "any exponent":
        x = np.sign(x) * np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, shape))
        x *= random.random(shape) < 0.3
    elif kind == "large first":
        x[(0, slice(None)) if seed else (slice(None), 0)] *= 40
    elif kind == "ties":
        x = np.sign(x) * np.exp2(-random.choice([0, 0, 1, 6, 12, 13, 24, 40], shape).clip(max=-info.minexp))
    with np.errstate(invalid="ignore"):
        return x.astype(F32).astype(dtype)


def cases(left, right, rows=13, depth=165, columns=41):
    for make, kinds in (
        (operand, KINDS),
        (special, ["not finite", "huge", "tiny", "any exponent", "large first", "ties"]),
    ):
        for kind in kinds:
            yield make(kind, left, rows, depth), make(kind, right, depth, columns, seed=1)


@pytest.mark.parametrize(("device", "left", "right", "instruction"), AMD + NVIDIA)
def test_each_unit(device, left, right, instruction):
    kernels = [rp.jit(product, accumulate=device, optimize=optimize, verify_each=True) for optimize in (True, False)]
    for x, y in cases(left, right):
        # NVIDIA's libraries round f32 before the instruction truncates it.
        rounds = left is F32 and not isinstance(instruction, MFMA)
        wanted = simulated(instruction, *(as_tf32(each) if rounds else each for each in (x, y)))
        for kernel in kernels:
            assert_same(np.asarray(kernel(x, y)), wanted)


@pytest.mark.parametrize(("device", "left", "right", "instruction"), [AMD[i] for i in (0, 3, 5, 7)])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((1, 517, 70), {}), ((70, 131, 1), {}), ((9, 3, 9), {}), ((20, 200, 40), {"cpu": "haswell", "threads": 3})],
)
def test_any_shape_on_a_matrix_core(device, left, right, instruction, shape, options):
    kernel = rp.jit(product, accumulate=device, **options)
    for x, y in cases(left, right, *shape):
        assert_same(np.asarray(kernel(x, y)), simulated(instruction, x, y))


@pytest.mark.parametrize("device", ["mi100", "mi250"])
def test_f32_is_a_chain_of_fused_multiply_adds(device):
    kernel, chain = (rp.jit(product, accumulate=each) for each in (device, "f32"))
    for x, y in cases(F32, F32):
        assert_same(np.asarray(kernel(x, y)), np.asarray(chain(x, y)))


def test_a_recipe_in_amds_fp8_sums_its_codes():
    x, y = operand("normal", F32, 8, 256), operand("normal", F32, 256, 16, seed=1)
    got = rp.jit(product, round="f8E4M3FNUZ+scale=tensor", round_at="contractions", accumulate="mi300")(x, y)
    left, right = (abs(each).max() / F32(240) for each in (x, y))
    assert_same(np.asarray(got), simulated(AMD[7][3], (x / left).astype(FP8), (y / right).astype(FP8)) * (left * right))


E2M1, E2M3, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float8_e8m0fnu
PTX = {E2M1: "e2m1", E2M3: "e2m3", E4M3: "e4m3", E5M2: "e5m2"}


def as_tensor(x):
    """In the types of the simulator, which has fp6 and fp4 in bytes."""
    if x.dtype in (E2M1, E2M3):
        return torch.from_numpy(x.view(np.uint8) << 2 * (x.dtype == E2M1))
    return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))


def simulated_blocks(x, y, of_x, of_y):
    """Takes codes and scales with a row for each row or column of the result, and whole steps."""
    block, names = x.shape[1] // of_x.shape[1], f"{PTX[x.dtype.type]}.{PTX[y.dtype.type]}"
    if x.dtype == y.dtype == E2M1:
        step, kind = 64, f"mxf4nvf4.block{block}.f32.{names}.{'ue8m0' if of_x.dtype == E8M0 else 'ue4m3'}"
        codes = [torch.from_numpy(each.astype(F16)) for each in (x, y)]
    else:
        step, kind, codes = 32, f"mxf8f6f4.block32.f32.{names}.ue8m0", [as_tensor(x), as_tensor(y)]
    instruction, total = TCGen05MMABlockScale("Blackwell", f"m128n8k{step}.kind::{kind}"), torch.zeros(len(x), len(y))
    for i in range(0, x.shape[1], step):
        left, right = (each[:, i : i + step] for each in codes)
        alpha, beta = (as_tensor(each)[:, i // block : (i + step) // block] for each in (of_x, of_y))
        total = instruction(left, right.T, total, alpha, beta.T)
    return total.numpy()


def block_program(x, y, of_x, of_y):
    """The global scales of NVFP4 are 3 and 0.7."""
    lines, block = [], x.shape[1] // of_x.shape[1]
    types = [f"tensor<{a.shape[0]}x{a.shape[1]}x{NAMES.get(a.dtype, 'f8E8M0FNU')}>" for a in (x, y, of_x, of_y)]
    wide = [f"tensor<{a.shape[0]}x{a.shape[1]}xf32>" for a in (x, y, of_x, of_y)]
    for i, whole in enumerate((3.0, 0.7)):
        if of_x.dtype == E8M0:
            lines.append(f"%s{i} = rp.convert %a{i + 2} : ({types[i + 2]}) -> {wide[i + 2]}")
        else:
            lines.append(f"%g{i} = rp.constant dense<{whole}> : tensor<1x1xf32>")
            lines.append(
                f"%s{i} = rp.dequantize %a{i + 2}, %g{i}, groups = {list((of_x, of_y)[i].shape)}"
                f" : ({types[i + 2]}, tensor<1x1xf32>) -> {wide[i + 2]}"
            )
        lines.append(
            f"%v{i} = rp.dequantize %a{i}, %s{i}, groups = [1, {block}] : ({types[i]}, {wide[i + 2]}) -> {wide[i]}"
        )
    result = f"tensor<{len(x)}x{len(y)}xf32>"
    return f"""func.func @main({", ".join(f"%a{i}: {each}" for i, each in enumerate(types))}) -> {result} {{
      {" ".join(lines)}
      %r = rp.dot_general %v0, %v1, contracting_dims = [1] x [1] : ({wide[0]}, {wide[1]}) -> {result}
      return %r : {result}
    }}"""


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("left", "right", "scales"),
    [(E4M3, E5M2, E8M0), (E2M3, E2M3, E8M0), (E2M1, E4M3, E8M0), (E2M1, E2M1, E8M0), (E2M1, E2M1, E4M3)],
)
def test_a_b200_applies_block_scales_in_its_unit(left, right, scales, optimize):
    random, kernel, block = np.random.default_rng(0), None, 32 if scales is E8M0 else 16
    for (x, y), (low, high) in zip(
        cases(left, right, 9, 192, 20), itertools.cycle([(-2, 2), (-25, 25), (-72, -60), (50, 66)]), strict=False
    ):
        shapes = (9, 192 // block), (20, 192 // block)
        if scales is E8M0:
            of_x, of_y = ((127 + random.integers(low, high, shape)).astype(np.uint8).view(E8M0) for shape in shapes)
        else:
            of_x, of_y = (random.integers(0, 127, shape, np.uint8).view(E4M3) for shape in shapes)
        of_x[0, 1] = np.nan
        arrays = x, np.ascontiguousarray(y.T), of_x, of_y
        kernel = kernel or rp.compile(block_program(*arrays), accumulate="b200", optimize=optimize, verify_each=True)
        assert_same(kernel(*arrays), simulated_blocks(*arrays) * (F32(1) if scales is E8M0 else F32(3) * F32(0.7)))


@pytest.mark.parametrize(("format", "codes"), [("mxfp8_e4m3", E4M3), ("mxfp4", E2M1), ("nvfp4", E2M1)])
@pytest.mark.parametrize("parts", [1, 2])
def test_a_recipe_in_a_block_format_on_a_b200(format, codes, parts):
    x, y = operand("wide", F16, 8, 224).astype(F32), operand("normal", F32, 224, 16)
    got = rp.jit(product, round=format, round_at="contractions", accumulate=f"b200+split={parts}")(x, y)
    block, top = 16 if format == "nvfp4" else 32, F32(ml_dtypes.finfo(codes).max)
    values, scales, whole = [], [], F32(1)
    for each in (x, y.T):
        largest = abs(each).reshape(len(each), -1, block).max(2)
        if format == "nvfp4":
            own = abs(each).max() / F32(448 * 6)
            scale, whole = (largest / top / own).clip(2**-6).astype(E4M3), whole * own
        else:
            own, scale = 1, np.exp2(np.floor(np.log2(largest)) - np.floor(np.log2(top))).astype(E8M0)
        scaled = each * (1 / own / scale.astype(F32)).repeat(block, 1)
        values.append(np.pad(scaled.clip(-top, top), [(0, 0), (0, 32)]).astype(codes))
        scales.append(np.pad(scale.view(np.uint8), [(0, 0), (0, 32 // block)]).view(scale.dtype))
    sums = [
        simulated_blocks(*(np.ascontiguousarray(np.split(each, parts, 1)[i]) for each in (*values, *scales)))
        for i in range(parts)
    ]
    assert_same(np.asarray(got), sum(sums) * whole)


@pytest.mark.filterwarnings("ignore:.*MX")
@pytest.mark.parametrize("recipe", ["w4a4_nvfp4", "w8a8_mxfp8"])
def test_a_quantized_model_gives_its_block_scales_to_a_b200(recipe):
    torch.manual_seed(0)
    x = torch.randn(64, 512) * torch.randn(512).mul(3).exp()
    with torch.no_grad():
        layer = rp.fit(torch.nn.Sequential(torch.nn.Linear(512, 32, bias=False)), [x], recipe, "nearest")
        inside, after = (rp.jit(layer, accumulate=each)(x) for each in ("b200", "b200+fraction=25"))
    assert 0 < (inside - after).norm() < 1e-5 * after.norm()


def test_what_a_matrix_core_refuses():
    x = operand("normal", E4M3, 8, 8)
    with pytest.raises(rp.Error, match=r"mi300 cannot multiply f8E4M3FN by f8E4M3FN.*f8E4M3FNUZ"):
        rp.jit(product, accumulate="mi300")(x, x)
    with pytest.raises(rp.Error, match="describe only NVIDIA's"):
        rp.jit(product, accumulate="mi100+terms=8")(x, x)
