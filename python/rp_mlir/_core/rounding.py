"""Rounds one array, by compiling and running a program that does nothing else."""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from .. import _native
from .arrays import ArrayLibrary, TensorType, bytes_of
from .compiled import CompiledProgram

_next_seeds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def check_roundable(dtype: str, format: str, found: object = None) -> None:
    """Raises an error unless the dtype is a float's and the format exists."""
    if not dtype.removeprefix("b").startswith("float") or dtype == "float128":
        raise _native.Error(f"expected an array of floats to round, but found {found or dtype}")
    _native.is_block_format(format)


@functools.lru_cache(maxsize=64)
def _rounding_program(tensor: TensorType, format: str) -> CompiledProgram:
    check_roundable(tensor.dtype.name, format, tensor)
    identity = f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"
    return CompiledProgram(identity, "<program>", {"round": format})


def round_array(x: Any, format: str, seed: int | None, library: ArrayLibrary) -> Any:
    """Rounds an array that has values, as opposed to one that a framework is tracing."""
    array = library.to_numpy(x)
    program = _rounding_program(TensorType(array.shape, array.dtype), format)
    results = program.run([bytes_of(array)], next(_next_seeds[format]) if seed is None else seed)
    (result,) = library.from_bytes(results, program.results)
    return library.beside(result, x) if library.is_on_gpu(x) else result
