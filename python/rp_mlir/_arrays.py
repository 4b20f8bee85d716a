"""Converts a user's arrays, whichever framework they come from."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ._core.arrays import Bytes, TensorType, bytes_of
from ._frontends import library_of, result_library

__all__ = ["bytes_of", "from_bytes", "to_numpy"]


def to_numpy(value: Any) -> NDArray[Any]:
    """Returns an aligned, row-major array in the machine's byte order. It copies only if it must."""
    return library_of(value).to_numpy(value)


def from_bytes(buffers: Sequence[Bytes], types: Sequence[TensorType], like: Sequence[object]) -> list[Any]:
    """Returns arrays that share the memory of `buffers`, in the framework of the arrays in `like`."""
    return result_library(like).from_bytes(buffers, types)
