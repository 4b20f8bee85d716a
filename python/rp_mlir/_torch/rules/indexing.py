"""Ops that read or write at a tensor of indices. As in eager mode, an index out of range is an error."""

from typing import Any

import torch

from ..private import schema_of
from ..region_ops import cumulate, neutral, put, reduce
from ..shape_ops import Span, along, at_least_1d, dim_of, flatten, replaced, reshape, slice_dim, take
from ..sizes import is_symbolic
from ..values import Number, Value, aligned, apply, broadcast, convert, full, iota, select, wide, widen
from .reduction import norm
from .table import Call, rule


def checked(call: Call, index: Value, size: int, may_be_negative: bool = False) -> Value:
    index = convert(index, torch.int64)
    if not schema_of(call.op).name.startswith("aten::_unsafe"):
        is_within = (index >= (-size if may_be_negative else 0)) & (index < size)
        which = "its dimension" if is_symbolic(size) else f"a dimension of size {size}"
        call.lowerer.require(is_within, IndexError, f"an index is out of range for {which}")
    return select(index < 0, index + size, index) if may_be_negative else index


@rule("embedding")
def embedding(call: Call, table: Value, indices: Value, *_: object) -> Value:
    return take(table, [0], [checked(call, indices, table.shape[0])])


@rule("embedding_dense_backward")
def embedding_backward(
    call: Call, gradient: Value, indices: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    indices, gradient = convert(indices, torch.int64), wide(gradient)
    if by_frequency:
        counts = put(full((rows, 1), 0, gradient.dtype), [0], [indices], full((), 1, gradient.dtype), "add")
        gradient = gradient / take(counts, [0], [indices])
    return put(full(call.shape, 0, gradient.dtype), [0], [select(indices.eq(padding), -1, indices)], gradient, "add")


@rule("embedding_renorm")
def renormalize(call: Call, table: Value, indices: Value, largest: float, p: float) -> Value:
    rows = [checked(call, indices, table.shape[0], may_be_negative=True)]
    is_used = put(full((table.shape[0], 1), False, torch.bool), [0], rows, full((), True, torch.bool))
    lengths = widen(norm(wide(table), p), table.dtype)
    return select(is_used & (lengths > largest), wide(table) * (largest / (lengths + 1e-7)), wide(table))


@rule("index_select")
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    x, dim = at_least_1d(x), dim_of(dim, x)
    return take(x, [dim], [checked(call, flatten(index), x.shape[dim])], place=dim)


@rule("gather")
def gather(call: Call, x: Value, dim: int, index: Value, *_: object) -> Value:
    x, dim = at_least_1d(x), dim_of(dim, x)
    return take(x, *along(checked(call, at_least_1d(index), x.shape[dim]), dim))


_COMBINERS = {"add": "add", "amax": "maximum", "amin": "minimum", "mean": "add", "multiply": "multiply"}
_COMBINERS |= {"prod": "multiply", "sum": "add"}


@rule("scatter scatter_reduce")
def scatter(
    call: Call, x: Value, dim: int, index: Value, new: Value | Number, how: str = "", with_old: bool = True
) -> Value:
    if index.count == 0:
        return x
    x, dim, index = at_least_1d(x), dim_of(dim, x), at_least_1d(index)
    places = along(checked(call, index, x.shape[dim]), dim)
    new = convert(new, x.dtype)
    for other in range(new.rank):
        new = slice_dim(new, other, Span(0, index.shape[other]))
    if not how:
        return put(x, *places, new)
    x, op = wide(x), _COMBINERS[how]
    result = put(x if with_old else put(x, *places, full((), neutral(op, x.dtype), x.dtype)), *places, wide(new), op)
    if how != "mean":
        return result
    counts = apply("maximum", put(full(x.shape, with_old, x.dtype), *places, full((), 1, x.dtype), "add"), 1)
    return (result if x.dtype.is_floating_point else result - (result % counts + counts) % counts) / counts


@rule("scatter_add")
def scatter_add(call: Call, x: Value, dim: int, index: Value, new: Value) -> Value:
    return scatter(call, x, dim, index, new, "add")


def _advanced(call: Call, x: Value, indices: list[Value | None]) -> tuple[list[int], list[Value], int]:
    """NumPy's advanced indexing: the indices' shape replaces their dimensions if adjacent, and else comes first."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise NotImplementedError("is not supported with a mask and other indices, since shapes then depend on data")
    dims = list(given)
    values = aligned(*(checked(call, index, x.shape[dim], may_be_negative=True) for dim, index in given.items()))
    return dims, values, dims[0] if dims[-1] - dims[0] < len(dims) else 0


@rule("index.Tensor _unsafe_index")
def index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    return take(x, *_advanced(call, x, indices))


def _numbered(mask: Value) -> Value:
    """For each true element, returns how many true elements come before it."""
    return reshape(cumulate("add", convert(flatten(mask), torch.int64), 0) - 1, mask.shape)


@rule("masked_scatter")
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    x, mask = aligned(x, mask)
    numbers = _numbered(mask)
    call.lowerer.require(numbers < source.count, RuntimeError, "the source has fewer elements than the mask picks")
    return select(mask, take(flatten(source), [0], [numbers]), x)


def _put_by_mask(call: Call, x: Value, first: int, mask: Value, new: Value, accumulates: bool) -> Value:
    """`new` either has one dimension that runs over the picked elements, or is the same for all of them."""
    dim = new.rank - 1 - (x.rank - first - mask.rank)
    if dim >= 0 and new.shape[dim] != 1:
        picked = reduce("add", convert(mask, torch.int64), range(mask.rank))
        call.lowerer.require(
            picked.eq(new.shape[dim]), RuntimeError, f"the mask does not pick {new.shape[dim]} elements"
        )
        new = take(new, [dim], [_numbered(mask)], place=dim)
    elif dim >= 0:
        new = reshape(new, (*new.shape[:dim], *[1] * mask.rank, *new.shape[dim + 1 :]))
    mask = broadcast(mask, x.shape, range(first, first + mask.rank))
    return select(mask, convert(wide(x) + wide(new), x.dtype) if accumulates else new, x)


@rule("index_put _unsafe_index_put _index_put_impl")
def index_put(call: Call, x: Value, indices: list[Value | None], new: Value, accumulates: bool, *_: object) -> Value:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    new = convert(new, x.dtype)
    if len(given) == 1 and given[0][1].dtype == torch.bool:
        return _put_by_mask(call, x, *given[0], new, accumulates)
    dims, values, place = _advanced(call, x, indices)
    new = reshape(new, new.shape[max(new.rank - (x.rank - len(dims) + values[0].rank), 0) :])
    return put(wide(x), dims, values, wide(new), "add", place) if accumulates else put(x, dims, values, new, "", place)


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(call: Call, table: Value, indices: Value, starts: Value, *options: Any) -> list[Value | Number]:
    """Returns the bags, the bag of each index, the size of each bag, and for `max` the row of each element."""
    mode, weights = ("sum", "mean", "max")[options[1]], options[3]
    indices, one = checked(call, indices, table.shape[0]), full((), 1, torch.int64)
    bags = (
        cumulate("add", put(full(indices.shape, 0, torch.int64), [0], [convert(starts, torch.int64)], one, "add"), 0)
        - 1
    )
    targets = [select(indices.eq(call.arguments["padding_idx"]), -1, bags)]
    sizes = put(full((call.shape[0], 1), 0, torch.int64), [0], targets, one, "add")
    rows = wide(take(table, [0], [indices]))
    rows = rows if weights is None else rows * wide(reshape(weights, (indices.count, 1)))
    op = "maximum" if mode == "max" else "add"
    result = put(full(call.shape, neutral(op, rows.dtype), rows.dtype), [0], targets, rows, op)
    best: Value | Number = 0
    if mode == "max":
        numbers = select(rows.eq(take(result, [0], targets)), iota(rows.shape), indices.count)
        first = put(full(call.shape, indices.count, torch.int64), [0], targets, numbers, "minimum")
        best = select(sizes > 0, take(indices, [0], [first]), 0)
    result = select(sizes > 0, result / convert(sizes, rows.dtype) if mode == "mean" else result, 0)
    return [result, bags, sizes if sizes.count == call.results[2].numel() else 0, best]


@rule("histc")
def histogram(call: Call, x: Value, bins: int, low: float, high: float) -> Value:
    x = flatten(wide(x) if x.dtype.is_floating_point else convert(x, torch.float64))
    first, last = (reduce(op, x, [0]) for op in ("minimum", "maximum")) if low == high else aligned(low, high, x)[:2]
    margin = convert(first.eq(last), x.dtype)
    first, last = first - margin, last + margin
    numbers = apply("minimum", convert((x - first) * bins / (last - first), torch.int64), bins - 1)
    numbers = select((x >= first) & (x <= last), numbers, -1)
    return put(full((bins,), 0, torch.int64), [0], [numbers], full((), 1, torch.int64), "add")


@rule("reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward")
@rule("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def padding_backward(call: Call, gradient: Value, x: Value, widths: list[int]) -> Value:
    """Adds each element of the gradient to the element that the padding copied."""
    gradient = wide(gradient)
    for dim, before in zip(reversed(range(x.rank)), widths[::2], strict=False):
        places, last = iota((gradient.shape[dim],)) - before, x.shape[dim] - 1
        reflects = "reflection" in schema_of(call.op).name
        places = select(places < 0, -places if reflects else 0, places)
        places = select(places > last, 2 * last - places if reflects else last, places)
        zeros = full(replaced(gradient.shape, dim, x.shape[dim]), 0, gradient.dtype)
        gradient = put(zeros, [dim], [places], gradient, "add", place=dim)
    return gradient
