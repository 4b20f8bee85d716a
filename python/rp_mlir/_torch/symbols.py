"""The symbolic sizes of one trace, and the conditions on them under which the trace is valid."""

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch

from .private import SYMPY_INTERP, ConstantSource, DimDynamic, PythonPrinter, ShapeEnv, expression_of, storage_key

# For these functions, a size of 1 changes the result, and not just the way in which it is computed.
_SEEING_ONES = {"is_contiguous", "squeeze", "squeeze_"}
# These copy a tensor only if its strides require it, which they may not when a size is 1.
_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as", "to"}
_CUTTING = {"__getitem__", "__setitem__", "chunk", "narrow", "split", "tensor_split", "unfold"}


def _tells_one_apart(test: Any, may_order: bool) -> bool:
    """Whether the test only asks if a size is 1."""
    if not isinstance(test, sympy.Rel):
        return False
    test = test.reversed if test.lhs.is_number else test
    if isinstance(test, sympy.Eq | sympy.Ne):
        return bool(test.rhs == 1 or (test.lhs / test.rhs).is_Symbol if test.rhs != 0 else False)
    if isinstance(test, sympy.Lt | sympy.Ge):
        return may_order and bool(test.rhs == 2 or (test.lhs != 0 and (test.rhs / test.lhs).is_Symbol))
    return may_order and bool(test.rhs == 1 or (test.rhs != 0 and (test.lhs / test.rhs).is_Symbol))


class _Environment(ShapeEnv):  # type: ignore[misc]
    """PyTorch's functions ask if a size is 1 to take shortcuts. The long way is always right, so needs no guard."""

    # The name of the PyTorch function that is running, if one is.
    function: str | None = None

    def evaluate_expr(self, test: Any, hint: Any = None, *rest: Any, **keywords: Any) -> Any:
        name = self.function
        if name is not None and name not in _SEEING_ONES and _tells_one_apart(test, name not in _CUTTING):
            values = {symbol: self.hints[symbol] for symbol in test.free_symbols}
            if (answer := test.xreplace(values)) != test.xreplace(dict.fromkeys(values, 1)):
                return sympy.sympify(answer)
        return super().evaluate_expr(test, hint, *rest, **keywords)


class Symbols:
    """Makes symbols of some of a call's `numbers`. Those with equal `names` share one. A 1 is traced as 2."""

    def __init__(self, numbers: Sequence[int], names: Mapping[int, Hashable]) -> None:
        self.environment = _Environment(
            specialize_zero_one=False, allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
        )
        self.environment.hints = {}
        # The call's numbers as the model sees them.
        self.given: list[Any] = list(numbers)
        made: dict[Hashable, torch.SymInt] = {}
        self._positions: dict[Any, int] = {}
        for position, name in names.items():
            if name not in made:
                hint, source = max(numbers[position], 2), ConstantSource(f"size{len(made)}")
                symbol = self.environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
                made[name] = self.environment.create_symintnode(symbol, hint=hint)
                self.environment.hints[symbol], self._positions[symbol] = hint, position
            self.given[position] = made[name]
        firsts = dict(zip(made, self._positions.values(), strict=True))
        # Where each number must come from, in a new call's numbers followed by this call's.
        self._sources = [firsts[names[i]] if i in names else len(numbers) + i for i in range(len(numbers))]
        self.numbers = tuple(numbers)
        # For the storages of a tensor and of its copy, the shape that decided on the copy. This keeps them alive.
        self._copies: dict[int, list[tuple[object, torch.Size]]] = {}
        self._made_by_copy: set[int] = set()

    @contextlib.contextmanager
    def within(self, function: str | None) -> Iterator[None]:
        before, self.environment.function = self.environment.function, function
        try:
            yield
        finally:
            self.environment.function = before

    def note_result(self, function: str, source: torch.Tensor, result: Any) -> None:
        if function in _VIEWS_OR_COPIES and result.dtype == source.dtype and storage_key(result) != storage_key(source):
            for x in (source, result):
                self._copies.setdefault(storage_key(x), []).append((x.untyped_storage(), source.shape))
            self._made_by_copy.add(storage_key(result))

    def may_be_view(self, x: torch.Tensor) -> bool:
        """Whether `x` may be a view of an earlier tensor at other sizes, although it is a copy in this trace."""
        return storage_key(x) in self._copies and storage_key(x) in self._made_by_copy

    def note_write(self, x: torch.Tensor) -> None:
        """A write tells a view from a copy, so the trace then holds only if the sizes that decided are not 1."""
        with self.within(None):
            for _, shape in self._copies.pop(storage_key(x), ()):
                for size in shape:
                    bool(size == 1)

    def value_of(self, size: Any, numbers: Sequence[int] = ()) -> Any:
        """Returns a size or an expression for a call with these numbers; by default, for the traced call."""
        if isinstance(size, torch.SymInt):
            size = expression_of(size)
        if not isinstance(size, sympy.Expr):
            return size
        numbers = numbers or self.numbers
        return int(size.xreplace({x: sympy.Integer(numbers[self._positions[x]]) for x in size.free_symbols}))

    def simplify(self, expression: Any) -> Any:
        """Applies the equalities that have been found since the expression was made."""
        return self.environment.replace(expression)

    def is_free(self, position: int) -> bool:
        """Whether the trace may hold for another value of this number."""
        size = self.given[position]
        return isinstance(size, torch.SymInt) and not expression_of(size).is_number

    def evaluator(self, expressions: Sequence[Any]) -> Callable[[tuple[int, ...]], dict[Any, int] | None]:
        """Returns a function from a call's numbers to the expressions' values, or to None if a guard fails."""
        printed = PythonPrinter().doprint
        guards = " and ".join(["True", *(f"({printed(guard.expr)})" for guard in self.environment.guards)])
        values = "".join(f"{printed(expression)}, " for expression in expressions)
        symbols = ", ".join(map(str, self._positions))
        compute = eval(f"lambda {symbols}: ({values}) if {guards} else None", dict(SYMPY_INTERP))
        fixed, positions, expected = (
            self.numbers,
            list(self._positions.values()),
            operator.itemgetter(*self._sources, 0),
        )

        def evaluate(numbers: tuple[int, ...]) -> dict[Any, int] | None:
            sizes = [numbers[position] for position in positions]
            if expected(numbers + fixed)[:-1] != numbers or min(sizes) < 1 or (found := compute(*sizes)) is None:
                return None
            return dict(zip(expressions, found, strict=True))

        return evaluate
