"""`rp.compile`, which compiles a program that is given as text or in a saved form."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, Unpack

from . import _native, _saved
from ._arrays import from_bytes
from ._core.arrays import Bytes, TensorType, to_bytes
from ._core.cache import LruCache
from ._core.compiled import CompiledProgram, OutOfRange, ResidentPrograms, compile_for_range
from ._core.options import Options, as_flags
from ._frontends import is_jax_export, library_of


class Executable:
    """A compiled program, as `compile` returns it. Call it with one array for each input.

    The arrays may be NumPy's, JAX's or PyTorch's. Calls from several threads run one at a time, and each call draws
    new bits for stochastic rounding.

    Attributes:
        inputs: The shape and dtype of each argument.
        results: The shape and dtype of each result. For a program with symbolic shapes, both attributes describe the
            last call, and are empty before the first.
    """

    def __init__(self, text: Any, name: str, options: Options) -> None:
        self.inputs: tuple[TensorType, ...] = ()
        self.results: tuple[TensorType, ...] = ()
        self._name, self._options, self._residents = name, options, ResidentPrograms()
        self._by_shapes: LruCache[CompiledProgram] = LruCache()
        # Only a program with symbolic shapes may be compiled again, and so keeps its source.
        self._source = text if _saved.is_symbolic(text) else None
        self._static = self._compile(text, None) if self._source is None else None
        if self._static:
            self.inputs, self.results = self._static.inputs, self._static.results
        else:
            as_flags(options, _native.PROGRAM_OPTIONS)

    @property
    def compilations(self) -> int:
        """The number of programs that it has compiled so far."""
        return self._residents.compilations

    def _compile(self, source: Any, shapes: _saved.Shapes | None) -> CompiledProgram:
        text = _saved.text_for(source, shapes, self._options.get("entry"))
        return CompiledProgram(text, self._name, self._options, self._residents)

    @functools.cached_property
    def _for_range(self) -> CompiledProgram | None:
        def compile() -> CompiledProgram:
            return CompiledProgram(_saved.symbolic_text(self._source), self._name, self._options, self._residents)

        return (
            compile() if _saved.has_own_sizes(self._source) else compile_for_range(self._name, self._options, compile)
        )

    def _run_in_range(
        self, program: CompiledProgram, arguments: Sequence[Any]
    ) -> tuple[list[Bytes], Sequence[TensorType]]:
        if len(arguments) != len(program.inputs):
            raise _native.Error(f"the program expects {len(program.inputs)} inputs, but found {len(arguments)}")
        types = tuple(
            TensorType(shape, x.dtype) for shape, x in zip(_saved.shapes_of(arguments), program.inputs, strict=True)
        )
        buffers, results = program.run_in_range(types, to_bytes(arguments, types, program.native.advice, library_of))
        self.inputs, self.results = types, tuple(results)
        return buffers, results

    def _specialize(self, shapes: _saved.Shapes) -> CompiledProgram:
        program = self._by_shapes.get(shapes, lambda: self._compile(self._source, shapes))
        self.inputs, self.results = program.inputs, program.results
        return program

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        """Returns a list of the results, in the framework of the arrays in `like`, or else of the arguments."""
        if not self._static and self._for_range:
            with contextlib.suppress(*() if _saved.has_own_sizes(self._source) else (OutOfRange,)):
                return from_bytes(*self._run_in_range(self._for_range, arguments), like or arguments)
        program = self._static or self._specialize(_saved.shapes_of(arguments))
        if program.has_gpu and any(library_of(x).is_on_gpu(x) for x in arguments):
            return program.run_on_gpu(arguments, library_of)
        buffers = to_bytes(arguments, program.inputs, program.native.advice, library_of)
        return from_bytes(program.run(buffers), program.results, like or arguments)

    def __call__(self, *arguments: Any) -> Any:
        """Returns the result if there is exactly one, and otherwise a tuple of the results."""
        results = self.run(arguments)
        return results[0] if len(results) == 1 else tuple(results)


def compile(text: object, **options: Unpack[Options]) -> Executable:
    """Compiles a program, with the roundings that the options ask for.

    Args:
        text: rp, StableHLO or HLO text; rp or StableHLO bytecode; or a `jax.export.Exported`, serialized or not. A
            program with symbolic shapes is compiled at its first call, for all shapes if its ops allow that.
        **options: The flags of rp-run, such as `round`, `round_at`, `recipe` and `precision_model`. See `Options`.

    Raises:
        Error: The program or an option's value is invalid. The message is the compiler's diagnostic.
    """
    program = _saved.decode(text)
    if not isinstance(program, str) and not is_jax_export(program):
        raise TypeError(f"a program must be text, bytes or a jax.export.Exported, not {type(program).__name__}")
    return Executable(program, "<program>", options)
