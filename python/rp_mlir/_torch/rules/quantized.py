"""The rules for rp's own ops on quantized values."""

from collections.abc import Sequence

import torch

from ..builder import current, quoted
from ..sizes import listed
from ..values import Shape, Value, emit, full, names, type_text, wide
from .contraction import dot
from .table import Call, rule


def _codes(text: str, operands: Sequence[Value], shape: Shape, element: str, attributes: str = "") -> Value:
    """Emits an op whose element type PyTorch may lack. Only `rp.dequantize` and `rp.convert` may take the result."""
    type = type_text(shape, element)
    tail = f": ({', '.join(operand.ssa.type for operand in operands)}) -> {type}"
    return Value(shape, torch.bits8, current.get().emit(text, tail, [type], attributes)[0])


def _code_type(format: str) -> str:
    return "i8" if format.startswith("int") else "ui8" if format.startswith("uint") else format


def _dequantize(call: Call, codes: Value, scales: Value, shifts: Value | None, groups: Sequence[int]) -> Value:
    operands = [codes, scales, *([shifts] if shifts else [])]
    return emit(f"rp.dequantize {names(operands)}, groups = [{listed(groups)}]", operands, call.shape, call.dtype)


@rule("rp::pack")
def pack(call: Call, codes: Value, format: str, _: int) -> Value:
    return emit(f"rp.pack {codes}, format = {quoted(format)}", [codes], call.shape, call.dtype)


@rule("rp::decode")
def decode(
    call: Call,
    codes: Value,
    shape: Sequence[int],
    format: str | None,
    code_type: torch.dtype | None,
    scales: Value | None,
    shifts: Value | None,
    groups: Sequence[int],
    dtype: torch.dtype,
) -> Value:
    if format:
        unpack = f"rp.unpack {codes}, format = {quoted(format)}"
        if scales is None or code_type:
            codes = emit(unpack, [codes], shape, code_type or dtype)
        else:
            codes = _codes(unpack, [codes], call.shape, _code_type(format))
    return codes if scales is None else _dequantize(call, codes, scales, shifts, groups)


@rule("rp::rescale")
def rescale(
    call: Call, x: Value, format: str, scales: Value, zero_points: Value | None, groups: Sequence[int], _: object
) -> Value:
    one, limits = full((1,) * x.rank, 1, x.dtype), ""
    if format.startswith("int"):
        half = 2 ** (int(format.removeprefix("int")) - 1)
        limits = f"range = array<i64: {-half}, {half - 1}>"
    codes = _codes(
        f"rp.quantize {x} ({one}), groups = [{listed(x.shape)}]", [x, one], x.shape, _code_type(format), limits
    )
    return _dequantize(call, codes, scales, zero_points, groups)


@rule("rp::straight_through")
def straight_through(call: Call, x: Value, rounded: Value) -> Value:
    return rounded


@rule("rp::linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None, takes_codes: bool) -> Value:
    product = dot(x, weight, (-1, -1), marks=["takes_codes"] * takes_codes)
    return product if bias is None else product + wide(bias)
