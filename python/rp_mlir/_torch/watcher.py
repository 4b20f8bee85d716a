"""Follows a model's Python code as it runs: which modules it is in, what state it reads, and what effects it has."""

import contextlib
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.hooks import BackwardHook

from .bytecode import sole_argument_at
from .private import (
    MODULE_CALL_CODE,
    OLD_BACKWARD_HOOK_METHOD,
    SYMBOLIC_MODULES,
    context_class_of,
    is_autograd_function,
)
from .snapshot import Snapshot, is_library

_IMPORT = importlib._bootstrap._find_and_load.__code__  # type: ignore[attr-defined]
# These have effects, or results that differ from call to call, which no snapshot can see.
_EFFECTS = {print, input, open}
_MODULES_OF_EFFECTS = {"time", "_socket"}
# With these, code can tell an object from an equal one, or read its attributes unseen.
_INSPECTORS = {"data_ptr", "hash", "id", "vars"}
_SIZE_PRINTERS = {kind.__repr__.__code__ for kind in (torch.SymBool, torch.SymFloat, torch.SymInt)}


def _arguments_of(frame: types.FrameType) -> list[Any]:
    code, variables = frame.f_code, frame.f_locals
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if code.co_flags & inspect.CO_VARARGS else None
    return [*(variables[name] for name in code.co_varnames[: code.co_argcount]), *(variables[rest] if rest else ())]


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Suspends the `Watcher`."""
    before = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(before)


class Watcher:
    """A profiling hook, which keeps `modules` equal to the stack of running modules and adds state to `snapshot`.

    It calls `on_function` with an `autograd.Function` and its arguments when that starts. It calls the returned
    callback with the results when the function ends. It calls `on_hook` when a `BackwardHook` has been set up.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        modules: list[torch.nn.Module],
        on_function: Callable[[Any, list[Any]], Callable[[Any], None]],
        on_hook: Callable[[Any, str, Any], None],
    ) -> None:
        self.modules = modules
        # While a layer is being recorded, a second snapshot that gets the state which its code can read.
        self.layer_state: Snapshot | None = None
        self.has_effects = self.has_old_hooks = self.has_printed_size = False
        # This is called when the code advances an iterator that may have existed before the call.
        self.on_next: Callable[[], None] = lambda: None
        # This may give a context in which a function of the model is to run.
        self.context_for: Callable[[types.FrameType], contextlib.AbstractContextManager[None] | None] = lambda _: None
        self._contexts: dict[types.FrameType, contextlib.ExitStack] = {}
        self._snapshot, self._on_function, self._on_hook = snapshot, on_function, on_hook
        # The frame of an import or of arithmetic on symbolic sizes, whose effects are not the model's.
        self._ignored: types.FrameType | None = None
        # For each running `autograd.Function`: its class, the frame of its `forward`, its callback, its results.
        self._functions: list[list[Any]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before: Any = sys.getprofile()
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(before if callable(before) else None)
            # cProfile's profiler is an object, and must be enabled again.
            if hasattr(before, "enable"):
                before.enable()

    def _see(self, frame: types.FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if self._ignored:
            self._ignored = None if event == "return" and frame is self._ignored else self._ignored
        elif event == "call" and (code is _IMPORT or frame.f_globals.get("__name__") in SYMBOLIC_MODULES):
            self._ignored = frame
        elif event == "call":
            self._enter(frame)
        elif event == "return":
            if frame in self._contexts:
                self._contexts.pop(frame).close()
            if code is MODULE_CALL_CODE:
                self.modules.pop()
            elif code is BackwardHook.setup_input_hook.__code__ or code is BackwardHook.setup_output_hook.__code__:
                self._on_hook(frame.f_locals["self"], code.co_name, argument)
            elif self._functions and self._functions[-1][1] is frame:
                self._functions[-1][1::2] = None, argument
        elif getattr(argument, "__name__", "") == "apply" and is_autograd_function(owner := argument.__self__):
            if event == "c_call":
                self._functions.append([owner, None, None, None])
                return
            _, _, finish, results = self._functions.pop()
            if finish and event == "c_return":
                finish(results)
        elif event == "c_call":
            is_write = argument.__name__ == "write" and hasattr(argument.__self__, "flush")
            self.has_effects |= is_write or any(argument is each for each in _EFFECTS)
            if is_library(frame.f_globals.get("__name__")):
                return
            self.has_effects |= argument.__name__ in ("now", "today") or argument.__module__ in _MODULES_OF_EFFECTS
            if argument is next and self._snapshot.has_iterator:
                self.on_next()
            if self.layer_state and argument.__name__ in _INSPECTORS:
                # Where the object is not known, it may be any part of the layer.
                name = sole_argument_at(code, frame.f_lasti)
                self.layer_state.add(frame.f_locals[name] if name else self.modules[-1])

    def _enter(self, frame: types.FrameType) -> None:
        module = frame.f_globals.get("__name__")
        if not is_library(module):
            self._snapshot.add_code(frame.f_code, frame.f_globals)
            if self.layer_state:
                self.layer_state.add_code(frame.f_code, frame.f_globals)
                if "__dict__" in frame.f_code.co_names and not str(module).startswith("torch."):
                    self.layer_state.add(*(x for x in frame.f_locals.values() if isinstance(x, torch.nn.Module)))
            if context := self.context_for(frame):
                self._contexts.setdefault(frame, contextlib.ExitStack()).enter_context(context)
        elif module == "torch" and frame.f_code in _SIZE_PRINTERS and frame.f_back:
            self.has_printed_size |= not is_library(frame.f_back.f_globals.get("__name__"))
        if frame.f_code is MODULE_CALL_CODE:
            self.modules.append(frame.f_locals["self"])
            self._snapshot.add(self.modules[-1])
        elif frame.f_code.co_name == OLD_BACKWARD_HOOK_METHOD:
            self.has_old_hooks = True
        elif self._functions and (running := self._functions[-1])[2] is None:
            function = running[0]
            if frame.f_code is getattr(function.forward, "__code__", None):
                arguments = _arguments_of(frame)
                has_context = bool(arguments) and isinstance(arguments[0], context_class_of(function))
                running[1:3] = frame, self._on_function(function, arguments[has_context:])
                self._snapshot.add_function(function.backward)
