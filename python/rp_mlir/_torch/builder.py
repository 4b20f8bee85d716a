"""Writes rp ops as text, in the order in which the rules emit them.

The builder analyzes nothing. `_native.TracedProgram` parses its text, and runs the passes that find the sites and
remove what is unused.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import torch

from .origins import Origin

# The builder to which the rules now emit.
current: ContextVar["Builder"] = ContextVar("builder")
# The `Origin.number` of the program's arguments, which come from no op of the user's.
NO_USER_OP = -1


def allows_tf32() -> tuple[bool, bool]:
    """Whether PyTorch would now let a GPU use tf32: for matrix products, and for convolutions."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32", torch.backends.cudnn.conv.fp32_precision == "tf32"


class Input(NamedTuple):
    """What the program says about one of its arguments."""

    name: str
    # False for a value that an earlier program computed, and so has rounded already if it was to be rounded.
    is_site: bool = True
    is_weight: bool = False
    is_gradient: bool = False


class SsaValue(NamedTuple):
    name: str
    type: str


class Output(NamedTuple):
    """A result of the program. It has an empty name if the user never sees it."""

    value: SsaValue
    name: str = ""
    is_cache: bool = False


class Check(NamedTuple):
    """A requirement on the inputs: the boolean `has_failed` must be false."""

    has_failed: SsaValue
    message: str


class ForwardFacts(NamedTuple):
    """What the compiler found in a forward program, for the backward program that follows it."""

    # For the `Origin.number` of each contraction, whether an operand is a weight.
    weighted_ops: Mapping[int, bool]
    # The mark "head" or "router", by an origin's name and line.
    layer_marks: Mapping[tuple[str, int], str]


class Callee(NamedTuple):
    """A function that holds a layer's ops."""

    name: str
    # The program's own arguments that it takes after its parameters, such as constants.
    captured: Sequence[SsaValue]
    types: Sequence[str]


def quoted(text: str) -> str:
    """Returns the text as an MLIR string literal."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _attributes(marks: Iterable[str], others: str = "") -> str:
    return "{" + ", ".join(filter(None, (others, *(f"rp.{mark}" for mark in dict.fromkeys(marks))))) + "}"


def _return(values: Sequence[SsaValue]) -> str:
    return f"return {', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}" if values else "return"


class Builder:
    """Builds a function, and the layers that it calls. It is a backward pass if it is given `forward`.

    A mark is the name of an attribute from Dialect/RP/Marks.h, without the prefix `rp.`.
    """

    def __init__(self, forward: ForwardFacts | None) -> None:
        self._forward = forward
        # The user's op that the emitted ops come from.
        self.origin = Origin(NO_USER_OP, "", "", None)
        # The declaration of each argument.
        self._arguments: dict[SsaValue, str] = {}
        self._functions: list[str] = []
        self._lines: list[str] = []
        self._locations: dict[tuple[str, tuple[str, int] | None], str] = {}
        self._marks: tuple[str, ...] = ()
        self._is_in_region = False
        self._count = 0

    def _new_value(self, type: str) -> SsaValue:
        self._count += 1
        return SsaValue(f"%{self._count}", type)

    def _location(self, name: str, line: tuple[str, int] | None) -> str:
        return self._locations.setdefault((name, line), f"#loc{len(self._locations)}")

    def argument(self, type: str, input: Input, is_transposed: bool) -> SsaValue:
        flags = {"weight": input.is_weight, "gradient": input.is_gradient, "inside": not input.is_site}
        flags["transposed"] = is_transposed and input.is_site
        value, location = self._new_value(type), self._location(input.name, None)
        attributes = _attributes([*filter(flags.get, flags), f"origin = {location}"])
        self._arguments[value] = f"{value.name}: {type} {attributes} loc({location})"
        return value

    @contextlib.contextmanager
    def marking(self, mark: str) -> Iterator[None]:
        """Gives the mark to each op that is emitted within the block."""
        before, self._marks = self._marks, (*self._marks, mark)
        yield
        self._marks = before

    def _is_backward(self) -> bool:
        return self._forward is not None or "backward" in self.origin.marks

    def _origin_marks(self) -> set[str]:
        # Only a contraction takes "linear". A backward program has its own marks on the module and the arguments.
        marks = {*self.origin.marks} - {"linear"} - ({"backward", "gradient"} if self._forward else set())
        # A gradient passes through a cast in the opposite direction, so an upcast becomes a downcast.
        is_reversed = self.origin.is_cast and self._is_backward() and "gradient" not in marks
        return marks ^ {"upcast"} if is_reversed else marks

    def contraction_marks(self, is_convolution: bool) -> list[str]:
        """Returns the further marks that a dot or a convolution needs if it is emitted now."""
        origin = self.origin
        marks = [] if allows_tf32()[is_convolution] else ["no_tf32"]
        if "linear" in origin.marks and not self._is_backward():
            marks.append("linear")
        place = origin.name, origin.line[1] if origin.line else 0
        if self._forward and place in self._forward.layer_marks:
            marks.append(self._forward.layer_marks[place])
        return marks

    def emit(
        self, head: str, tail: str, types: Sequence[str], attributes: str = "", marks: Iterable[str] = ()
    ) -> list[SsaValue]:
        """Writes `RESULTS = head {attributes} tail`, where the results have these types."""
        results = list(map(self._new_value, types))
        start = f"{', '.join(result.name for result in results)} = {head}"
        if self._is_in_region:
            self._lines.append(f"{start} {_attributes((), attributes)} {tail}")
            return results
        location = self._location(self.origin.name, self.origin.line)
        marks = *self._origin_marks(), *self._marks, *marks, f"origin = {location}", f"user_op = {self.origin.number}"
        self._lines.append(f"{start} {_attributes(marks, attributes)} {tail} loc({location})")
        return results

    @contextlib.contextmanager
    def region(self, types: Sequence[str], lines: list[str], is_scalar: bool = True) -> Iterator[list[SsaValue]]:
        """Yields a region's arguments. Its block label, and the ops that are emitted within, go to `lines`."""
        arguments = list(map(self._new_value, types))
        lines.append(f"^bb0({', '.join(f'{name}: {type}' for name, type in arguments)}):")
        before, self._lines, self._is_in_region = (self._lines, self._is_in_region), lines, is_scalar
        yield arguments
        self._lines, self._is_in_region = before

    def parameter(self, type: str) -> SsaValue:
        """Returns a value for a `function` to take."""
        return self._new_value(type)

    def function(self, path: str, parameters: Sequence[SsaValue], emit: Callable[[], Sequence[SsaValue]]) -> Callee:
        """Adds a function for the layer at `path`, with the ops that `emit` emits and the values that it returns."""
        before, self._lines = self._lines, []
        results = emit()
        body, self._lines = "\n".join((*self._lines, _return(results))), before
        read = set(re.findall(r"%\w+", body))
        captured = [value for value in self._arguments if value.name in read]
        callee = Callee(f"@layer{len(self._functions)}", captured, [x.type for x in results])
        signature = ", ".join(f"{name}: {type}" for name, type in (*parameters, *captured))
        self._functions.append(
            f"func.func private {callee.name}({signature}) -> ({', '.join(callee.types)}) "
            f"attributes {_attributes([f'layer = {quoted(path)}'])} {{\n{body}\n}}"
        )
        return callee

    def call(self, callee: Callee, arguments: Sequence[SsaValue]) -> list[SsaValue]:
        """Calls the function for the layer that the origin names."""
        names, types = (", ".join(x[i] for x in (*arguments, *callee.captured)) for i in (0, 1))
        head, tail = f"func.call {callee.name}({names})", f": ({types}) -> ({', '.join(callee.types)})"
        return self.emit(head, tail, callee.types, marks=[f"layer = {quoted(self.origin.module)}"])

    def text(self, outputs: Sequence[Output], checks: Sequence[Check], module_marks: Iterable[str]) -> str:
        """Returns the module, with every op that was emitted."""
        signature = ", ".join(
            f"{value.type} {_attributes((f'name = {quoted(name)}', *['cache'] * is_cache))}"
            for value, name, is_cache in outputs
        )
        lines = [
            *(
                f"{alias} = loc({quoted(name)}{f'({quoted(line[0])}:{line[1]}:0)' if line else ''})"
                for (name, line), alias in self._locations.items()
            ),
            f"module attributes {_attributes(module_marks)} {{",
            f"func.func @main({', '.join(self._arguments.values())}) -> ({signature}) {{",
            *self._lines,
            "%never = rp.constant dense<false> : tensor<i1>",
            *(
                f"rp.custom_call @{quoted('check.require: ' + message)}({x.name}, %never) : ({x.type}, {x.type}) -> ()"
                for x, message in checks
            ),
            _return([x.value for x in outputs]),
            "}",
            *self._functions,
            '} loc("model")',
        ]
        return "\n".join(lines)
