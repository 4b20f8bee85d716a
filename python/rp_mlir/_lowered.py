"""What a front end hands to a study or an export."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._arrays import Bytes, TensorType


class Lowered(NamedTuple):
    """A model's program for some arguments, and that program's own arguments, with their names if it has any."""

    name: str
    text: str
    arrays: list[Any]
    names: Sequence[str]
    # For each of those, the number or keyword of the model's argument that it is a part of, if any.
    places: Callable[[], Sequence[int | str | None]]
    # What the model gives, from the program's results.
    unpack: Callable[[Sequence[Bytes], Sequence[TensorType]], Any]
    # The tensors among the model's arguments, by name, even those that the program has no use for.
    given: Mapping[str, Any] | None = None
    # The numbers of the arguments that the model holds and updates in place. It may refuse.
    updated: Callable[[], Sequence[int]] = list
    # The text with the checks of its inputs in it, for the tools, if the front end writes any.
    checked_text: str = ""
