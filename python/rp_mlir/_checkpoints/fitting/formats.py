"""Turns a recipe's formats, and the arrays that a fit gives, into the parts of a quantized model."""

import math
from collections.abc import Sequence

import torch

from ..._core.formats import FormatFacts
from ..inputs import FP4, FP8, Dynamic, InputRule, Rounded, Static
from ..schemes.layer import nvfp4_inputs
from ..tensors import Encoded
from ..weights import Weight

# NVFP4's largest scale times its largest code.
_NVFP4_TOP = 448.0 * 6
_SCALE_TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
_MX_NAMES = {FP4: "mxfp4", FP8: "mxfp8_e4m3"}
# The range of an input that was always 0. It is narrow, because the experts of a mixture share the widest one.
_UNSEEN = 2.0**-6


def _scalar(value: float) -> torch.Tensor:
    return torch.full((1, 1), value, dtype=torch.float32)


def _groups_of(format: FormatFacts, shape: tuple[int, int]) -> tuple[int, int]:
    rows, columns = {"tensor": shape, "row": (1, shape[1])}.get(format.scaling, format.block)
    return min(rows, shape[0]), min(columns, shape[1])


def _nvfp4_scales(format: FormatFacts, scales: torch.Tensor, amax: float) -> Encoded:
    """Takes the products of the two levels of scales, and returns the levels."""
    # Rounded to f32, a product with this f64 reciprocal has the bits of the quotient.
    reciprocal = 1 / (_NVFP4_TOP * (1 / _scalar(amax))).double()
    whole = reciprocal if format.has_global_scale else _scalar(amax) / _NVFP4_TOP
    codes = (scales / whole.to(scales.device)).clamp(max=torch.finfo(torch.float8_e4m3fn).max).to(torch.float8_e4m3fn)
    return Encoded(codes, tuple(codes.shape), None, whole, tuple(codes.shape))


def weight_of(format: FormatFacts, shape: tuple[int, int], arrays: Sequence[torch.Tensor], amax: float) -> Weight:
    """`arrays` and `amax` are the fields of `FittedWeight`, in Study/Fit.h."""
    codes, scales, *zero_points = arrays
    groups, element = _groups_of(format, shape), format.element
    values = Encoded(codes, shape, None, scales.to(_SCALE_TYPES.get(format.scale_type, torch.float32)), groups)
    if codes.dtype != torch.uint8:
        if zero_points:
            values = values._replace(data=codes.short(), shifts=zero_points[0].short())
        return Weight(values, format.text)
    if element == FP8:
        values = values._replace(data=codes.view(torch.float8_e4m3fn))
    else:
        has_code_type = element == FP4 or element.startswith(("int", "uint"))
        values = values._replace(packing=element, code_type=None if has_code_type else torch.float32)
    if zero_points:
        values = values._replace(shifts=zero_points[0].to(torch.int8))
    if format.scaling == "nvfp4":
        levels = _nvfp4_scales(format, scales, amax)
        return Weight(values._replace(scales=levels), "nvfp4", global_scale=amax / _NVFP4_TOP)
    if format.scaling == "mx" and element in _MX_NAMES:
        return Weight(values._replace(scales=scales.to(torch.float8_e8m0fnu)), _MX_NAMES[element])
    return Weight(
        values, element, global_scale=float(scales) if format.scaling == "tensor" and not scales.is_meta else None
    )


def outline_of(format: FormatFacts, shape: tuple[int, int]) -> Weight:
    """Returns a weight without data, which is enough to tell whether it can be saved."""
    grid = [math.ceil(size / group) for size, group in zip(shape, _groups_of(format, shape), strict=True)]
    is_packed = format.bits <= 8 and format.is_plain
    codes = torch.empty(shape, dtype=torch.uint8 if is_packed else torch.float32, device="meta")
    return weight_of(format, shape, [codes, *[torch.empty(grid, device="meta")] * (1 + format.has_zero_point)], 1)


def static_scale(format: FormatFacts, range: tuple[float, float] | None, dtype: torch.dtype) -> torch.Tensor:
    """Returns the scale for values in the format's own range, or else in this one. `dtype` holds it exactly."""
    low, high = format.range or range or (0, 0)
    span, codes = (high - low, 2.0**format.bits - 1) if format.has_zero_point else (max(high, -low), format.top)
    return (_scalar(span or _UNSEEN) / codes).to(dtype).float().clamp(min=torch.finfo(dtype).tiny)


def input_rule(format: FormatFacts, range: tuple[float, float] | None, dtype: torch.dtype) -> InputRule:
    """Returns the runtime's rule for this format, if it has one. `range` is that of the calibration data."""
    element = format.element
    low, high = format.range or range or (0, 0)
    if format.is_plain and format.scaling == "nvfp4":
        return nvfp4_inputs(_NVFP4_TOP * (1 / _scalar(max(high, -low) or _UNSEEN)), is_reciprocal=True)
    if format.is_plain and format.scaling == "mx" and element in _MX_NAMES:
        # The first is vLLM's rule, and the second that of compressed-tensors.
        return Rounded(_MX_NAMES[element] + ("+ceil_scale" if format.is_ceiled else "+round_scale"))
    is_known = element == FP8 or (element.startswith("int") and format.bits <= 8)
    has_rule = is_known and format.is_plain and not format.is_ceiled
    if has_rule and format.scaling != "none" and (format.range or format.scaling == "tensor"):
        scale = static_scale(format, range, dtype)
        zero_point = (-low / scale).round().clamp(0, 2**format.bits - 1) - 2 ** (format.bits - 1)
        return Static(element, scale, zero_point.to(torch.int8) if format.has_zero_point else None)
    if has_rule and format.scaling in ("row", "group") and format.block[0] == 1:
        return Dynamic(element, format.block[1] if format.scaling == "group" else None, True, not format.has_zero_point)
    if range and not format.range:
        return Rounded(
            format.text + (f"+range={low!r}:{high!r}" if format.has_zero_point else f"+amax={max(high, -low)!r}")
        )
    return Rounded(format.text)
