"""A program in the making, and its text."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from .origins import Origin

current: ContextVar["Program"] = ContextVar("program")


class Result(NamedTuple):
    name: str
    type: str
    op: "Op"


@dataclass(eq=False)
class Op:
    """An argument has no text. `is_site` is false for the steps within one of the user's ops."""

    text: str
    operands: Sequence["Op"]
    origin: Origin
    only_moves: bool = False
    is_site: bool = False


def quoted(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _location(op: Op, mark: str = "") -> str:
    line = op.origin.line
    place = quoted(op.origin.name) + (f"({quoted(line[0])}:{line[1]}:0)" if line else "")
    mark = mark if op.is_site else "rp.inside"
    return f'loc(fused<"{mark}">[{place}])' if mark else f"loc({place})"


class Program:
    def __init__(self) -> None:
        self.origin = Origin(-1, "", "", None)
        self.ops: list[Op] = []
        self.arguments: list[Result] = []
        self.transposed: set[Op] = set()
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def argument(self, type: str, name: str, is_site: bool) -> Result:
        self.arguments.append(Result(self._name(), type, Op("", (), Origin(-1, "", name, None), is_site=is_site)))
        return self.arguments[-1]

    def emit(self, text: str, operands: Sequence[Result], types: Sequence[str], only_moves: bool) -> list[Result]:
        """`text` is all that follows the results' names."""
        names = [self._name() for _ in types]
        op = Op(f"{', '.join(names)} = {text}", [operand.op for operand in operands], self.origin, only_moves)
        self.ops.append(op)
        return [Result(name, type, op) for name, type in zip(names, types, strict=True)]

    @contextlib.contextmanager
    def region(self, types: Sequence[str], lines: list[str]) -> Iterator[list[Result]]:
        """Gives a region's arguments, and adds the ops that are emitted meanwhile to `lines`."""
        outer, self.ops = self.ops, []
        arguments = [Result(self._name(), type, Op("", (), self.origin)) for type in types]
        yield arguments
        lines += [
            f"^bb0({', '.join(f'{name}: {type}' for name, type, _ in arguments)}):",
            *(op.text for op in self.ops),
        ]
        self.ops = outer

    def find_sites(self, results: Iterable[Result]) -> None:
        """The sites are the ops that compute these results, or what one of the user's ops hands to another."""
        pending = [x for op in self.ops for x in op.operands if x.origin.number != op.origin.number]
        pending += (result.op for result in results)
        while pending:
            op = pending.pop()
            if op.text and not op.is_site:
                op.is_site = True
                pending += op.operands if op.only_moves else ()

    def text(self, results: Sequence[Result], is_piece: bool) -> tuple[str, list[int]]:
        """What these results need: its text, and the numbers of its arguments."""
        needed = {result.op for result in results}
        for op in reversed(self.ops):
            needed.update(op.operands if op in needed else ())
        numbers = [number for number, argument in enumerate(self.arguments) if argument.op in needed]
        arguments = ",\n    ".join(
            f"{name}: {type} {_location(op, 'rp.transposed' * (op in self.transposed))}"
            for name, type, op in map(self.arguments.__getitem__, numbers)
        )
        types = ", ".join(result.type for result in results)
        lines = [
            f"module {{\nfunc.func @main({arguments}) -> ({types}) {{",
            *(f"  {op.text} {_location(op)}" for op in self.ops if op in needed),
            f"  return {', '.join(result.name for result in results)}{' : ' * bool(results)}{types}",
            "}\n}" + ' loc(fused<"rp.piece">["piece"])' * is_piece,
        ]
        return "\n".join(lines) + "\n", numbers
