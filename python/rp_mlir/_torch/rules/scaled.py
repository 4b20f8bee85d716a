"""Products of fp8 matrices, whose scales are applied to the sums."""

from typing import Any

import torch

from ..shape_ops import repeat_each, reshape, slice_dim, transpose
from ..values import Value, apply, convert, full, type_of
from .contraction import dot
from .table import Call, rule

# How many terms or rows share one scale, when the scales are per block.
_BLOCK = 128
# ScalingType's TensorWise and RowWise.
_WHOLE_ROWS = {0, 1}


def _for_each_row(scales: Value, rows: int) -> Value:
    return scales if scales.shape[0] in (1, rows) else slice_dim(repeat_each(scales, 0, _BLOCK), 0, range(rows))


def _product(call: Call, x: Value, y: Value, of_x: Value, of_y: Value, bias: Value | None) -> Value:
    """Each operand's scales have a column for each block of terms."""
    if of_x.dtype != torch.float32 or of_y.dtype != torch.float32:
        raise NotImplementedError("is not supported with the swizzled scales of MX and NVFP4; a recipe rounds to those")
    lhs, rhs = (type_of((), each.dtype).removeprefix("tensor<").removesuffix(">") for each in (x, y))
    algorithm = (
        f"lhs_precision_type = {lhs}, rhs_precision_type = {rhs}, accumulation_type = f32, lhs_component_count = 1, "
        "rhs_component_count = 1, num_primitive_operations = 1, "
        f"allow_imprecise_accumulation = {str(bool(call.arguments['use_fast_accum'])).lower()}"
    )
    (rows, depth), columns, blocks = x.shape, y.shape[1], of_x.shape[1]
    is_by_rows = blocks == 1 and of_y.shape[0] == columns and of_x.count + of_y.count > 2
    of_x, of_y = _for_each_row(of_x, rows), transpose(_for_each_row(of_y, columns), [1, 0])
    total = full(call.shape, 0, torch.float32)
    # Each kind of scale is applied in the order that PyTorch's kernel was measured to use on an H100.
    for block in range(blocks):
        terms = range(depth) if blocks == 1 else range(block * _BLOCK, min((block + 1) * _BLOCK, depth))
        own = range(block, block + 1)
        left, right = slice_dim(of_x, 1, own), slice_dim(of_y, 0, own)
        part = dot(slice_dim(x, 1, terms), slice_dim(y, 0, terms), algorithm=algorithm)
        if is_by_rows:
            total = part * right * left
        else:
            total = apply("fma", part, left * right, total) if block else part * (left * right)
    return total if bias is None else total + reshape(convert(bias, torch.float32), (columns,))


def _as_matrix(scales: Value) -> Value:
    return scales if scales.rank == 2 else reshape(scales, (scales.count, 1))


@rule("_scaled_mm")
def scaled_product(call: Call, x: Value, y: Value, of_x: Value, of_y: Value, bias: Value | None, *_: object) -> Value:
    if call.arguments["scale_result"] is not None and call.dtype.itemsize == 1:
        raise NotImplementedError("is not supported with scale_result")
    return _product(call, x, y, _as_matrix(of_x), transpose(_as_matrix(of_y), [1, 0]), bias)


@rule("_scaled_mm_v2")
def scaled_product_by_recipe(call: Call, x: Value, y: Value, *rest: Any) -> Value:
    of_x, kinds_of_x, _, of_y, kinds_of_y, _, bias, _, summed, _ = rest
    if not {*kinds_of_x, *kinds_of_y} <= _WHOLE_ROWS or list(summed) not in ([], [1, 0]):
        raise NotImplementedError("is supported with a scale for each tensor or row; for blocks, use torch._scaled_mm")
    return _product(call, x, y, reshape(of_x[0], (of_x[0].count, 1)), reshape(of_y[0], (of_y[0].count, 1)), bias)
