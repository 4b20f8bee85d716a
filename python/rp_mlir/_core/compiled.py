"""Compiles program text, and runs the result."""

import threading
from collections.abc import Sequence
from typing import Any

from .. import _native
from . import gpu
from .arrays import Bytes, LibraryOf, check_count, types_of
from .forks import no_fork
from .options import Options, as_flags


class ResidentPrograms:
    """Limits the memory of one model's programs: only those that ran last keep their frozen weights and arenas."""

    # Two programs cover a forward and a backward pass, or a prompt and its next token.
    _FROZEN, _ARENAS = 2, 4

    def __init__(self) -> None:
        self._recent: dict[_native.Program, object] = {}
        self._lock = threading.Lock()

    def use(self, program: _native.Program, weights: object = None) -> None:
        """Call this before each run.

        On a GPU, a program recognizes its frozen weights by their addresses. This keeps `weights` alive, so that no
        other array can get those addresses.
        """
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


class CompiledProgram:
    """A compiled program with static shapes. The `constants` replace the last arguments in its text."""

    def __init__(
        self,
        text: str,
        name: str,
        options: Options,
        residents: ResidentPrograms | None = None,
        constants: Sequence[Bytes] = (),
    ) -> None:
        self._residents, self._is_frozen = residents or ResidentPrograms(), bool(options.get("frozen"))
        with no_fork:
            self.native = _native.Program(text, name, as_flags(options, _native.PROGRAM_OPTIONS), constants)
            self.inputs, self.results = types_of(self.native.inputs), types_of(self.native.results)
            self.native.compile()
        self.has_gpu = gpu.is_chosen(options)

    def run(self, buffers: Sequence[Bytes], seed_offset: int | None = None) -> list[Bytes]:
        """With `seed_offset`, it runs as a first call would with the seed increased by that much."""
        with no_fork:
            self._residents.use(self.native)
            return self.native.run(buffers, seed_offset)

    def run_at(self, arguments: Sequence[tuple[int, int]], results: Sequence[tuple[int, int]]) -> None:
        """Runs on memory that the caller owns. Each tensor is given as an address and a size in bytes."""
        with no_fork:
            self._residents.use(self.native)
            self.native.run_at(arguments, results)

    def run_on_gpu(self, arguments: Sequence[Any], library_of: LibraryOf) -> list[Any]:
        """At least one argument must be on the GPU. The results stay there, in the library of the first such one."""
        check_count(arguments, self.inputs, self.native.advice)
        like = next(x for x in arguments if library_of(x).is_on_gpu(x))
        libraries = map(library_of, arguments)
        arrays = list(map(gpu.prepare_argument, arguments, range(len(arguments)), self.inputs, libraries))
        with no_fork:
            self._residents.use(self.native, self._is_frozen and arrays)
            return gpu.run(self.native, arrays, self.results, like, library_of)
