"""Views, copies, joins and pads."""

import functools
import itertools
import operator
import sys
from collections.abc import Sequence

import torch

from ..region_ops import put
from ..shape_ops import (
    Span,
    concatenate,
    dim_of,
    flatten,
    pad,
    replaced,
    reshape,
    reverse,
    slice_dim,
    stack_last,
    take,
    transpose,
)
from ..sizes import as_size
from ..values import Number, Value, aligned, broadcast, convert, emit, from_parts, full, iota, parts, select
from .table import Call, add_rules, rule


def _start_of(x: Value, dim: int, start: int | None) -> int:
    """Where a slice that is not empty starts."""
    return 0 if start is None else max(start + x.shape[dim], 0) if start < 0 else start


@rule("slice.Tensor")
def slice_(call: Call, x: Value, dim: int, start: int | None, _: object, step: int) -> Value:
    return slice_dim(x, dim_of(dim, x), Span(_start_of(x, dim, start), call.shape[dim], step))


@rule("select.int")
def select_(call: Call, x: Value, dim: int, index: int) -> Value:
    return slice_dim(x, dim_of(dim, x), Span(_start_of(x, dim, index), 1))


@rule("split_with_sizes split.Tensor unbind.int")
def split(call: Call, x: Value, *_: object) -> list[Value]:
    dim = dim_of(call.arguments["dim"], x)
    lengths = [as_size(part.shape[dim]) if part.ndim == x.rank else 1 for part in call.results]
    return [slice_dim(x, dim, span) for span in map(Span, itertools.accumulate(lengths, initial=0), lengths)]


@rule("slice_scatter")
def slice_scatter(call: Call, x: Value, new: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    dim, size, first = dim_of(dim, x), x.shape[dim], _start_of(x, dim, start)
    end = size if end is None or end == sys.maxsize else end + size if end < 0 else min(end, size)
    if end <= first:
        return x
    kept = Span(first, (end - first + step - 1) // step, step)
    new = broadcast(convert(new, x.dtype), replaced(x.shape, dim, kept.length))
    if step == 1:
        before, after = Span(0, first), Span(kept.end, size - kept.end)
        pieces = slice_dim(x, dim, before), new, slice_dim(x, dim, after)
        return concatenate([piece for piece in pieces if piece.count], dim)
    widths = {dim: (first, size - kept.end, step - 1)}
    return select(pad(full(new.shape, True, torch.bool), False, widths), pad(new, 0, widths), x)


@rule("select_scatter")
def select_scatter(call: Call, x: Value, new: Value, dim: int, index: int) -> Value:
    dim = dim_of(dim, x)
    new = reshape(broadcast(new, replaced(x.shape, dim)), replaced(x.shape, dim, 1))
    return slice_scatter(call, x, new, dim, index, index + 1 or None, 1)


def _offsets(shape: Sequence[int], strides: Sequence[int], first: int) -> Value:
    steps = (iota(shape, dim) * stride for dim, stride in enumerate(strides))
    return functools.reduce(operator.add, steps, full(shape, first, torch.int64))


def _in_storage(call: Call, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> tuple[Value, Value]:
    """Returns the storage of the op's first argument as a flat value, and the index in it of each element of a view."""
    tensor = call.arguments["self"]
    first = tensor.storage_offset() if offset is None else offset
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    flat, start = call.lowerer.storage_of(tensor, first, last)
    return flat, _offsets(shape, strides, first - start)


@rule("as_strided")
def as_strided(call: Call, x: Value, shape: list[int], strides: list[int], offset: int | None) -> Value:
    flat, places = _in_storage(call, shape, strides, offset)
    return take(flat, [0], [places])


@rule("as_strided_scatter")
def as_strided_scatter(
    call: Call, x: Value, new: Value, shape: list[int], strides: list[int], offset: int | None
) -> Value:
    tensor = call.arguments["self"]
    flat, own = _in_storage(call, x.shape, tensor.stride(), None)
    shift = 0 if offset is None else offset - tensor.storage_offset()
    first = reshape(slice_dim(flatten(own), 0, range(1)), ())
    return take(put(flat, [0], [_offsets(shape, strides, shift) + first], convert(new, x.dtype)), [0], [own])


def _diagonal(x: Value, offset: int, first: int, second: int) -> tuple[list[int], list[Value]]:
    """Returns the two dimensions, and the diagonal's indices along each."""
    starts = dict(sorted({dim_of(first, x): max(-offset, 0), dim_of(second, x): max(offset, 0)}.items()))
    steps = iota([max(min(x.shape[dim] - start for dim, start in starts.items()), 0)])
    return list(starts), [steps + start for start in starts.values()]


@rule("diagonal.default")
def diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    return take(x, *_diagonal(x, offset, first, second), place=x.rank - 2)


@rule("diagonal_scatter")
def diagonal_scatter(call: Call, x: Value, new: Value, offset: int, first: int, second: int) -> Value:
    return put(x, *_diagonal(x, offset, first, second), convert(new, x.dtype), place=x.rank - 2)


@rule("unfold")
def unfold(call: Call, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x
    dim = dim_of(dim, x)
    windows = take(x, [dim], [_offsets((call.shape[dim], size), (step, 1), 0)], place=dim)
    return transpose(windows, [*replaced(range(x.rank + 1), dim + 1), dim + 1])


@rule("repeat")
def repeat(call: Call, x: Value, counts: list[int]) -> Value:
    x = reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    return broadcast(x, itertools.chain(*zip(counts, x.shape, strict=True)), range(1, 2 * x.rank, 2))


@rule("constant_pad_nd")
def constant_pad(call: Call, x: Value, widths: list[int], value: Number) -> Value:
    return pad(x, value, {x.rank - 1 - i // 2: (widths[i], widths[i + 1], 0) for i in range(0, len(widths), 2)})


@rule("cat")
def cat(call: Call, values: list[Value], dim: int) -> Value:
    return concatenate([convert(value, call.dtype) for value in values if value.count], dim % len(call.shape))


@rule("resize")
def resize(call: Call, x: Value, *_: object) -> Value:
    return pad(flatten(x), 0, {0: (0, call.results[0].numel() - x.count, 0)})


@rule("view.dtype")
def reinterpret(call: Call, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize > x.dtype.itemsize:
        x = reshape(x, (*call.shape, dtype.itemsize // x.dtype.itemsize))
    shape = (*x.shape, x.dtype.itemsize // dtype.itemsize) if dtype.itemsize < x.dtype.itemsize else call.shape
    return x if dtype == x.dtype else emit(f"rp.bitcast_convert {x}", [x], shape, dtype)


@rule("view_as_complex")
def view_as_complex(call: Call, x: Value) -> Value:
    return from_parts(slice_dim(x, x.rank - 1, range(1)), slice_dim(x, x.rank - 1, range(1, 2)))


@rule("flip")
def flip(call: Call, x: Value, dims: list[int]) -> Value:
    return reverse(x, (dim_of(dim, x) for dim in dims)) if x.rank and dims else x


@rule("permute")
def permute(call: Call, x: Value, order: list[int]) -> Value:
    return transpose(x, (dim_of(dim, x) for dim in order))


@rule("transpose.int")
def swap(call: Call, x: Value, first: int, second: int) -> Value:
    swapped = {dim_of(first, x): dim_of(second, x), dim_of(second, x): dim_of(first, x)}
    return transpose(x, (swapped.get(dim, dim) for dim in range(x.rank)))


add_rules(
    {
        "_reshape_alias _to_copy _unsafe_view alias clone detach lift_fresh lift_fresh_copy": lambda call, x, *_: x,
        "prims::convert_element_type prims::view_of squeeze unsqueeze view.default": lambda call, x, *_: x,
        "expand": lambda call, x, *_: broadcast(x, call.shape),
        "copy": lambda call, x, new, *_: aligned(x, new)[1],
        "prims::broadcast_in_dim": lambda call, x, *_: broadcast(x, call.shape, call.arguments["broadcast_dimensions"]),
        "t": lambda call, x: transpose(x, reversed(range(x.rank))),
        "view_as_real": lambda call, z: stack_last(parts(z)),
    }
)
