"""Runs a program on arrays that are already on a GPU. They pass in and out by DLPack."""

from collections.abc import Sequence
from typing import Any

from .._native import Error, Program
from .arrays import ArrayLibrary, LibraryOf, TensorType, argument_bytes, check_argument
from .options import Options

# DLPack's number for CUDA's default stream.
_DEFAULT_STREAM = 1


def is_chosen(options: Options) -> bool:
    return options.get("device") not in (None, "cpu")


def prepare_argument(value: Any, number: int, wanted: TensorType, library: ArrayLibrary) -> Any:
    """Checks an argument, and returns its elements in row-major order. They stay on the GPU if they can."""
    if not (library.is_on_gpu(value) and library.has_native_layout(wanted)):
        return argument_bytes(value, number, wanted, library)
    dtype = library.dtype_of(value)
    if dtype is None:
        raise Error(f"argument {number}: expected {wanted}, but found elements of {value.dtype}")
    check_argument(tuple(value.shape), dtype, number, wanted)
    return library.row_major_on_gpu(value)


def run(
    program: Program, arguments: Sequence[Any], types: Sequence[TensorType], like: Any, library_of: LibraryOf
) -> list[Any]:
    """Runs on prepared arguments, and returns results of these `types` in the library of the array `like`."""
    library = library_of(like)
    namespace, stream = library.namespace_of(like), library.current_stream(like) or _DEFAULT_STREAM

    def to_dlpack(array: Any) -> object:
        owner = library_of(array)
        return owner.to_dlpack(array, stream, like) if owner.is_on_gpu(array) else array

    if (results := library.allocate_on_gpu(like, types)) is not None:
        program.run_on_gpu(list(map(to_dlpack, arguments)), list(map(to_dlpack, results)), stream)
    else:
        buffers = program.allocate_on_gpu()
        program.run_on_gpu(list(map(to_dlpack, arguments)), buffers, stream)
        results = list(map(namespace.from_dlpack, buffers))
    return [library.view_on_gpu(data, tensor, namespace) for data, tensor in zip(results, types, strict=True)]
