"""Emits the ops that only move elements."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .sizes import listed, stated_shape, written
from .values import Number, Value, broadcast, full, iota, move, names


def dim_of(dim: int, x: Value) -> int:
    """Normalizes a dimension. PyTorch allows negative ones, and dimension 0 of a tensor of rank 0."""
    return dim % max(x.rank, 1)


def replaced(sizes: Sequence[int], dim: int, *new: int) -> tuple[int, ...]:
    return (*sizes[:dim], *new, *sizes[dim + 1 :])


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else move(f"rp.reshape {x}", [x], shape)


def flatten(x: Value) -> Value:
    return reshape(x, (x.count,))


def at_least_1d(x: Value) -> Value:
    return reshape(x, x.shape or (1,))


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = list(order)
    return x if order == sorted(order) else move(f"rp.transpose {x}, dims = {order}", [x], (x.shape[d] for d in order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def move_dim(x: Value, source: int, target: int) -> Value:
    order = [dim for dim in range(x.rank) if dim != source]
    return transpose(x, [*order[:target], source, *order[target:]])


class Span(NamedTuple):
    """Like a `range`, but its numbers may be symbolic."""

    start: int
    length: int
    step: int = 1

    @property
    def end(self) -> int:
        """The position after the last."""
        return self.start + (self.length - 1) * self.step + 1


def slice_dim(x: Value, dim: int, kept: range | Span) -> Value:
    kept = Span(kept.start, len(kept), kept.step) if isinstance(kept, range) else kept
    if kept.length == x.shape[dim]:
        return x
    bounds, shape = [f"0:{written(size)}" for size in x.shape], replaced(x.shape, dim, kept.length)
    bounds[dim] = "0:0" if kept.length == 0 else f"{written(kept.start)}:{written(kept.end)}:{kept.step}"
    return move(f"rp.slice {x} [{', '.join(bounds)}]", [x], shape, stated_shape(shape, x.shape[dim], *kept))


def reverse(x: Value, dims: Iterable[int]) -> Value:
    return move(f"rp.reverse {x}, dims = {sorted(dims)}", [x], x.shape)


def concatenate(values: Sequence[Value], dim: int) -> Value:
    shape = replaced(values[0].shape, dim, sum(value.shape[dim] for value in values))
    stated = stated_shape(shape, *(value.shape[dim] for value in values))
    return (
        values[0] if len(values) == 1 else move(f"rp.concatenate {names(values)}, dim = {dim}", values, shape, stated)
    )


def stack_last(values: Sequence[Value]) -> Value:
    return concatenate([reshape(value, (*value.shape, 1)) for value in values], values[0].rank)


def pad(x: Value, filler: Number, widths: dict[int, tuple[int, int, int]]) -> Value:
    """`widths` says how much goes before, after and between the elements of some dimensions."""
    rows = [widths.get(dim, (0, 0, 0)) for dim in range(x.rank)]
    changed = [number for size, row in zip(x.shape, rows, strict=True) if row != (0, 0, 0) for number in (size, *row)]
    if not changed:
        return x
    low, high, between = map(listed, zip(*rows, strict=True))
    shape = [
        size + row[0] + row[1] + (row[2] and max(size - 1, 0) * row[2]) for size, row in zip(x.shape, rows, strict=True)
    ]
    value = full((), filler, x.dtype)
    text = f"rp.pad {x}, {value}, low = [{low}], high = [{high}], interior = [{between}]"
    return move(text, [x, value], shape, stated_shape(shape, *changed))


def repeat_each(x: Value, dim: int, count: int) -> Value:
    spread = broadcast(x, replaced(x.shape, dim, x.shape[dim], count), (d + (d > dim) for d in range(x.rank)))
    return reshape(spread, replaced(x.shape, dim, x.shape[dim] * count))


def along(index: Value, dim: int) -> tuple[range, list[Value]]:
    """Returns the `dims` and `indices` with which `take` uses `index` along `dim`, as `torch.gather` does."""
    return range(index.rank), [index if other == dim else iota(index.shape, other) for other in range(index.rank)]


def _index_vectors(indices: Sequence[Value]) -> Value:
    return indices[0] if len(indices) == 1 else stack_last(indices)


def _window_dims(x: Value, indices: Sequence[Value], place: int) -> list[int]:
    return [dim + indices[0].rank * (dim >= place) for dim in range(x.rank - len(indices))]


def taken_shape(x: Value, dims: Sequence[int], indices: Sequence[Value], place: int) -> tuple[int, ...]:
    rest = [size for dim, size in enumerate(x.shape) if dim not in dims]
    return (*rest[:place], *indices[0].shape, *rest[place:])


def take(x: Value, dims: Sequence[int], indices: Sequence[Value], place: int = 0) -> Value:
    """Indexes the ascending `dims` by tensors of one shape. In the result, that shape starts at dimension `place`."""
    shape = taken_shape(x, dims, indices, place)
    if x.count == 0 or math.prod(shape) == 0:
        return full(shape, 0, x.dtype)
    vectors = _index_vectors(indices)
    numbers = (
        f"offset_dims = {_window_dims(x, indices, place)}, collapsed_slice_dims = {list(dims)}, "
        f"start_index_map = {list(dims)}, index_vector_dim = {indices[0].rank}"
    )
    sizes = ", ".join("1" if dim in dims else written(size) for dim, size in enumerate(x.shape))
    attributes = f"dimension_numbers = #rp.gather<{numbers}>, slice_sizes = array<i64: {sizes}>"
    return move(f'"rp.gather"({x}, {vectors}) <{{{attributes}}}>', [x, vectors], shape)


def scatter_operands(
    x: Value, dims: Sequence[int], indices: Sequence[Value], updates: Value, place: int
) -> tuple[list[Value], str]:
    """Returns the operands and attributes of the scatter that writes where `take` reads."""
    numbers = (
        f"update_window_dims = {_window_dims(x, indices, place)}, inserted_window_dims = {list(dims)}, "
        f"scatter_dims_to_operand_dims = {list(dims)}, index_vector_dim = {indices[0].rank}"
    )
    operands = [x, _index_vectors(indices), broadcast(updates, taken_shape(x, dims, indices, place))]
    return operands, f"scatter_dimension_numbers = #rp.scatter<{numbers}>"
