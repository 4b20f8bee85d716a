"""Passes arrays that lie on a GPU in and out by DLPack, whatever their framework."""

import contextlib
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

from ._arrays import DTYPES_BY_NAME, TensorType, argument_bytes, check_argument, is_from
from ._native import Error, Program
from ._options import Options

# DLPack's numbers for CUDA's memory and for its managed memory, and its name for the default stream.
_ON_GPU = (2, 13)
_DEFAULT_STREAM = 1


def is_chosen(options: Options) -> bool:
    return options.get("device") not in (None, "cpu")


def is_on_gpu(value: Any) -> bool:
    """Whether DLPack can describe it there. Any other array is fetched to the host."""
    if is_from("jax", "Array", value) and len(value.devices()) > 1:
        return False
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _ON_GPU


def _is_packed_by_jax(tensor: TensorType) -> bool:
    """rp gives each element a byte of its own."""
    return re.match(r"(u?int|float)[246](_|$)", tensor.dtype.name) is not None


def _stream_of(array: Any) -> int:
    """The one on which its framework now works."""
    if is_from("torch", "Tensor", array):
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    else:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return stream or _DEFAULT_STREAM


def _describe(array: Any, stream: int) -> object:
    """PyTorch and CuPy describe an array only while its device is the current one."""
    device = getattr(array, "device", None)
    if is_from("torch", "Tensor", array):
        device = sys.modules["torch"].cuda.device(device) if array.is_cuda else None
    with device if isinstance(device, contextlib.AbstractContextManager) else contextlib.nullcontext():
        return array.__dlpack__(stream=stream)


def flat_argument(value: Any, number: int, wanted: TensorType) -> Any:
    """Its elements in a row, where they lie. Only those that are not row-major are copied."""
    is_jax = is_from("jax", "Array", value)
    if not is_on_gpu(value) or (is_jax and _is_packed_by_jax(wanted)):
        return argument_bytes(value, number, wanted)
    name = str(value.dtype).removeprefix("torch.")
    if name not in DTYPES_BY_NAME:
        raise Error(f"argument {number}: expected {wanted}, but found elements of {value.dtype}")
    check_argument(tuple(value.shape), DTYPES_BY_NAME[name], number, wanted)
    if is_from("torch", "Tensor", value):
        value = value.detach().resolve_conj().resolve_neg()
    # JAX's are row-major, and its `ravel` would copy them.
    return value if is_jax else value.ravel()


def _typed(data: Any, tensor: TensorType, framework: Any) -> Any:
    if not is_from("jax", "Array", data):
        return data.view(getattr(framework, tensor.dtype.name, tensor.dtype)).reshape(tensor.shape)
    jax = sys.modules["jax"]
    # JAX would otherwise narrow a 64-bit type.
    with jax.enable_x64():
        source = jax.device_get(data) if _is_packed_by_jax(tensor) else data
        return jax.device_put(source.view(tensor.dtype).reshape(tensor.shape), data.device)


def run(program: Program, arguments: Sequence[Any], types: Sequence[TensorType], like: Any) -> list[Any]:
    """The results of these flat arguments, as arrays of the framework of `like`."""
    own = getattr(like, "__array_namespace__", None)
    framework = own() if own else sys.modules[type(like).__module__.partition(".")[0]]
    stream = _stream_of(like)

    def describe(arrays: Sequence[Any]) -> list[object]:
        """An array's framework makes the stream wait until it is ready."""
        return [_describe(x, stream) if is_on_gpu(x) else x for x in arrays]

    # PyTorch keeps a pool, which is far quicker than the driver. JAX's arrays must not be written.
    if hasattr(like, "new_empty"):
        results = [like.new_empty(math.prod(x.shape) * x.dtype.itemsize, dtype=framework.uint8) for x in types]
        program.run_on_gpu(describe(arguments), describe(results), stream)
    else:
        buffers = program.allocate_on_gpu()
        program.run_on_gpu(describe(arguments), buffers, stream)
        results = list(map(framework.from_dlpack, buffers))
    return [_typed(data, tensor, framework) for data, tensor in zip(results, types, strict=True)]
