"""A table whose keys are tensors, and whose entries end with them."""

import functools
import threading
import weakref
from typing import Any, Generic, NamedTuple, TypeVar

import torch

Value = TypeVar("Value")


class _Entry(NamedTuple):
    tensor: "weakref.ref[torch.Tensor]"
    thread: int
    value: Any


class Attached(Generic[Value]):
    """No Python code runs when a tensor dies, because Python would drop a KeyboardInterrupt that came during it."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __setitem__(self, x: torch.Tensor, value: Value) -> None:
        forget = functools.partial(self._entries.pop, id(x))
        self._entries[id(x)] = _Entry(weakref.ref(x, forget), threading.get_ident(), value)

    def get(self, x: object) -> Value | None:
        entry = self._entries.get(id(x))
        return entry.value if entry else None

    def pop(self, x: object) -> Value | None:
        entry = self._entries.pop(id(x), None)
        return entry.value if entry else None

    def of_this_thread(self) -> list[tuple[torch.Tensor, Value]]:
        """Returns the entries that this thread has set."""
        own = (entry for entry in self._entries.copy().values() if entry.thread == threading.get_ident())
        return [(x, entry.value) for entry in own if (x := entry.tensor()) is not None]
