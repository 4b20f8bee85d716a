"""Shows a study's progress in a terminal or a notebook."""

import sys
import time

_INTERVAL = 0.1


class Progress:
    """One line on standard error. Each call overwrites it."""

    def __init__(self, is_wanted: bool | None) -> None:
        in_notebook = "ipykernel" in sys.modules
        self._is_shown = in_notebook or bool(sys.stderr and sys.stderr.isatty()) if is_wanted is None else is_wanted
        self._width, self._next = 0, 0.0

    def __call__(self, line: str) -> None:
        if self._is_shown and time.monotonic() >= self._next:
            self._width, self._next = max(self._width, len(line)), time.monotonic() + _INTERVAL
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)
