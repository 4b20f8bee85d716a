"""Compiles and runs program text."""

from collections.abc import Sequence
from typing import Any, Unpack

from . import _native
from ._arrays import Bytes, from_bytes, to_bytes, types_of
from ._options import Options, as_flags


class Executable:
    """A compiled program. `inputs` and `results` give each tensor's shape and dtype."""

    def __init__(self, text: str, name: str, options: Options) -> None:
        self._program = _native.Program(text, name, as_flags(options, _native.PROGRAM_OPTIONS))
        self.inputs, self.results = types_of(self._program.inputs), types_of(self._program.results)
        self._program.compile()

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        """The results, as arrays of the framework that `like`, or else the arguments, come from."""
        return self._run(to_bytes(arguments, self.inputs, self._program.advice), like or arguments)

    def _run(self, buffers: Sequence[Bytes], like: Sequence[object], seed_offset: int | None = None) -> list[Any]:
        return from_bytes(self._program.run(buffers, seed_offset), self.results, like)

    def __call__(self, *arguments: Any) -> Any:
        """The result, or a tuple unless there is just one."""
        results = self.run(arguments)
        return results[0] if len(results) == 1 else tuple(results)


def compile(text: str, **options: Unpack[Options]) -> Executable:
    """Compiles rp, StableHLO or HLO text."""
    return Executable(text, "<program>", options)
