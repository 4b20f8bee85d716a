"""Tensor types, and the conversion between arrays and the bytes that a compiled program reads and writes."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._native import Error

Bytes = NDArray[np.uint8]
# The shape and the element type of each tensor, as the extension module gives them.
Signature = Sequence[tuple[Sequence[int], str]]

_BYTE = np.dtype(np.uint8)
# DLPack's device types for CUDA memory and for CUDA managed memory.
_GPU_DEVICE_TYPES = (2, 13)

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
    """A tensor's shape and dtype. It prints as MLIR's tensor type."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def element(self) -> str:
        return _NAMES.get(self.dtype) or str(self.dtype)

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"


def types_of(signature: Signature) -> tuple[TensorType, ...]:
    return tuple(TensorType(tuple(shape), _DTYPES[element]) for shape, element in signature)


def bytes_of(array: NDArray[Any]) -> Bytes:
    return array.ravel().view(_BYTE)


def _current(array: Any) -> contextlib.AbstractContextManager[object]:
    """Makes the array's device the current one. Some libraries work with an array only then."""
    device = getattr(array, "device", None)
    return device if isinstance(device, contextlib.AbstractContextManager) else contextlib.nullcontext()


class ArrayLibrary:
    """Converts the arrays of one library.

    This class serves NumPy, and any library that follows DLPack and the array API. Each front end has a subclass.
    """

    def dtype_of(self, array: Any) -> np.dtype[Any] | None:
        """Returns None unless this is an array with an element type that rp has."""
        return DTYPES_BY_NAME.get(str(getattr(array, "dtype", "")))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """Returns an aligned, row-major array in the machine's byte order. It copies only if it must."""
        result = np.asarray(self.on_host(array), order="C")
        if result.dtype.isnative and result.flags.aligned:
            return result
        return result.astype(result.dtype.newbyteorder("="))

    def on_host(self, array: Any) -> Any:
        """Returns the array in a form that `np.asarray` accepts."""
        return np.from_dlpack(array, device="cpu") if self.is_on_gpu(array) else array

    def beside(self, result: Any, like: Any) -> Any:
        """Moves a result of `from_bytes` to the GPU on which `like` lies."""
        with _current(like):
            return self.namespace_of(like).asarray(result)

    def from_bytes(self, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> list[Any]:
        """Returns arrays of this library that share the memory of `buffers`."""
        return [np.ndarray(*tensor, data) for data, tensor in zip(buffers, types, strict=True)]

    def copy_for_pickle(self, array: Any) -> Any:
        """Returns a copy to pickle in place of a view that would bring all of its base along, and otherwise None."""
        return None

    def is_on_gpu(self, array: Any) -> bool:
        """Whether a program can read the array in place on a GPU. Any other array goes through the host."""
        return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _GPU_DEVICE_TYPES

    def has_native_layout(self, tensor: TensorType) -> bool:
        """Whether this library stores such elements on a GPU as rp does, in at least one byte each."""
        return True

    def row_major_on_gpu(self, array: Any) -> Any:
        """Returns the elements in row-major order. It copies only if it must."""
        return array.ravel()

    def current_stream(self, array: Any) -> int | None:
        """Returns the CUDA stream on which the library now works, or nothing for the default stream."""
        stream: int | None = getattr(array, "__cuda_array_interface__", {}).get("stream")
        return stream

    def to_dlpack(self, array: Any, stream: int, like: Any) -> object:
        """Lends a GPU array for work on `stream`, which is the current one of the array `like`."""
        with _current(array):
            return array.__dlpack__(stream=stream)

    def namespace_of(self, array: Any) -> Any:
        """Returns the module that has the library's dtypes and its `from_dlpack`."""
        namespace = getattr(array, "__array_namespace__", None)
        return namespace() if namespace else sys.modules[type(array).__module__.partition(".")[0]]

    def allocate_on_gpu(self, like: Any, types: Sequence[TensorType]) -> list[Any] | None:
        """Returns writable bytes from the library's memory pool, which is far quicker than the driver, or None."""
        if not hasattr(like, "new_empty"):
            return None
        byte = self.namespace_of(like).uint8
        return [like.new_empty(math.prod(x.shape) * x.dtype.itemsize, dtype=byte) for x in types]

    def view_on_gpu(self, data: Any, tensor: TensorType, namespace: Any) -> Any:
        """Views an array of bytes as an array of this type."""
        return data.view(getattr(namespace, tensor.dtype.name, tensor.dtype)).reshape(tensor.shape)


NUMPY = ArrayLibrary()
# Returns the library that a value belongs to.
LibraryOf = Callable[[Any], ArrayLibrary]


def check_count(values: Sequence[Any], types: Sequence[TensorType], advice: str) -> None:
    """Raises an error, which ends with `advice`, unless there is one value for each type."""
    if len(values) != len(types):
        raise Error(f"expected {len(types)} arguments ({', '.join(map(str, types))}), but found {len(values)}{advice}")


def check_argument(shape: tuple[int, ...], dtype: np.dtype[Any], number: int, wanted: TensorType) -> None:
    if (shape, dtype) != wanted:
        raise Error(f"argument {number}: expected {wanted}, but found {TensorType(shape, dtype)}")


def argument_bytes(value: Any, number: int, wanted: TensorType, library: ArrayLibrary) -> Bytes:
    # A Python number takes the type that the program wants.
    is_number = type(value) in (bool, int, float, complex) and np.result_type(value, wanted.dtype) == wanted.dtype
    array = np.asarray(value, wanted.dtype) if is_number else library.to_numpy(value)
    check_argument(array.shape, array.dtype, number, wanted)
    return bytes_of(array)


def to_bytes(values: Sequence[Any], types: Sequence[TensorType], advice: str, library_of: LibraryOf) -> list[Bytes]:
    """Checks a program's arguments against its types, and returns their bytes."""
    check_count(values, types, advice)
    return list(map(argument_bytes, values, range(len(values)), types, map(library_of, values)))
