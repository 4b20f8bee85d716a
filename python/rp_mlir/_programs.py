"""Compiles and runs program text."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar, Unpack

import numpy as np

from . import _gpu, _native, _saved
from ._arrays import Bytes, check_count, from_bytes, to_bytes, types_of
from ._forks import no_fork
from ._options import Options, as_flags

Value = TypeVar("Value")
# How many programs `rp.jit` keeps for one model. Generating text takes one for each length.
KEPT_PROGRAMS = 64


class Recent(Generic[Value]):
    """Keeps the values of the last few keys, so that ever new shapes take no more memory."""

    def __init__(self, kept: int = 8) -> None:
        self._kept, self._lock = kept, threading.Lock()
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
            for oldest in list(self._values)[: -self._kept]:
                del self._values[oldest]
        return value

    def drop(self, key: Hashable) -> None:
        with no_fork, self._lock:
            self._values.pop(key, None)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        found = self.find(key)
        return self.put(key, make()) if found is None else found


class Residents:
    """Of one model's programs, only those that ran last keep their large arrays."""

    # Two serve a forward and a backward pass, or a prompt and its next token.
    _FROZEN, _ARENAS = 2, 4

    def __init__(self) -> None:
        self._recent: dict[_native.Program, object] = {}
        self._lock = threading.Lock()

    def use(self, program: _native.Program, weights: object = None) -> None:
        """A GPU's frozen weights are known by their addresses, so `weights` holds them, and no others take those."""
        with self._lock:
            is_new = self._recent.pop(program, self) is self
            self._recent[program] = weights
            programs = list(self._recent)
            for older in programs[-self._FROZEN - 1 : -self._FROZEN]:
                older.thaw()
                self._recent[older] = None
            for oldest in programs[: -self._ARENAS] if is_new else ():
                oldest.release_arena()
                del self._recent[oldest]


class Executable:
    """A compiled program. `inputs` and `results` give each tensor's shape and dtype."""

    def __init__(
        self,
        text: str,
        name: str,
        options: Options,
        residents: Residents | None = None,
        constants: Sequence[Bytes] = (),
    ) -> None:
        self._residents, self._is_frozen = residents or Residents(), bool(options.get("frozen"))
        with no_fork:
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
        with no_fork:
            self._residents.use(self._program, self._is_frozen and arrays)
            return _gpu.run(self._program, arrays, self.results, like)

    def _run(self, buffers: Sequence[Bytes], like: Sequence[object], seed_offset: int | None = None) -> list[Any]:
        with no_fork:
            self._residents.use(self._program)
            results = self._program.run(buffers, seed_offset)
        return from_bytes(results, self.results, like)

    def _run_at(self, arguments: Sequence[tuple[int, int]], results: Sequence[tuple[int, int]]) -> None:
        """Each is an address and a count of bytes."""
        with no_fork:
            self._residents.use(self._program)
            self._program.run_at(arguments, results)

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
        self._saved, self._options, self._residents = program, options, Residents()
        self._compiled: Recent[Executable] = Recent()
        self.inputs, self.results = (), ()

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        shapes = shapes_of(arguments)

        def specialize() -> Executable:
            text = _saved.text_for(self._saved, shapes, self._options.get("entry"))
            return Executable(text, "<program>", self._options, self._residents)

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
