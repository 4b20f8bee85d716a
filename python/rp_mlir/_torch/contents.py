"""Remembers which objects some containers hold, to detect a change or to undo one."""

import collections
import operator
from collections.abc import Iterable
from itertools import chain
from typing import Any

from .. import _native


def _refill(container: Any, items: list[Any]) -> None:
    # A subclass may refuse changes.
    kind: Any = next(
        x for x in (collections.OrderedDict, dict, list, set, collections.deque) if isinstance(container, x)
    )
    kind.clear(container)
    if isinstance(container, dict):
        for key, value in zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True):
            kind.__setitem__(container, key, value)
    else:
        (kind.update if kind is set else kind.extend)(container, items)


def _views_of(container: Any) -> tuple[Iterable[Any], ...]:
    if not isinstance(container, dict):
        return (container,)
    kind: Any = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
    return kind.keys(container), kind.values(container)


class Contents:
    """The items of dicts, lists, sets and deques, which are compared by identity."""

    def __init__(self, containers: Iterable[Any] = ()) -> None:
        self._containers: list[Any] = []
        self._lengths: list[int] = []
        self.items: list[Any] = []
        for container in containers:
            self.add(container)

    def add(self, container: Any) -> list[Any]:
        """Returns the container's items. A dict's keys come before its values."""
        items = list(chain.from_iterable(_views_of(container))) if len(container) else []
        self._containers.append(container)
        self._lengths.append(len(container))
        self.items += items
        return items

    def is_unchanged(self) -> bool:
        return _native.hold_items(self._containers, self._lengths, self.items, _views_of)

    def restore(self) -> None:
        items = iter(self.items)
        for container, length in zip(self._containers, self._lengths, strict=True):
            old = [next(items) for _ in range(length * len(_views_of(container)))]
            if len(container) != length or not all(map(operator.is_, chain.from_iterable(_views_of(container)), old)):
                _refill(container, old)
