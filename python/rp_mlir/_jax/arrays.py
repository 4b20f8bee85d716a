"""Converts JAX's arrays."""

import re
from collections.abc import Sequence
from typing import Any

import jax

from .._core.arrays import NUMPY, ArrayLibrary, Bytes, TensorType
from . import private


class _JaxArrays(ArrayLibrary):
    def from_bytes(self, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> list[Any]:
        return private.share_with_jax(super().from_bytes(buffers, types))

    def on_host(self, array: Any) -> Any:
        """JAX fetches its own arrays, also those of types that NumPy cannot take by DLPack."""
        return array

    def beside(self, result: Any, like: Any) -> Any:
        return jax.device_put(result, like.device)

    def is_on_gpu(self, array: Any) -> bool:
        return len(array.devices()) <= 1 and super().is_on_gpu(array)

    def has_native_layout(self, tensor: TensorType) -> bool:
        """JAX packs elements of fewer than 8 bits."""
        return re.match(r"(u?int|float)[246](_|$)", tensor.dtype.name) is None

    def row_major_on_gpu(self, array: Any) -> Any:
        """JAX's arrays are always row-major, and `ravel` would copy them."""
        return array

    def view_on_gpu(self, data: Any, tensor: TensorType, namespace: Any) -> Any:
        # JAX would otherwise narrow a 64-bit type.
        with jax.enable_x64():
            source = data if self.has_native_layout(tensor) else jax.device_get(data)
            return jax.device_put(source.view(tensor.dtype).reshape(tensor.shape), data.device)


JAX = _JaxArrays()


def library_of(value: object) -> ArrayLibrary:
    """A JAX function takes NumPy's arrays too."""
    return JAX if isinstance(value, jax.Array) else NUMPY
