"""Compiles and runs program text."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, Unpack, cast

from . import _native
from ._arrays import Bytes, TensorType, bytes_of, from_bytes, to_bytes, to_numpy, types_of
from ._options import Options, as_flags

Array = TypeVar("Array")


class Executable:
    """A compiled program. `inputs` and `results` give each tensor's shape and dtype."""

    def __init__(self, text: str, name: str, options: Options) -> None:
        self._program = _native.Program(text, name, as_flags(options, _native.PROGRAM_OPTIONS))
        self.inputs, self.results = types_of(self._program.inputs), types_of(self._program.results)
        self._program.compile()

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        """The results, as arrays of the framework that `like`, or else the arguments, come from."""
        return self._run(to_bytes(arguments, self.inputs, self._program.advice), like or arguments)

    def _run(self, buffers: Sequence[Bytes], like: Sequence[object], seed_offset: int | None = None) -> list[Any]:
        return from_bytes(self._program.run(buffers, seed_offset), self.results, like)

    def __call__(self, *arguments: Any) -> Any:
        """The result, or a tuple unless there is just one."""
        results = self.run(arguments)
        return results[0] if len(results) == 1 else tuple(results)


def compile(text: str, **options: Unpack[Options]) -> Executable:
    """Compiles rp, StableHLO or HLO text."""
    return Executable(text, "<program>", options)


@functools.lru_cache(maxsize=64)
def _rounding(tensor: TensorType, format: str) -> Executable:
    identity = f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"
    return compile(identity, round=format)


_next_seeds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def round(x: Array, format: str, *, seed: int | None = None) -> Array:
    """Rounds a float array to a format, and keeps its dtype. Blocks run along the last dimension.

    Without a seed, the calls with one format take the seeds 0, 1, 2, ... in turn.
    """
    array = to_numpy(x)
    tensor = TensorType(array.shape, array.dtype)
    if not array.dtype.name.removeprefix("b").startswith("float") or array.itemsize > 8:
        raise _native.Error(f"expected an array of floats to round, but found {tensor}")
    rounding = _rounding(tensor, format)
    return cast(Array, rounding._run([bytes_of(array)], [x], next(_next_seeds[format]) if seed is None else seed)[0])
