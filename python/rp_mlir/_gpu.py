"""Passes arrays that lie on a GPU in and out by DLPack, whatever their framework."""

import sys
from collections.abc import Sequence
from typing import Any

from ._arrays import DTYPES_BY_NAME, TensorType, argument_bytes, check_argument, is_from
from ._native import Error

# DLPack's numbers for CUDA's memory and for its managed memory, and its name for the default stream.
_ON_GPU = (2, 13)
_DEFAULT_STREAM = 1


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _ON_GPU


def stream_of(array: Any) -> int:
    """The one on which its framework now works."""
    if is_from("torch", "Tensor", array):
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    else:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return stream or _DEFAULT_STREAM


def flat_argument(value: Any, number: int, wanted: TensorType) -> Any:
    """Its elements in a row, where they lie. Only those that are not row-major are copied."""
    if not is_on_gpu(value):
        return argument_bytes(value, number, wanted)
    name = str(value.dtype).removeprefix("torch.")
    if name not in DTYPES_BY_NAME:
        raise Error(f"argument {number}: expected {wanted}, but found elements of {value.dtype}")
    check_argument(tuple(value.shape), DTYPES_BY_NAME[name], number, wanted)
    if is_from("torch", "Tensor", value):
        value = value.detach().resolve_conj().resolve_neg()
    return value.ravel()


def from_gpu(buffers: Sequence[object], types: Sequence[TensorType], like: Any) -> list[Any]:
    """Arrays of the framework of `like`, which share `buffers`."""
    own = getattr(like, "__array_namespace__", None)
    framework = own() if own else sys.modules[type(like).__module__.partition(".")[0]]
    return [
        framework.from_dlpack(data).view(getattr(framework, tensor.dtype.name, tensor.dtype)).reshape(tensor.shape)
        for data, tensor in zip(buffers, types, strict=True)
    ]
