"""The option `split` of an accumulator, against sums of the parts that are computed one by one."""

import functools

import numpy as np
import pytest
import torch
from jax import lax

import rp_mlir as rp
from test_tensor_cores import product
from tools import assert_same, tool
from torch_models import language_model, tokens
from units import BF16, E4M3, F16, F32, H100, H100_FAST, H100_FP8, operand, unit_dot


def in_parts(dot, x, y, length):
    parts = [np.asarray(dot(x[:, i : i + length], y[i : i + length])) for i in range(0, len(y), length)]
    return functools.reduce(np.add, parts)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("device", "dtype", "unit", "depth", "length"),
    [
        ("h100+split=4", BF16, H100, 1024, 256),
        ("h100+split=4", BF16, H100, 300, 80),
        ("h100+split=64", BF16, H100, 40, 16),
        ("h100+split=2", BF16, H100, 16, 16),
        ("h100+split=3", E4M3, H100_FP8, 1000, 352),
        ("h100+fast+split=2", E4M3, H100_FAST, 1000, 512),
    ],
)
def test_a_tensor_core(device, dtype, unit, depth, length, optimize):
    x, y = operand("normal", dtype, 9, depth), operand("normal", dtype, depth, 20)
    got = rp.jit(product, accumulate=device, optimize=optimize, verify_each=True)(x, y)
    assert_same(np.asarray(got), in_parts(functools.partial(unit_dot, unit=unit), x, y, length))


@pytest.mark.parametrize(
    ("accumulator", "length"), [("bf16", 34), ("f16+toward_zero", 34), ("mi300", 40), ("mi100", 36)]
)
def test_other_accumulators(accumulator, length):
    x, y = operand("normal", F16, 9, 100), operand("normal", F16, 100, 20)
    whole, got = rp.jit(product, accumulate=accumulator), rp.jit(product, accumulate=f"{accumulator}+split=3")(x, y)
    assert_same(np.asarray(got), in_parts(whole, x, y, length))
    assert (got != whole(x, y)).any()


def test_a_depth_of_two_dimensions_with_a_batch_and_a_narrow_result():
    x, y = operand("normal", BF16, 5, 2, 7, 20), operand("normal", BF16, 20, 3, 5, 2)
    got = rp.jit(lambda x, y: lax.dot_general(x, y, (((0, 3), (2, 0)), ((1,), (3,)))), accumulate="h100+split=3")(x, y)
    lhs, rhs = x.transpose(1, 2, 0, 3).reshape(2, 7, 100), y.transpose(3, 2, 0, 1).reshape(2, 100, 3)
    wanted = [in_parts(functools.partial(unit_dot, unit=H100), *pair, 48) for pair in zip(lhs, rhs, strict=True)]
    assert_same(np.asarray(got), np.stack(wanted).astype(BF16))


@pytest.mark.parametrize("groups", [{}, {"feature_group_count": 2}, {"batch_group_count": 2}])
def test_a_convolution_is_split_by_window_position_and_then_by_feature(groups):
    features = 4 // groups.get("feature_group_count", 1)
    x, w = operand("normal", F32, 2, 4, 7, 6), operand("normal", F32, 3, 2, features, 6)
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=(2, 1),
        padding=((1, 2), (-1, 1)),
        lhs_dilation=(1, 2),
        rhs_dilation=(2, 1),
        dimension_numbers=("NCHW", "HWIO", "NHCW"),
        **groups,
    )
    part = np.arange(6 * features).reshape(3, 2, features, 1) // -(-6 * features // 5)
    parts = [np.asarray(rp.jit(convolve, accumulate="bf16")(x, w * (part == i))) for i in range(part.max() + 1)]
    assert_same(np.asarray(rp.jit(convolve, accumulate="bf16+split=5")(x, w)), functools.reduce(np.add, parts))


@pytest.mark.parametrize("scale", ["row", "32"])
def test_codes_are_split_before_one_scale_and_between_blocks(scale):
    x, y = operand("normal", F32, 8, 224), operand("normal", F32, 224, 16)
    rounded = functools.partial(rp.jit, product, round=f"f8E4M3FN+scale={scale}", round_at="contractions")
    if scale == "row":
        left, right = abs(x).max(1, keepdims=True) / F32(448), abs(y).max(0) / F32(448)
        codes = (x / left).astype(E4M3), (y / right).astype(E4M3)
        wanted = in_parts(functools.partial(unit_dot, unit=H100_FAST), *codes, 96) * (left * right)
    else:
        wanted = in_parts(rounded(accumulate="h100+fast"), x, y, 96)
    assert_same(np.asarray(rounded(accumulate="h100+fast+split=3")(x, y)), wanted)


def test_the_parts_of_a_stochastic_sum_are_independent():
    x, y = np.ones((64, 2), F32), np.full((2, 64), 1 + 2**-8, F32)
    assert set(np.unique(rp.jit(product, accumulate="bf16+stochastic+split=2")(x, y))) == {2, 2 + 2**-7, 2 + 2**-6}


def test_a_model_has_the_bits_of_its_exact_shape_at_any_length():
    model, options = language_model("Llama"), {"recipe": "fp8", "accumulate": "h100+split=2"}
    compiled = rp.jit(model, **options)
    with torch.no_grad():
        for length in (5, 23, 40):
            assert compiled(tokens(1, length)).logits.equal(rp.jit(model, **options)(tokens(1, length)).logits)


def test_the_option_survives_as_text():
    text = """func.func @main(%x: tensor<4x8xf32>, %y: tensor<8x4xf32>) -> tensor<4x4xf32> {
      %r = rp.dot %x, %y : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
      return %r : tensor<4x4xf32>
    }"""
    x, y = operand("normal", F32, 4, 8), operand("normal", F32, 8, 4)
    written = tool("rp-opt", "--rp-accumulate=format=bf16+split=2", text=text).stdout
    assert_same(rp.compile(written)(x, y), in_parts(rp.jit(product, accumulate="bf16"), x, y, 4))


@pytest.mark.parametrize("text", ["h100+split=0", "h100+split=65", "bf16+split", "bf16+split=2+split=2", "f16+split=x"])
def test_a_bad_number_of_parts(text):
    with pytest.raises(rp.Error, match="whole number from 1 to 64"):
        rp.jit(product, accumulate=text)(*[np.ones((2, 2), F32)] * 2)
