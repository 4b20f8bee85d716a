"""Finds the arguments that an option such as `static_argnums` or `weight_argnames` names."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._native import Error
from .options import Names, Numbers


def _listed(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return (given,) if isinstance(given, str) or not hasattr(given, "__iter__") else tuple(given)


def signature_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # PyTorch's own functions have no signature.
        return []


class ArgumentSelection(NamedTuple):
    numbers: tuple[int, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, function: Any, numbers: Numbers, names: Names) -> "ArgumentSelection":
        """As in JAX, if only one list is given, the other is inferred from the function's signature."""
        by_number, by_name = _listed(numbers), _listed(names)
        if (numbers is None) != (names is None):
            for number, parameter in enumerate(signature_of(function)):
                if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                    by_number += (number,) if numbers is None and parameter.name in by_name else ()
                    by_name += (parameter.name,) if names is None and number in by_number else ()
        return cls(by_number, by_name)


def weight_arguments(function: Any, options: Mapping[str, Any], count: int, keywords: Sequence[str]) -> set[int | str]:
    """Returns the positions and keywords of the weights, in a call with `count` positional arguments."""
    found: set[int | str] = set()
    for option in ("weight_argnums", "weight_argnames"):
        for each in _listed(options.get(option)):
            numbers, names = ArgumentSelection.of(
                function, *((each, None) if option == "weight_argnums" else (None, each))
            )
            given = {number % count for number in numbers if -count <= number < count}, {*names} & {*keywords}
            if not any(given):
                raise Error(f"{option} has {each!r}, but the call has no such argument")
            found = found.union(*given)
    return found
