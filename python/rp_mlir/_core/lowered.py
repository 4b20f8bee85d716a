"""What a front end hands to a study or an export."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .arrays import Bytes, TensorType


class Lowered(NamedTuple):
    """The program for one call of a model, and the arrays to run it on."""

    name: str
    text: str
    # The program's arguments, and their names if they have any.
    arrays: list[Any]
    array_names: Sequence[str]
    # For each array, the position or keyword of the model's argument that holds it, or None.
    array_owners: Callable[[], Sequence[int | str | None]]
    # Builds the model's return value from the program's results.
    unpack: Callable[[Sequence[Bytes], Sequence[TensorType]], Any]
    # The tensors in the model's arguments by name, including those that the program does not use.
    named_inputs: Mapping[str, Any] | None = None
    # The numbers of the arrays that the model holds and updates in place. It raises an error if the model has state
    # that a study cannot carry from batch to batch.
    updated_arrays: Callable[[], Sequence[int]] = list
    # If the front end checks the inputs, the program with those checks in it. An export writes this one.
    checked_text: str = ""
    # Describes the model's checkpoint. For each array, it gives the number of the first that is the same tensor, or -1
    # if the checkpoint leaves it out. It also gives the bytes of the saved tensors that the program does not read.
    checkpoint_layout: Callable[[], tuple[Sequence[int], int]] = lambda: ((), 0)


class TensorScale(NamedTuple):
    """A checkpoint's scale for a whole tensor. Study/Explanation.h describes the fields."""

    layer: str
    name: str
    value: float
    fused: Sequence[str]
    is_shared: bool
    is_of_input: bool
    is_divisor: bool
    is_kept: bool


class WeightPart(NamedTuple):
    """Where the unquantized model has the weight of an expert's layer. Study/Explanation.h describes the fields."""

    layer: str
    whole: str
    expert: int
    first_row: int


# Lowers one model for the positional and keyword arguments of a call.
Lowerer = Callable[[tuple[Any, ...], Mapping[str, Any]], Lowered]
