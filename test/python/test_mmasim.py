"""Each device's units against MMA-Sim (Xie et al., arXiv 2511.10909), on ordinary and on special operands."""

import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import rp_mlir as rp
from test_tensor_cores import product
from tools import assert_same
from units import BF16, E4M3, E5M2, F16, F32, KINDS, as_tf32, operand

# That module compiles C++ when it is imported, and only its f32 and f64 instructions need it.
sys.modules["mmasim.arithmetic.fma"] = mock.Mock()
from mmasim.amd import MFMA  # noqa: E402
from mmasim.nv_ptx import MMA, WGMMA, TCGen05MMA  # noqa: E402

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


def test_what_a_matrix_core_refuses():
    x = operand("normal", E4M3, 8, 8)
    with pytest.raises(rp.Error, match=r"mi300 cannot multiply f8E4M3FN by f8E4M3FN.*f8E4M3FNUZ"):
        rp.jit(product, accumulate="mi300")(x, x)
    with pytest.raises(rp.Error, match="describe only NVIDIA's"):
        rp.jit(product, accumulate="mi100+terms=8")(x, x)
