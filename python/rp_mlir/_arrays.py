"""Views NumPy, JAX and PyTorch arrays as bytes, and bytes as such arrays."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._native import Error

Bytes = NDArray[np.uint8]
_BYTE = np.dtype(np.uint8)

_DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": np.dtype(f"complex{2 * bits}") for bits in (32, 64)},
    # float8_e4m3fn is f8E4M3FN.
    **{f"f{name[5]}{name[7:].upper()}": np.dtype(name) for name in ml_dtypes.__all__ if name.startswith("float")},
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
DTYPES_BY_NAME = {dtype.name: dtype for dtype in _NAMES}


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def element(self) -> str:
        return _NAMES.get(self.dtype) or str(self.dtype)

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"


def types_of(signature: Sequence[tuple[Sequence[int], str]]) -> tuple[TensorType, ...]:
    return tuple(TensorType(tuple(shape), _DTYPES[element]) for shape, element in signature)


def is_from(framework: str, kind: str, value: object) -> bool:
    """Imports nothing: a framework that is not loaded has made no array."""
    return isinstance(value, getattr(sys.modules.get(framework), kind, ()))


def to_numpy(value: Any) -> NDArray[Any]:
    """A row-major array in the machine's byte order, which is a view if `value` is one already."""
    if type(value) is not np.ndarray and is_from("torch", "Tensor", value):
        # NumPy's own types leave out bfloat16 and float8, so a tensor goes by way of its bytes.
        dense = value.detach().resolve_conj().resolve_neg().contiguous()
        # A tensor of one element is contiguous with any stride.
        flat = dense.as_strided((dense.numel(),), (1,))
        data = flat.view(sys.modules["torch"].uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
        value = data.view(str(value.dtype).removeprefix("torch.")).reshape(tuple(value.shape))
    array = np.asarray(value, order="C")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def bytes_of(array: NDArray[Any]) -> Bytes:
    return array.ravel().view(_BYTE)


def check_count(values: Sequence[Any], types: Sequence[TensorType], advice: str) -> None:
    """`advice` ends the message of an error."""
    if len(values) != len(types):
        raise Error(f"expected {len(types)} arguments ({', '.join(map(str, types))}), but found {len(values)}{advice}")


def check_argument(shape: tuple[int, ...], dtype: np.dtype[Any], number: int, wanted: TensorType) -> None:
    if (shape, dtype) != wanted:
        raise Error(f"argument {number}: expected {wanted}, but found {TensorType(shape, dtype)}")


def argument_bytes(value: Any, number: int, wanted: TensorType) -> Bytes:
    # A Python number has no width of its own.
    is_number = type(value) in (bool, int, float, complex) and np.result_type(value, wanted.dtype) == wanted.dtype
    array = np.asarray(value, wanted.dtype) if is_number else to_numpy(value)
    check_argument(array.shape, array.dtype, number, wanted)
    return bytes_of(array)


def to_bytes(values: Sequence[Any], types: Sequence[TensorType], advice: str) -> list[Bytes]:
    check_count(values, types, advice)
    return list(map(argument_bytes, values, range(len(values)), types))


def _to_torch(data: Bytes, tensor: TensorType) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, tensor.dtype.name)
    if not data.size:
        return torch.empty(tensor.shape, dtype=dtype)
    return torch.from_numpy(data).view(dtype).reshape(tensor.shape)


def from_bytes(buffers: Sequence[Bytes], types: Sequence[TensorType], arguments: Sequence[object]) -> list[Any]:
    """Arrays of the framework that `arguments` come from, which share `buffers`."""
    kinds = {type(argument): argument for argument in arguments}.values()
    if any(is_from("torch", "Tensor", argument) for argument in kinds):
        return list(map(_to_torch, buffers, types))
    arrays: list[Any] = [np.ndarray(*tensor, data) for data, tensor in zip(buffers, types, strict=True)]
    if any(is_from("jax", "Array", argument) for argument in kinds):
        from . import _jax

        return _jax.to_jax(arrays)
    return arrays
