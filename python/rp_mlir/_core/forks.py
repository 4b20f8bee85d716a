"""Lets a process fork while other threads use rp: the fork waits until they hold none of rp's locks."""

import os
import threading


class _Gate:
    """A re-entrant section that any number of threads may be in. A fork waits until all others have left it."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._start_child)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._depths: dict[int, int] = {}
        self._forking: set[int] = set()

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._forking and thread not in self._depths:
                self._changed.wait()
            self._depths[thread] = self._depths.get(thread, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._depths[thread] -= 1
            if not self._depths[thread]:
                del self._depths[thread]
                if self._forking:
                    self._changed.notify_all()

    def _close(self) -> None:
        with self._changed:
            self._forking.add(threading.get_ident())
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._depths.keys() <= self._forking)

    def _open(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()

    def _start_child(self) -> None:
        own = {thread: depth for thread, depth in self._depths.items() if thread == threading.get_ident()}
        self._reset()
        self._depths = own


no_fork = _Gate()
