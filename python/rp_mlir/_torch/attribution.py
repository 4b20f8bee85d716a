"""Attributes each recorded ATen op, forward or backward, to the call in the user's code that caused it."""

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from .origins import Origin, current_line, new_origin
from .private import current_autograd_node, next_sequence_number, sequence_number_of
from .recorder import Recorder


class OriginTracker:
    """Knows which PyTorch function the model is now calling.

    `modules` is the live stack of running modules. `describe` may add marks to the origin of a function.
    """

    def __init__(
        self, recorder: Recorder, modules: Sequence[torch.nn.Module], describe: Callable[[str, Origin], Origin]
    ) -> None:
        self._recorder, self._modules, self._describe = recorder, modules, describe
        # While an exported program runs, the origin of its current node.
        self.given_origin: Origin | None = None
        self.is_in_backward = False
        # The running function's name, its origin once an op has needed it, and autograd's sequence number at its start.
        self._name: str | None = None
        self._origin: Origin | None = None
        self._start = 0
        # The origins so far, and the sequence number of the first autograd node of each.
        self._starts: list[int] = []
        self._origins: list[Origin] = []

    def new_origin(self, name: str) -> Origin:
        """Returns an origin for a call of the function `name` at the current module and line."""
        if self.given_origin:
            return self.given_origin
        name = "to" if name in ("float", "half", "bfloat16", "double") else name
        name = name[2:-2] if name.startswith("__") else name
        return new_origin(self._recorder.names.of_modules(self._modules), name, current_line())

    def current(self) -> Origin:
        """Returns the origin of the ATen op that is being recorded. A backward op gets that of its forward op."""
        node = current_autograd_node() if self.is_in_backward else None
        if node is not None and self._origins:
            origin = self._origins[max(bisect.bisect_right(self._starts, sequence_number_of(node)) - 1, 0)]
            return origin._replace(
                marks=(*(x for x in origin.marks if x not in ("linear", "gradient", "backward")), "backward")
            )
        if self._name is None:
            # TorchScript calls ATen directly.
            return self.new_origin("op")
        if self._origin is None:
            self._origin = self.register(self._describe(self._name, self.new_origin(self._name)), self._start)
        return self._origin

    def add_mark(self, mark: str) -> None:
        """Marks the ops of the running function."""
        origin = self.current()
        self._origin = origin._replace(marks=(*origin.marks, mark))

    def register(self, origin: Origin, sequence_number: int) -> Origin:
        """Attributes the autograd nodes from this sequence number on to `origin`."""
        self._starts.append(sequence_number)
        self._origins.append(origin)
        return origin

    @contextlib.contextmanager
    def user_op(self, name: str, origin: Origin | None = None) -> Iterator[None]:
        """Attributes the ATen ops within the block to one call of the function `name`."""
        recorder = self._recorder
        before = self._name, self._origin, self._start, recorder.is_detaching
        self._name, self._origin, self._start = name, origin, next_sequence_number()
        recorder.is_detaching = name in ("data", "detach", "detach_")
        try:
            with recorder.saving_aliases():
                yield
        finally:
            self._name, self._origin, self._start, recorder.is_detaching = before
