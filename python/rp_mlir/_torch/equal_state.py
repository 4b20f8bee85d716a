"""Decides whether two layers hold equal state, apart from their tensors' values."""

import collections
import functools
import types
from collections.abc import Collection
from typing import Any

import torch

from .models import ModelNames, layout_of
from .snapshot import ATOMS, LAYER_INDEX, is_library
from .stored import Label

_SEQUENCES = (list, tuple)
_CONTAINERS = {dict, collections.OrderedDict, set, *_SEQUENCES}
_FLAGS_AND_CONTAINERS = {type(None), bool, *_CONTAINERS}


@functools.lru_cache(maxsize=256)
def _is_open(kind: type) -> bool:
    """Whether the `__dict__` of such an object is all of its state."""
    is_plain = all(
        not is_library(base.__module__) or base is object or base.__module__.startswith("rp_mlir")
        for base in kind.__mro__
    )
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return (is_plain or issubclass(kind, torch.nn.Module)) and not has_slots and not issubclass(kind, type)


def _parts_of(value: Any) -> Any:
    """Returns what a callable or another object consists of, or None if only the same object is equal to it."""
    kind: Any = type(value)
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is types.MethodType:
        return value.__func__, value.__self__
    return getattr(value, "__dict__", None) if _is_open(kind) else None


class Pairing:
    """Pairs each object in one layer's state with its counterpart in another's."""

    def __init__(self, names: ModelNames, indexed: Collection[int]) -> None:
        self._names = names
        # The `id`s of the dicts in which a `LAYER_INDEX` may differ.
        self._indexed = indexed
        # Each object of the first layer and its counterpart, by the first one's `id`.
        self.pairs: dict[int, tuple[Any, Any]] = {}
        # The objects that both layers hold.
        self.shared: list[Any] = []

    def counterpart(self, first: Any) -> Any:
        return self.pairs.get(id(first), (first, first))[1]

    def match(self, first: Any, second: Any) -> bool:
        kind = type(first)
        if kind is not type(second):
            return False
        if issubclass(kind, ATOMS):
            # Python treats both zeros as equal.
            return kind is Label or first is second or (first == second and repr(first) == repr(second))
        if kind in _CONTAINERS and not first:
            return not second
        if known := self.pairs.get(id(first)):
            return known[1] is second
        self.pairs[id(first)] = first, second
        if first is second:
            self.shared.append(first)
            return True
        if isinstance(first, torch.Tensor):
            is_own = not (self._names.is_tied(first) or self._names.is_tied(second))
            return (
                is_own
                and first.layout == second.layout == torch.strided
                and layout_of(first) == layout_of(second)
                and self.match(vars(first), vars(second))
            )
        if isinstance(first, dict):
            if list(first) != list(second):
                return False
            skipped = LAYER_INDEX if id(first) in self._indexed and type(second[LAYER_INDEX]) is int else self
            # Most entries are a module's flags and its empty tables of hooks.
            return all(
                self.match(x, y)
                for key, x, y in zip(first, first.values(), second.values(), strict=True)
                if not (type(x) is type(y) in _FLAGS_AND_CONTAINERS and not x and not y) and key != skipped
            )
        if isinstance(first, _SEQUENCES):
            return len(first) == len(second) and all(map(self.match, first, second))
        if kind in (set, frozenset):
            return all(isinstance(x, str) for x in first) and bool(first == second)
        parts = _parts_of(first)
        return parts is not None and self.match(parts, _parts_of(second))
