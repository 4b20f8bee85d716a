"""`Value`, a tensor of the program being built, and elementwise ops on it that broadcast as PyTorch's do."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._core.arrays import DTYPES_BY_NAME, TensorType
from .arrays import dtype_name
from .builder import SsaValue, current
from .sizes import Size, written

Shape = tuple[int, ...]
Number = bool | int | float | complex


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    found = DTYPES_BY_NAME.get(dtype_name(dtype))
    if found is None:
        raise NotImplementedError(f"is not supported on {dtype}")
    return found


def type_text(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(written(size) + 'x' for size in shape)}{element}>"


@functools.lru_cache(maxsize=4096)
def type_of(shape: Shape, dtype: torch.dtype) -> str:
    return type_text(shape, TensorType((), numpy_dtype(dtype)).element)


def _operator(op: str, is_reflected: bool = False) -> Callable[["Value", "Value | Number"], "Value"]:
    return lambda x, y: apply(op, y, x) if is_reflected else apply(op, x, y)


def _comparison(direction: str) -> Callable[["Value", "Value | Number"], "Value"]:
    return lambda x, y: compare(direction, x, y)


@dataclass(eq=False)
class Value:
    """Its operators emit ops, and it prints as its name in the program."""

    shape: Shape
    dtype: torch.dtype
    ssa: SsaValue

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return self.ssa.name

    def __neg__(self) -> "Value":
        return apply("negate", self)

    def __invert__(self) -> "Value":
        return apply("not", self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __mod__, __and__, __or__, __xor__ = map(_operator, ("remainder", "and", "or", "xor"))
    __lt__, __le__, __gt__, __ge__, eq, ne = map(_comparison, ("LT", "LE", "GT", "GE", "EQ", "NE"))


def names(values: Iterable[Value]) -> str:
    return ", ".join(map(str, values))


def emit_many(
    text: str,
    operands: Sequence[Value],
    types: Sequence[tuple[Shape, torch.dtype]],
    attributes: str = "",
    marks: Iterable[str] = (),
) -> list[Value]:
    """Emits an op with results of these types. `text` is the part of the op before its attributes and its type."""
    results = [type_of(*type) for type in types]
    tail = f": ({', '.join(operand.ssa.type for operand in operands)}) -> ({', '.join(results)})"
    made = current.get().emit(text, tail, results, attributes, marks)
    return [Value(*type, result) for type, result in zip(types, made, strict=True)]


def emit(
    text: str,
    operands: Sequence[Value],
    shape: Iterable[int],
    dtype: torch.dtype,
    attributes: str = "",
    marks: Iterable[str] = (),
) -> Value:
    return emit_many(text, operands, [(tuple(shape), dtype)], attributes, marks)[0]


def move(text: str, operands: Sequence[Value], shape: Iterable[int], attributes: str = "") -> Value:
    """Emits an op whose result has the first operand's dtype."""
    return emit(text, operands, shape, operands[0].dtype, attributes)


def _source(text: str, value: str, shape: Shape, dtype: torch.dtype) -> Value:
    type = type_of(shape, dtype)
    return Value(shape, dtype, current.get().emit(text, f"{value} : {type}".lstrip(), [type])[0])


def full(shape: Iterable[int], number: Number, dtype: torch.dtype) -> Value:
    if isinstance(number, Size):
        return broadcast(convert(_source(f"rp.size {written(number)}", "", (), torch.int64), dtype), shape)
    with np.errstate(all="ignore"):
        element = np.asarray(number).astype(numpy_dtype(dtype))
    text = str(bool(element)).lower() if dtype == torch.bool else f'"0x{element.tobytes().hex()}"'
    return _source("rp.constant", f"dense<{text}>", tuple(shape), dtype)


def integers(numbers: Sequence[int]) -> Value:
    return _source("rp.constant", f"dense<{list(numbers)}>", (len(numbers),), torch.int64)


def iota(shape: Iterable[int], dim: int = 0) -> Value:
    return _source(f"rp.iota dim = {dim}", "", tuple(shape), torch.int64)


def broadcast(x: Value, shape: Iterable[int], dims: Iterable[int] | None = None) -> Value:
    """`dims` says which dimension of the result each of `x`'s becomes. By default they are the last ones."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    dims = range(len(shape) - x.rank, len(shape)) if dims is None else dims
    return move(f"rp.broadcast_in_dim {x}, dims = {list(dims)}", [x], shape)


def _common_shape(shapes: Iterable[Shape]) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


def aligned(*operands: Value | Number) -> list[Value]:
    """Broadcasts the operands to one shape. A number takes the dtype of the last tensor."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    shape = _common_shape({tensor.shape for tensor in tensors})
    return [broadcast(x, shape) if isinstance(x, Value) else full(shape, x, tensors[-1].dtype) for x in operands]


def apply(op: str, *operands: Value | Number, dtype: torch.dtype | None = None) -> Value:
    values = aligned(*operands)
    return emit(f"rp.{op} {names(values)}", values, values[0].shape, dtype or values[0].dtype)


def compare(direction: str, x: Value, y: Value | Number, order: str = "") -> Value:
    values = aligned(x, y)
    return emit(f"rp.compare {direction}, {names(values)}{order and ', '}{order}", values, values[0].shape, torch.bool)


def select(condition: Value, x: Value | Number, y: Value | Number, *, marks: Iterable[str] = ()) -> Value:
    values = aligned(condition, x, y)
    return emit(f"rp.select {names(values)}", values, values[1].shape, values[1].dtype, marks=marks)


def choose(condition: Value, x: Value, y: Value) -> Value:
    """Selects between two values, of which eager mode would compute only the selected one."""
    return select(condition, x, y, marks=["choice"])


def is_nan(x: Value) -> Value:
    return x.ne(x)


def magnitude(x: Value) -> Value:
    return apply("abs", x, dtype=x.dtype.to_real()) if x.dtype.is_signed else x


def parts(z: Value) -> tuple[Value, Value]:
    return apply("real", z, dtype=z.dtype.to_real()), apply("imag", z, dtype=z.dtype.to_real())


def from_parts(real: Value, imaginary: Value | Number) -> Value:
    return apply("complex", real, imaginary, dtype=real.dtype.to_complex())


def conjugate(z: Value) -> Value:
    return from_parts(parts(z)[0], -parts(z)[1]) if z.dtype.is_complex else z


def working_type(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which PyTorch computes on this one: f32 for any narrower float."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


@functools.cache
def _saturates(dtype: torch.dtype) -> bool:
    """Whether PyTorch's conversion to this dtype saturates. That depends on its release."""
    return bool(torch.full((), math.inf).to(dtype).float().isfinite())


@functools.cache
def _rounds_f64_once() -> bool:
    """Whether PyTorch narrows f64 directly, and not by way of f32. That depends on its release."""
    return bool(torch.full((), 1 + 2**-8 + 2**-40, dtype=torch.float64).bfloat16() > 1)


def _needs_f64(number: Number) -> bool:
    """Whether rounding to f32 may turn the number into a tie for a narrower type. Such a tie has at most 12 bits."""
    if not isinstance(number, float):
        return False
    with np.errstate(all="ignore"):
        rounded = np.float32(number)
    return float(rounded) != number and bool(np.isfinite(rounded)) and not rounded.view(np.uint32) & 0xFFF


def _as_power_of_two(x: Value) -> Value:
    """For f8E8M0FNU, PyTorch drops the sign, maps zero to 2^-127, and rounds any larger subnormal up to 2^-126."""
    x = magnitude(x)
    return select(x <= 2.0**-127, 2.0**-127, select(x < 2.0**-126, 2.0**-126, x))


def convert(x: Value | Number, dtype: torch.dtype) -> Value:
    """Converts as PyTorch does: to a narrow float from f64 or by way of f32, and to a small integer by way of i32."""
    if not isinstance(x, Value):
        if dtype == working_type(dtype):
            return full((), x, dtype)
        return convert(full((), x, torch.float64 if _needs_f64(x) else torch.float32), dtype)
    if x.dtype == dtype:
        return x
    if dtype == torch.bool:
        return x.ne(0)
    if x.dtype.is_complex and not dtype.is_complex:
        return convert(parts(x)[0], dtype)
    if dtype != working_type(dtype):
        x = x if x.dtype == torch.float64 and _rounds_f64_once() else convert(x, torch.float32)
        if dtype == torch.float8_e8m0fnu:
            x = _as_power_of_two(x)
        elif dtype.itemsize == 1 and _saturates(dtype):
            x = apply("clamp", torch.finfo(dtype).min, x, torch.finfo(dtype).max)
    elif x.dtype.is_floating_point and not (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize < 4:
        x = convert(x, torch.int32)
    return apply("convert", x, dtype=dtype)


def widen(x: Value | Number, dtype: torch.dtype) -> Value:
    """Converts `x` to `dtype`, and then to that dtype's `working_type`."""
    return convert(convert(x, dtype), working_type(dtype))


def wide(x: Value) -> Value:
    """Converts `x` to its `working_type`."""
    return widen(x, x.dtype)


def lowest(dtype: torch.dtype) -> Number:
    return -math.inf if dtype.is_floating_point else dtype != torch.bool and torch.iinfo(dtype).min


def highest(dtype: torch.dtype) -> Number:
    return math.inf if dtype.is_floating_point else dtype == torch.bool or torch.iinfo(dtype).max
