"""A cache of bounded size, so that a stream of new shapes does not take ever more memory."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from .forks import no_fork

Value = TypeVar("Value")
# How many programs `rp.jit` keeps for one model.
KEPT_PROGRAMS = 64


class LruCache(Generic[Value]):
    """Keeps the values of the most recently used keys. It is safe to share among threads."""

    def __init__(self, capacity: int = 8) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._values: dict[Hashable, Value] = {}

    def find(self, key: Hashable) -> Value | None:
        with no_fork, self._lock:
            if (value := self._values.pop(key, None)) is not None:
                self._values[key] = value
            return value

    def put(self, key: Hashable, value: Value) -> Value:
        with no_fork, self._lock:
            self._values.pop(key, None)
            self._values[key] = value
            for oldest in list(self._values)[: -self._capacity]:
                del self._values[oldest]
        return value

    def drop(self, key: Hashable) -> None:
        with no_fork, self._lock:
            self._values.pop(key, None)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        found = self.find(key)
        return self.put(key, make()) if found is None else found
