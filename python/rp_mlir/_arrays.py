"""Views NumPy, JAX and PyTorch arrays as bytes, and bytes as such arrays."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._native import Error

Bytes = NDArray[np.uint8]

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


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{_NAMES.get(self.dtype, self.dtype)}>"


def types_of(signature: Sequence[tuple[Sequence[int], str]]) -> tuple[TensorType, ...]:
    return tuple(TensorType(tuple(shape), _DTYPES[element]) for shape, element in signature)


def _is_from(framework: str, kind: str, value: object) -> bool:
    """Imports nothing: a framework that is not loaded has made no array."""
    return framework in sys.modules and isinstance(value, getattr(sys.modules[framework], kind))


def to_numpy(value: Any) -> NDArray[Any]:
    """A row-major array in the machine's byte order, which is a view if `value` is one already."""
    if _is_from("torch", "Tensor", value):
        # NumPy's own types leave out bfloat16 and float8, so a tensor goes by way of its bytes.
        flat = value.detach().resolve_conj().resolve_neg().contiguous().view(-1)
        data = flat.view(sys.modules["torch"].uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
        value = data.view(str(value.dtype).removeprefix("torch.")).reshape(tuple(value.shape))
    array = np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return np.require(array, requirements=["C", "A"])


def to_bytes(values: Sequence[Any], types: Sequence[TensorType]) -> list[Bytes]:
    if len(values) != len(types):
        raise Error(f"expected {len(types)} arguments ({', '.join(map(str, types))}), but found {len(values)}")
    buffers = []
    for number, (value, wanted) in enumerate(zip(values, types, strict=True)):
        # A Python number has no width of its own.
        is_number = type(value) in (bool, int, float, complex) and np.result_type(value, wanted.dtype) == wanted.dtype
        array = np.asarray(value, wanted.dtype) if is_number else to_numpy(value)
        if (found := TensorType(array.shape, array.dtype)) != wanted:
            raise Error(f"argument {number}: expected {wanted}, but found {found}")
        buffers.append(array.reshape(-1).view(np.uint8))
    return buffers


def from_bytes(data: Bytes, tensor: TensorType, arguments: Sequence[object]) -> Any:
    """An array of the framework that `arguments` come from, which shares `data`."""
    array = data.view(tensor.dtype).reshape(tensor.shape)
    if any(_is_from("torch", "Tensor", argument) for argument in arguments):
        torch = sys.modules["torch"]
        dtype = getattr(torch, tensor.dtype.name)
        return (
            torch.from_numpy(data).view(dtype).reshape(tensor.shape)
            if data.size
            else torch.empty(tensor.shape, dtype=dtype)
        )
    if any(_is_from("jax", "Array", argument) for argument in arguments):
        jax = sys.modules["jax"]
        # JAX would otherwise narrow a 64-bit result.
        with jax.enable_x64():
            return jax.device_put(array, jax.devices("cpu")[0], may_alias=True)
    return array
