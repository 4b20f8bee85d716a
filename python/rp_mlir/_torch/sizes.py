"""`Size`, a dimension that is known only when the program runs, and its place in the program's text.

A rule that knows nothing of symbolic sizes is still right. Whatever turns a `Size` into a number, or into text, makes
the trace valid for that value alone.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch

from .private import expression_of

# Dialect/RP/Sizes.h says what a stand-in is.
_LEAST_STAND_IN = 521
# Each expression that has been written, and its number.
_numbers: dict[Any, int] = {}
# Control characters mark a size, because a string in the text cannot hold them.
_PLACEHOLDER = re.compile("\x01(\\d+),(-?\\d+)\x02")
_STATIC_NUMBER = re.compile(r"(?:(?<![%#\w\x01])(?<!user_op = )|(?<=x))\d{3,}")


def _operator(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[["Size", Any], Any]:
    def apply(x: "Size", y: Any) -> Any:
        if not isinstance(y, int | float | Size | torch.SymInt):
            return NotImplemented
        operands = x.symbolic, y.symbolic if isinstance(y, Size) else y
        result = function(*operands[:: -1 if is_reflected else 1])
        return bool(result) if isinstance(result, torch.SymBool) else as_size(result)

    return apply


class Size:
    """Two sizes are equal if their expressions are. Any other comparison becomes a condition on the trace."""

    def __init__(self, symbolic: torch.SymInt) -> None:
        self.symbolic, self.expression = symbolic, expression_of(symbolic).expand()
        self._hash = hash(self.expression)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        other = as_size(other)
        return isinstance(other, Size) and bool(self.expression == other.expression)

    def __index__(self) -> int:
        return int(self.symbolic)

    def __bool__(self) -> bool:
        return bool(self.symbolic != 0)

    def __repr__(self) -> str:
        return str(int(self))

    def __neg__(self) -> Any:
        return as_size(-self.symbolic)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))


def as_size(value: Any) -> Any:
    """Turns PyTorch's symbolic numbers into a `Size` or a plain number. Rules take a `Size` wherever an `int` is."""
    if isinstance(value, torch.SymInt):
        size = Size(value)
        return int(size.expression) if size.expression.is_number else size
    if isinstance(value, torch.SymFloat | torch.SymBool):
        return float(value) if isinstance(value, torch.SymFloat) else bool(value)
    return value


def as_sizes(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(as_size, values))


def is_symbolic(*numbers: object) -> bool:
    return any(isinstance(number, Size) for number in numbers)


def written(number: Any, offset: int = 0) -> str:
    """Returns the text of a size, to which `offset` is added only after it has become a stand-in."""
    if not isinstance(number, Size):
        return str(number + offset)
    return f"\x01{_numbers.setdefault(number.expression, len(_numbers))},{offset}\x02"


def listed(numbers: Iterable[Any]) -> str:
    return ", ".join(map(written, numbers))


def stated_shape(shape: Sequence[int], *involved: object) -> str:
    """Returns the attribute that an op needs if it adds or compares these numbers, and one is symbolic."""
    return f"rp.shape = array<i64: {listed(shape)}>" if is_symbolic(*involved) else ""


def with_stand_ins(text: str, simplify: Callable[[Any], Any], value_of: Callable[[Any], int]) -> tuple[str, list[Any]]:
    """Replaces the sizes in a program. Returns its text, and the expression of each size that it then lists."""
    expressions = list(_numbers)
    products = {}
    for number, _ in dict.fromkeys(_PLACEHOLDER.findall(text)):
        factor, powers = sympy.Integer(1), []
        for part in sympy.Mul.make_args(sympy.factor(simplify(expressions[int(number)]))):
            base, power = part.as_base_exp()
            if part.is_number:
                factor *= part
            elif value_of(base) < 0:
                factor *= (-1) ** power
                powers += [-base] * power
            else:
                powers += [base] * power
        products[number] = int(factor), powers
    taken = {*map(int, _STATIC_NUMBER.findall(text)), *(factor for factor, _ in products.values())} - {0}
    stand_ins, prime = {}, _LEAST_STAND_IN - 1
    for size in dict.fromkeys(size for _, powers in products.values() for size in powers):
        prime = sympy.nextprime(prime)
        while any(number % prime == 0 for number in taken):
            prime = sympy.nextprime(prime)
        stand_ins[size] = prime
    numbers = {key: factor * sympy.prod(map(stand_ins.get, powers)) for key, (factor, powers) in products.items()}
    sizes = (
        f'#rp.size<name = "{size}", stand_in = {prime}, least = 0, typical = {value_of(size)}>'
        for size, prime in stand_ins.items()
    )
    text = _PLACEHOLDER.sub(lambda found: str(numbers[found[1]] + int(found[2])), text)
    start = "\nmodule attributes {"
    return f"\n{text}".replace(start, f"{start}rp.sizes = [{', '.join(sizes)}], ", 1), list(stand_ins)
