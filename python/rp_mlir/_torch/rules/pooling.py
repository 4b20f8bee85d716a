"""Pools over the last dimensions, and their gradients."""

import bisect
import functools
import math
import operator
from collections.abc import Sequence

import torch

from ..private import schema_of
from ..region_ops import Window, pool, put, reduce, reduce_windows
from ..shape_ops import replaced, reshape, take
from ..values import Number, Shape, Value, convert, full, highest, integers, iota, is_nan, lowest, select, wide
from .table import Call, rule

# For each pooled dimension, the elements that the window covers at each of its positions.
Spans = Sequence[Sequence[range]]


def _count_pooled(call: Call) -> int:
    return next(int(character) for character in schema_of(call.op).name if character.isdigit())


def _windows(call: Call, inputs: Shape, outputs: Shape) -> list[Window]:
    count, given = _count_pooled(call), call.arguments
    lists = given["kernel_size"], given["stride"] or given["kernel_size"], given.get("dilation", 1), given["padding"]
    windows = map(Window, *(([each] if isinstance(each, int) else list(each)) * count for each in lists))
    return list(map(Window.padded_for, windows, outputs[-count:], inputs[-count:]))


def _places(x: Value, count: int) -> Value:
    """Returns each element's position within its last `count` dimensions."""
    return reshape(iota((*x.shape[:-count], math.prod(x.shape[-count:])), x.rank - count), x.shape)


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Value, *_: object) -> tuple[Value, Value]:
    def better(best: Value, place: Value, new: Value, new_place: Value) -> list[Value]:
        wins = (new_place >= 0) & ((place < 0) | (new > best) | is_nan(new))
        return [select(wins, new, best), select(wins, new_place, place)]

    windows = _windows(call, x.shape, call.shape)
    places = _places(x, len(windows))
    return pool("maximum", x, windows), reduce_windows(better, [x, places], [lowest(x.dtype), -1], windows)[1]


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@rule("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def max_pool_backward(call: Call, gradient: Value, x: Value, *rest: Value) -> Value:
    planes = math.prod(x.shape[: -_count_pooled(call)])
    gradient, places = (reshape(each, (planes, each.count // planes)) for each in (wide(gradient), rest[-1]))
    return put(
        full((planes, x.count // planes), 0, gradient.dtype), [0, 1], [iota(places.shape), places], gradient, "add"
    )


def _gather_spans(x: Value, dim: int, along: Sequence[range], filler: Number) -> Value:
    """Splits `dim` into two dimensions: one over the spans, and one over each span's elements."""
    shape = (len(along), max(1, *map(len, along)), *[1] * (x.rank - dim - 1))
    starts, ends = (reshape(integers(bounds), (len(along), 1)) for bounds in zip(*map(_bounds, along), strict=True))
    places = starts + iota(shape[:2], 1)
    return select(reshape(places < ends, shape), take(x, [dim], [places], place=dim), filler)


def _sum_spans(x: Value, spans: Spans) -> Value:
    for dim, along in enumerate(spans, x.rank - len(spans)):
        x = reshape(reduce("add", _gather_spans(x, dim, along, 0), [dim + 1]), replaced(x.shape, dim, len(along)))
    return x


def _bounds(span: range) -> tuple[int, int]:
    return span.start, span.stop


def _covering(spans: Sequence[range], length: int) -> list[range]:
    """For each element, returns the spans that cover it."""
    starts, ends = zip(*map(_bounds, spans), strict=True)
    return [range(bisect.bisect_right(ends, i), bisect.bisect_right(starts, i)) for i in range(length)]


def _spans(call: Call, inputs: Shape, outputs: Shape, with_padding: bool = False) -> Spans:
    count = _count_pooled(call)
    sizes = list(zip(inputs[-count:], outputs[-count:], strict=True))
    if "kernel_size" not in call.arguments:
        return [[range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in sizes]
    spans = []
    for window, (length, places) in zip(_windows(call, inputs, outputs), sizes, strict=True):
        margin = window.before * with_padding
        starts = range(-window.before, places * window.stride - window.before, window.stride)
        spans.append([range(max(start, -margin), min(start + window.size, length + margin)) for start in starts])
    return spans


def _averaged(call: Call, sums: Value, inputs: Shape) -> Value:
    divisor: int | None = call.arguments.get("divisor_override")
    if divisor:
        return sums / divisor
    spans = _spans(call, inputs, sums.shape, call.arguments.get("count_include_pad", False))
    lengths = (reshape(integers(list(map(len, along))), (len(along), *[1] * i)) for i, along in enumerate(spans[::-1]))
    return sums / convert(functools.reduce(operator.mul, lengths, full((), 1, torch.int64)), sums.dtype)


@rule("avg_pool2d avg_pool3d")
def average_pool(call: Call, x: Value, *_: object) -> Value:
    return _averaged(call, pool("add", wide(x), _windows(call, x.shape, call.shape)), x.shape)


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Value, *_: object) -> Value:
    return _averaged(call, _sum_spans(wide(x), _spans(call, x.shape, call.shape)), x.shape)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Value, *_: object) -> tuple[Value, Value]:
    spans = _spans(call, x.shape, call.shape)
    places, dims = _places(x, len(spans)), range(x.rank - len(spans), x.rank + len(spans), 2)
    for dim, along in zip(dims, spans, strict=True):
        x, places = (
            _gather_spans(x, dim, along, lowest(x.dtype)),
            _gather_spans(places, dim, along, highest(places.dtype)),
        )
    within = [dim + 1 for dim in dims]
    best = reduce("maximum", x, within)
    return best, reduce("minimum", select(x.eq(best) | is_nan(x), places, highest(places.dtype)), within)


@rule("avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def average_pool_backward(call: Call, gradient: Value, x: Value, *_: object) -> Value:
    spans = _spans(call, x.shape, gradient.shape)
    return _sum_spans(_averaged(call, wide(gradient), x.shape), list(map(_covering, spans, x.shape[-len(spans) :])))
