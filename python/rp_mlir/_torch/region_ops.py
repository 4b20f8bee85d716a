"""Emits the ops that apply a function to elements: reductions, windows, scatters and sorts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from .builder import current
from .shape_ops import reshape, scatter_operands
from .sizes import listed, stated_shape, written
from .values import Number, Shape, Value, apply, emit_many, full, highest, lowest, move, names, type_of

Body = Callable[..., Sequence[Value]]


class Window(NamedTuple):
    """A sliding window, along one dimension."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, length: int) -> int:
        """Returns how many positions the window takes along `length` elements."""
        return max((self.before + length + self.after - self.span) // self.stride + 1, 0)

    def padded_for(self, places: int, length: int) -> "Window":
        """Returns this window with the padding at the end that gives it `places` positions along `length` elements."""
        return self._replace(after=(places - 1) * self.stride + self.span - self.before - length)


def _region(body: Body, dtypes: Sequence[torch.dtype], shapes: Sequence[Shape] = ()) -> str:
    """Without `shapes`, the region takes single elements."""
    lines: list[str] = []
    is_scalar, shapes = not shapes, shapes or [()] * len(dtypes)
    with current.get().region(list(map(type_of, shapes, dtypes)), lines, is_scalar) as arguments:
        results = body(*map(Value, shapes, dtypes, arguments))
    lines.append(f"rp.return {names(results)} : {', '.join(result.ssa.type for result in results)}")
    return "({ " + " ".join(lines) + " })"


def _array(numbers: Iterable[int]) -> str:
    return f"array<i64: {', '.join(map(str, numbers))}>"


def _combining(op: str) -> Body:
    return lambda x, y: [apply(op, x, y)]


def neutral(op: str, dtype: torch.dtype) -> Number:
    return lowest(dtype) if op == "maximum" else highest(dtype) if op == "minimum" else op in ("multiply", "and")


def reduce(op: str, x: Value, dims: Iterable[int]) -> Value:
    """Reduces `dims` with a binary op. They stay in the result, with a size of 1."""
    dims = sorted(dims)
    if not dims or x.rank == 0:
        return x
    start = full((), neutral(op, x.dtype), x.dtype)
    text = f"rp.reduce({x} init: {start}) applies rp.{op} across dimensions = {dims}"
    (result,) = emit_many(text, [x, start], [(tuple(n for dim, n in enumerate(x.shape) if dim not in dims), x.dtype)])
    return reshape(result, (1 if dim in dims else size for dim, size in enumerate(x.shape)))


def reduce_windows(
    body: Body, inputs: Sequence[Value], starts: Sequence[Number], last: Sequence[Window]
) -> list[Value]:
    """`last` has the windows for the last dimensions. The other dimensions are not reduced."""
    windows = [Window()] * (inputs[0].rank - len(last)) + list(last)
    padding = str([[window.before, window.after] for window in windows])
    sizes, strides, dilations = (_array(window[field] for window in windows) for field in range(3))
    shape = tuple(map(Window.places, windows, inputs[0].shape))
    return _emit_windows(
        body, inputs, starts, shape, f"{sizes}, window_strides = {strides}, window_dilations = {dilations}", padding
    )


def _emit_windows(
    body: Body, inputs: Sequence[Value], starts: Sequence[Number], shape: Shape, window: str, padding: str
) -> list[Value]:
    operands = [*inputs, *(full((), start, x.dtype) for start, x in zip(starts, inputs, strict=True))]
    region = _region(body, [x.dtype for x in operands])
    attributes = f"window_dimensions = {window}, padding = dense<{padding}> : tensor<{len(shape)}x2xi64>"
    text = f'"rp.reduce_window"({names(operands)}) <{{{attributes}}}> {region}'
    return emit_many(text, operands, [(shape, x.dtype) for x in inputs])


def pool(op: str, x: Value, last: Sequence[Window]) -> Value:
    return reduce_windows(_combining(op), [x], [neutral(op, x.dtype)], last)[0]


def cumulate(op: str, x: Value, dim: int) -> Value:
    if x.rank == 0 or x.count == 0:
        return x
    sizes = [size if other == dim else 1 for other, size in enumerate(x.shape)]
    padding = ", ".join(f"[{written(size, -1)}, 0]" for size in sizes)
    starts = [neutral(op, x.dtype)]
    return _emit_windows(_combining(op), [x], starts, x.shape, f"array<i64: {listed(sizes)}>", f"[{padding}]")[0]


def put(x: Value, dims: Sequence[int], indices: Sequence[Value], updates: Value, op: str = "", place: int = 0) -> Value:
    """Writes where `take` reads. `op` combines the old and the new element. An index out of range writes nothing."""
    if x.count == 0 or indices[0].count == 0:
        return x
    operands, attributes = scatter_operands(x, dims, indices, updates, place)
    region = _region(_combining(op) if op else lambda _, new: [new], [x.dtype] * 2)
    return emit_many(f'"rp.scatter"({names(operands)}) <{{{attributes}}}> {region}', operands, [(x.shape, x.dtype)])[0]


def sort(precedes: Callable[[Value, Value], Value], key: Value, others: Sequence[Value], dim: int) -> list[Value]:
    """Returns `others`, sorted by `key` along `dim`."""
    operands = [key, *others]
    region = _region(lambda x, y, *_: [precedes(x, y)], [x.dtype for x in operands for _ in range(2)])
    text = f'"rp.sort"({names(operands)}) <{{dimension = {dim} : i64}}> {region}'
    return emit_many(text, operands, [(x.shape, x.dtype) for x in operands])[1:]


def scan(combine: Callable[[Sequence[Value]], Sequence[Value]], sequences: Sequence[Value], dim: int) -> list[Value]:
    """Runs a loop along `dim`. `combine` takes the last results followed by the sequences' next elements."""
    length, count = sequences[0].shape[dim], len(sequences)
    shapes = [(*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in sequences]

    def starts(x: Value, position: Value) -> list[Value]:
        return [position if own == dim else full((), 0, torch.int64) for own in range(x.rank)]

    def elements_at(position: Value) -> Iterator[Value]:
        for x, shape in zip(sequences, shapes, strict=True):
            operands = [x, *starts(x, position)]
            text = f"rp.dynamic_slice {names(operands)}, sizes = [{listed(shape)}]"
            yield move(text, operands, shape, stated_shape(shape, *x.shape))

    def step(position: Value, *state: Value) -> list[Value]:
        latest, updated = list(map(reshape, combine([*state[:count], *elements_at(position)]), shapes)), []
        for whole, part in zip(state[count:], latest, strict=True):
            operands = [whole, part, *starts(whole, position)]
            text = f"rp.dynamic_update_slice {names(operands)}"
            updated.append(move(text, operands, whole.shape, stated_shape(whole.shape, *whole.shape)))
        return [position + 1, *latest, *updated]

    first = [full((), 1, torch.int64), *elements_at(full((), 0, torch.int64)), *sequences]
    types = [x.dtype for x in first], [x.shape for x in first]
    regions = _region(lambda position, *_: [position < length], *types), _region(step, *types)
    text = f'"rp.while"({names(first)}) ({", ".join(region[1:-1] for region in regions)})'
    return emit_many(text, first, [(x.shape, x.dtype) for x in first], marks=["bounded"])[1 + count :]
