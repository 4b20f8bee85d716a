"""A program in the making, and its text."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .origins import Origin

current: ContextVar["Program"] = ContextVar("program")


def allows_tf32() -> tuple[bool, bool]:
    """Whether PyTorch would now let a GPU use tf32, for products and for convolutions."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32", torch.backends.cudnn.conv.fp32_precision == "tf32"


class Input(NamedTuple):
    """`is_site` is false for a value that the forward pass saved, which was rounded there if at all."""

    name: str
    is_site: bool = True
    is_weight: bool = False
    is_gradient: bool = False


class Result(NamedTuple):
    name: str
    type: str
    op: "Op"


@dataclass(eq=False)
class Op:
    """An argument has no text. `is_site` is false for the steps within one of the user's ops.

    `is_fixed` says that it depends on weights and constants alone. The marks are those of Dialect/RP/Marks.h.
    """

    text: str
    rest: str
    operands: Sequence["Op"]
    origin: Origin
    only_moves: bool = False
    is_site: bool = False
    is_fixed: bool = False
    marks: tuple[str, ...] = ()
    attributes: str = ""


def quoted(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


class Forward(NamedTuple):
    """What a backward pass is told of its forward pass."""

    classes: Mapping[int, set[str]]
    # "head" or "router", by an origin's name and line.
    spared: Mapping[tuple[str, int], str]


def _attributes(marks: Iterable[str], own: str = "") -> str:
    return "{" + ", ".join(filter(None, (own, *(f"rp.{mark}" for mark in dict.fromkeys(marks))))) + "}"


class Program:
    def __init__(self, forward: Forward | None) -> None:
        self._forward = forward
        # For each of the user's ops, whether its contractions are "weighted" or "attention".
        self.classes: dict[int, set[str]] = {}
        self.origin = Origin(-1, "", "", None)
        self.ops: list[Op] = []
        self.arguments: list[Result] = []
        self._marks: tuple[str, ...] = ()
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def argument(self, type: str, input: Input) -> Result:
        op = Op("", "", (), Origin(-1, "", input.name, None), is_site=input.is_site, is_fixed=input.is_weight)
        op.marks = ("weight",) * input.is_weight + ("gradient",) * input.is_gradient
        self.arguments.append(Result(self._name(), type, op))
        return self.arguments[-1]

    @contextlib.contextmanager
    def marking(self, mark: str) -> Iterator[None]:
        """The ops that are emitted meanwhile get the mark."""
        before, self._marks = self._marks, (*self._marks, mark)
        yield
        self._marks = before

    def emit(
        self,
        text: str,
        rest: str,
        operands: Sequence[Result],
        types: Sequence[str],
        only_moves: bool,
        attributes: str = "",
    ) -> list[Result]:
        """`text` follows the results' names, and `rest` the op's attributes, which come without their braces."""
        names = [self._name() for _ in types]
        op = Op(f"{', '.join(names)} = {text}", rest, [operand.op for operand in operands], self.origin, only_moves)
        op.attributes = attributes
        is_backward = self._forward is not None or "backward" in self.origin.marks
        marks = {*self.origin.marks} - {"linear"} - ({"backward", "gradient"} if self._forward else set())
        # The gradient passes a cast the other way.
        marks ^= {"upcast"} if self.origin.is_cast and is_backward and "gradient" not in marks else set()
        op.marks = (*sorted(marks), *self._marks)
        op.is_fixed = all(operand.is_fixed for operand in op.operands) and "gradient" not in marks
        if text.startswith(("stablehlo.dot_general", "stablehlo.convolution")):
            op.marks += self._marks_of_contraction(op, is_backward)
            op.marks += ("no_tf32",) * (not allows_tf32()[text.startswith("stablehlo.convolution")])
        self.ops.append(op)
        return [Result(name, type, op) for name, type in zip(names, types, strict=True)]

    def _marks_of_contraction(self, op: Op, is_backward: bool) -> tuple[str, ...]:
        origin = self.origin
        if not is_backward:
            has_weight = any(operand.is_fixed for operand in op.operands)
            self.classes.setdefault(origin.number, set()).add("weighted" if has_weight else "attention")
            return ("linear",) * ("linear" in origin.marks)
        known = (self._forward.classes if self._forward else self.classes).get(origin.number, ())
        spared = self._forward and self._forward.spared.get((origin.name, origin.line[1] if origin.line else 0))
        return (*(known if len(known) == 1 else ()), *([spared] if spared else []))

    @contextlib.contextmanager
    def region(self, types: Sequence[str], lines: list[str]) -> Iterator[list[Result]]:
        """Gives a region's arguments, and adds the ops that are emitted meanwhile to `lines`."""
        outer, self.ops = self.ops, []
        arguments = [Result(self._name(), type, Op("", "", (), self.origin)) for type in types]
        yield arguments
        lines += [
            f"^bb0({', '.join(f'{name}: {type}' for name, type, _ in arguments)}):",
            *(f"{op.text} {_attributes((), op.attributes)} {op.rest}" for op in self.ops),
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

    def text(
        self,
        named: Sequence[tuple[Result, str, bool]],
        marks: Iterable[str],
        checks: Sequence[tuple[Result, str]],
        taken: Iterable[int],
    ) -> tuple[str, list[int]]:
        """What these results and checks need: its text, and the numbers of its arguments, which include `taken`.

        A result has a name, and may be part of a cache. A check has a boolean that must be false, and a message.
        """
        results = [result for result, _, _ in named]
        needed = {result.op for result in (*results, *(x for x, _ in checks), *map(self.arguments.__getitem__, taken))}
        for op in reversed(self.ops):
            needed.update(op.operands if op in needed else ())
        numbers = [number for number, argument in enumerate(self.arguments) if argument.op in needed]
        aliases: dict[str, str] = {}

        def described(op: Op, rest: str) -> str:
            line = op.origin.line
            place = quoted(op.origin.name) + (f"({quoted(line[0])}:{line[1]}:0)" if line else "")
            alias = aliases.setdefault(place, f"#loc{len(aliases)}")
            marks = *op.marks, *["inside"] * (not op.is_site), f"origin = {alias}"
            return f"{_attributes(marks, op.attributes)}{rest} loc({alias})"

        arguments = ",\n    ".join(
            f"{name}: {type} {described(op, '')}" for name, type, op in map(self.arguments.__getitem__, numbers)
        )
        types = ", ".join(result.type for result in results)
        signature = ", ".join(
            f"{result.type} {_attributes((f'name = {quoted(name)}', *['cache'] * is_cached))}"
            for result, name, is_cached in named
        )
        lines = [
            f"module attributes {_attributes(marks)} {{\nfunc.func @main({arguments}) -> ({signature}) {{",
            *(f"  {op.text} {described(op, ' ' + op.rest)}" for op in self.ops if op in needed),
            *["  %never = rp.constant dense<false> : tensor<i1>"] * bool(checks),
            *(
                f"  rp.custom_call @{quoted('check.require: ' + why)}({x.name}, %never) : ({x.type}, {x.type}) -> ()"
                for x, why in checks
            ),
            f"  return {', '.join(result.name for result in results)}{' : ' * bool(results)}{types}",
            '}\n} loc("model")',
        ]
        return "\n".join([*(f"{alias} = loc({place})" for place, alias in aliases.items()), *lines]) + "\n", numbers
