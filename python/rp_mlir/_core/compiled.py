"""Compiles program text, and runs the result."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .. import _native
from . import gpu
from .arrays import Bytes, LibraryOf, TensorType, check_count, types_of
from .forks import no_fork
from .options import Options, as_flags

Compiled = TypeVar("Compiled")


class OutOfRange(_native.Error):
    """A program cannot run at the sizes that it is given."""


class ResidentPrograms:
    """Counts one model's programs, and limits their memory: only those that ran last keep frozen weights and arenas."""

    # Two programs cover a forward and a backward pass, or a prompt and its next token.
    _FROZEN, _ARENAS = 2, 4

    def __init__(self, on_compile: Callable[[], object] = bool) -> None:
        self.compilations, self._on_compile = 0, on_compile
        self._recent: dict[_native.Program, object] = {}
        self._lock = threading.Lock()

    def count(self) -> None:
        with self._lock:
            self.compilations += 1
        self._on_compile()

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
    """A compiled program. The `constants` replace the last arguments in its text."""

    def __init__(
        self,
        text: str,
        name: str,
        options: Options,
        residents: ResidentPrograms | None = None,
        constants: Sequence[Bytes] = (),
        grows_caches: bool = False,
    ) -> None:
        self._residents, self._is_frozen = residents or ResidentPrograms(), bool(options.get("frozen"))
        with no_fork:
            self.native = _native.Program(text, name, as_flags(options, _native.PROGRAM_OPTIONS), constants)
            self.inputs, self.results = types_of(self.native.inputs), types_of(self.native.results)
            self.caches = self.native.compile(grows_caches)
        self._residents.count()
        # The sizes hold for the calls that follow, so a call must not come between.
        self._sizing = threading.Lock()
        self.has_gpu = gpu.is_chosen(options)

    def run(self, buffers: Sequence[Bytes], seed_offset: int | None = None) -> list[Bytes]:
        """With `seed_offset`, it runs as a first call would with the seed increased by that much."""
        with no_fork:
            self._residents.use(self.native)
            return self.native.run(buffers, seed_offset)

    def run_in_range(
        self, types: Sequence[TensorType], buffers: Sequence[Bytes]
    ) -> tuple[list[Bytes], Sequence[TensorType]]:
        """Runs at the sizes that arguments of these types have, and also returns the types of the results."""
        with self._sizing:
            if why := self.native.set_shapes([x.shape for x in types]):
                raise OutOfRange(why)
            if (wanted := types_of(self.native.inputs)) != tuple(types):
                raise OutOfRange(f"expected ({', '.join(map(str, wanted))}), but found ({', '.join(map(str, types))})")
            return self.run(buffers), types_of(self.native.results)

    def run_at(
        self,
        arguments: Sequence[tuple[int, int]],
        results: Sequence[tuple[int, int]],
        sizes: Sequence[int] = (),
        trusts_weights: bool = False,
    ) -> None:
        """Runs on memory that the caller owns. Each tensor is given as an address and a size in bytes."""
        with no_fork, self._sizing:
            if sizes and (why := self.native.set_sizes(sizes)):
                raise OutOfRange(why)
            self._residents.use(self.native)
            self.native.run_at(arguments, results, trusts_weights)

    def run_on_gpu(self, arguments: Sequence[Any], library_of: LibraryOf) -> list[Any]:
        """At least one argument must be on the GPU. The results stay there, in the library of the first such one."""
        check_count(arguments, self.inputs, self.native.advice)
        like = next(x for x in arguments if library_of(x).is_on_gpu(x))
        libraries = map(library_of, arguments)
        arrays = list(map(gpu.prepare_argument, arguments, range(len(arguments)), self.inputs, libraries))
        with no_fork:
            self._residents.use(self.native, self._is_frozen and arrays)
            return gpu.run(self.native, arrays, self.results, like, library_of)


def compile_for_range(name: str, options: Options, compile: Callable[[], Compiled]) -> Compiled | None:
    """Compiles a program that has symbolic shapes. If that fails, it returns None, and each shape needs a program.

    Those give the same bits, and report any error that is not due to the symbolic shapes.
    """
    try:
        return None if gpu.is_chosen(options) else compile()
    except _native.Error as error:
        logging.getLogger("rp_mlir").info("%s is compiled for each shape: %s", name, error)
        return None
