"""Converts PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._core.arrays import DTYPES_BY_NAME, ArrayLibrary, Bytes, TensorType
from .private import tree_leaves


def dtype_name(dtype: torch.dtype) -> str:
    """Returns the name that NumPy and ml_dtypes have for the dtype."""
    return str(dtype).removeprefix("torch.")


def leaves_of(structure: object) -> list[Any]:
    return list(tree_leaves(structure))


def _from_bytes(data: Bytes, tensor: TensorType) -> torch.Tensor:
    dtype = getattr(torch, tensor.dtype.name)
    if not data.size:
        return torch.empty(tensor.shape, dtype=dtype)
    return torch.from_numpy(data).view(dtype).reshape(tensor.shape)


class _TorchArrays(ArrayLibrary):
    def dtype_of(self, array: Any) -> np.dtype[Any] | None:
        return DTYPES_BY_NAME.get(dtype_name(array.dtype))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        # `Tensor.numpy` refuses bfloat16 and float8, so the tensor is converted as bytes.
        dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
        # A tensor of one element counts as contiguous whatever its stride, but `view` needs a stride of 1.
        flat = dense.as_strided((dense.numel(),), (1,))
        data = flat.view(torch.uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
        return super().to_numpy(data.view(dtype_name(array.dtype)).reshape(tuple(array.shape)))

    def from_bytes(self, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> list[Any]:
        return list(map(_from_bytes, buffers, types))

    def copy_for_pickle(self, array: Any) -> Any:
        return array.detach().clone() if array.untyped_storage().nbytes() > array.nbytes else None

    def beside(self, result: Any, like: Any) -> Any:
        return result.to(like.device)

    def is_on_gpu(self, array: Any) -> bool:
        return isinstance(array, torch.Tensor) and array.is_cuda

    def row_major_on_gpu(self, array: Any) -> Any:
        return array.detach().resolve_conj().resolve_neg().ravel()

    def current_stream(self, array: Any) -> int | None:
        return int(torch.cuda.current_stream(array.device).cuda_stream)

    def to_dlpack(self, array: Any, stream: int, like: Any) -> object:
        # Work on the tensor's own stream has nothing to wait for, and `__dlpack__` takes as long as a small kernel.
        if isinstance(like, torch.Tensor) and array.device == like.device:
            return torch.utils.dlpack.to_dlpack(array)
        with torch.cuda.device(array.device):
            return array.__dlpack__(stream=stream)

    def namespace_of(self, array: Any) -> Any:
        return torch


TORCH = _TorchArrays()
