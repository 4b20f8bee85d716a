"""The table of rules.

A rule takes a `Call`, then the op's arguments in the order of its schema, with a `Value` for each tensor. It returns
the op's results, which are then converted to their dtypes, and reshaped or broadcast to their shapes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch

from ..private import overload_name, schema_of
from ..sizes import as_sizes
from ..values import Shape, Value


class Lowerer(Protocol):
    """What a rule may ask of the lowering that calls it."""

    def require(self, holds: Value, error: type[Exception], message: str) -> None:
        """Makes a run raise `error` unless every element is true."""

    def draw(self, sample: Callable[[], torch.Tensor], like: torch.Tensor) -> Value:
        """Returns a new argument of the program, whose value `sample` draws for each run."""

    def storage_of(self, tensor: torch.Tensor, first: int, last: int) -> tuple[Value, int]:
        """Returns a flat value that covers these offsets of the tensor's storage, and the offset at which it starts."""


@dataclass(frozen=True)
class Call:
    """The op, and its arguments and results as tensors without data."""

    lowerer: Lowerer
    op: Any
    arguments: dict[str, Any]
    results: list[torch.Tensor]

    @property
    def shape(self) -> Shape:
        return as_sizes(self.results[0].shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype


Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}


def add_rules(rules: Mapping[str, Rule]) -> None:
    """A key lists ops, or single overloads such as `max.dim`, separated by spaces. The default namespace is `aten`."""
    RULES.update(
        {name if "::" in name else f"aten::{name}": rule for key, rule in rules.items() for name in key.split()}
    )


def rule(key: str) -> Callable[[_Rule], _Rule]:
    def add(function: _Rule) -> _Rule:
        add_rules({key: function})
        return function

    return add


def find_rule(op: Any) -> Rule | None:
    return RULES.get(f"{schema_of(op).name}.{overload_name(op)}") or RULES.get(schema_of(op).name)
