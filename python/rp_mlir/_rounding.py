"""Rounds one array of any framework."""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from . import _native
from ._arrays import TensorType, bytes_of, is_from, to_numpy
from ._programs import Executable, compile

Array = TypeVar("Array")

_next_seeds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


@functools.lru_cache(maxsize=64)
def _rounding(tensor: TensorType, format: str) -> Executable:
    check(tensor.dtype.name, format, tensor)
    identity = f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"
    return compile(identity, round=format)


def check(dtype: str, format: str, found: object = None) -> None:
    if not dtype.removeprefix("b").startswith("float") or dtype == "float128":
        raise _native.Error(f"expected an array of floats to round, but found {found or dtype}")
    _native.is_block_format(format)


def round_now(x: Any, format: str, seed: int | None) -> Any:
    array = to_numpy(x)
    rounding = _rounding(TensorType(array.shape, array.dtype), format)
    return rounding._run([bytes_of(array)], [x], next(_next_seeds[format]) if seed is None else seed)[0]


def round(x: Array, format: str, *, seed: int | None = None) -> Array:
    """Rounds a float array to a format, and keeps its dtype. Blocks run along the last dimension.

    Without a seed, the calls with one format take the seeds 0, 1, 2, ... in turn. It may be traced by JAX or PyTorch,
    and its gradient is that of the identity.
    """
    if is_from("torch", "Tensor", x):
        from ._torch import rounding

        return cast(Array, rounding.round(x, format, seed))
    if is_from("jax.core", "Tracer", x):
        from . import _jax_rounding

        return cast(Array, _jax_rounding.round(x, format, seed))
    return cast(Array, round_now(x, format, seed))
