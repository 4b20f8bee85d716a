"""Compiles and runs program text."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar, Unpack

import numpy as np

from . import _gpu, _native, _saved
from ._arrays import Bytes, check_count, from_bytes, to_bytes, types_of
from ._options import Options, as_flags

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the values of the last few keys, so that batches of ever new shapes take no more memory."""

    _KEPT = 8

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        self._values[key] = self._values.pop(key) if key in self._values else make()
        for oldest in list(self._values)[: -self._KEPT]:
            del self._values[oldest]
        return self._values[key]


class Freezer:
    """Looks after a model's frozen programs, which tell new weights by their addresses alone."""

    # Each holds a rounded copy of the weights. Two serve a forward and a backward pass, or a prompt and its next token.
    _KEPT = 2

    def __init__(self) -> None:
        self._recent: dict[_native.Program, tuple[object, object]] = {}
        self._lock = threading.Lock()

    def use(self, program: _native.Program, weights: object, versions: object = None) -> None:
        """Holds the weights, so that no others take their addresses. `versions` changes when they do in place."""
        with self._lock:
            if self._recent.pop(program, (None, versions))[1] != versions:
                program.thaw()
            self._recent[program] = weights, versions
            for oldest in list(self._recent)[: -self._KEPT]:
                oldest.thaw()
                del self._recent[oldest]


class Executable:
    """A compiled program. `inputs` and `results` give each tensor's shape and dtype."""

    def __init__(
        self, text: str, name: str, options: Options, freezer: Freezer | None = None, constants: Sequence[Bytes] = ()
    ) -> None:
        self._freezer = (freezer or Freezer()) if options.get("frozen") else None
        self._program = _native.Program(text, name, as_flags(options, _native.PROGRAM_OPTIONS), constants)
        self.inputs, self.results = types_of(self._program.inputs), types_of(self._program.results)
        self._program.compile()
        self._has_gpu = _gpu.is_chosen(options)

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        """The results, as arrays of the framework that `like`, or else the arguments, come from."""
        if self._has_gpu and (on_gpu := list(filter(_gpu.is_on_gpu, arguments))):
            return self._run_on_gpu(arguments, on_gpu[0])
        return self._run(to_bytes(arguments, self.inputs, self._program.advice), like or arguments)

    def _run_on_gpu(self, arguments: Sequence[Any], like: object) -> list[Any]:
        check_count(arguments, self.inputs, self._program.advice)
        arrays = list(map(_gpu.flat_argument, arguments, range(len(arguments)), self.inputs))
        if self._freezer:
            self._freezer.use(self._program, arrays)
        return _gpu.run(self._program, arrays, self.results, like)

    def _run(self, buffers: Sequence[Bytes], like: Sequence[object], seed_offset: int | None = None) -> list[Any]:
        if self._freezer:
            self._freezer.use(self._program, buffers)
        return from_bytes(self._program.run(buffers, seed_offset), self.results, like)

    def __call__(self, *arguments: Any) -> Any:
        """The result, or a tuple unless there is just one."""
        results = self.run(arguments)
        return results[0] if len(results) == 1 else tuple(results)


def shapes_of(arrays: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(np.shape(array)) for array in arrays)


class _Specializing(Executable):
    """A program with symbolic shapes. `inputs` and `results` are those of the last call."""

    def __init__(self, program: Any, options: Options) -> None:
        as_flags(options, _native.PROGRAM_OPTIONS)
        self._saved, self._options, self._freezer = program, options, Freezer()
        self._compiled: Recent[Executable] = Recent()
        self._lock = threading.Lock()
        self.inputs, self.results = (), ()

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        shapes = shapes_of(arguments)

        def specialize() -> Executable:
            text = _saved.text_for(self._saved, shapes, self._options.get("entry"))
            return Executable(text, "<program>", self._options, self._freezer)

        with self._lock:
            own = self._compiled.get(shapes, specialize)
            self.inputs, self.results = own.inputs, own.results
        return own.run(arguments, like)


def compile(text: object, **options: Unpack[Options]) -> Executable:
    """Compiles rp, StableHLO or HLO text; StableHLO bytecode; or a `jax.export.Exported`, serialized or not."""
    program = _saved.opened(text)
    if not isinstance(program, str) and not _saved.is_exported(program):
        raise TypeError(f"a program is text, bytes or a jax.export.Exported, not {type(program).__name__}")
    if _saved.is_symbolic(program):
        return _Specializing(program, options)
    return Executable(_saved.text_for(program, None, None), "<program>", options)
