"""Takes the tensors out of any structure, such as a model's cache, and puts others in their places.

It uses pickle, because pytrees cannot look inside unregistered classes. The pickled bytes never leave the process.
"""

import io
import pickle
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

_SHARED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, torch.nn.Module, torch.device)
SYMBOLIC_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool
_INTEGERS = {int, *SYMBOLIC_NUMBERS}


class Skeleton(NamedTuple):
    """A structure without its tensors. It refers to classes, functions and modules, and does not copy them."""

    data: bytes
    shared: tuple[Any, ...]
    # Its integers are apart from the rest, because they may be symbolic sizes.
    integers: tuple[Any, ...]

    def fill(self, tensors: Sequence[Any], containers: Sequence[Any] = ()) -> Any:
        return _Filler(io.BytesIO(self.data), (tensors, self.shared, containers), self.integers).load()


class _Filler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, lists: Sequence[Sequence[Any]], integers: Sequence[Any]) -> None:
        super().__init__(file)
        self.lists, self.integers = lists, iter(integers)

    def persistent_load(self, place: Any) -> Any:
        return self.lists[int(place[0])][int(place[1:])] if place else next(self.integers)


class Flattened(pickle.Pickler):
    """A structure's distinct tensors, its containers and its skeleton. The skeleton refers to `known` containers."""

    def __init__(self, structure: object, known: Sequence[object] = ()) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []
        self.containers: list[Any] = []
        self._shared: list[object] = []
        self._integers: list[Any] = []
        self._devices: dict[torch.device, torch.device] = {}
        # A place is text, because a number in it would be taken for one of the structure's.
        self._places: dict[int, str | None] = {id(container): f"2{number}" for number, container in enumerate(known)}
        self.dump(structure)
        self.skeleton = Skeleton(file.getvalue(), tuple(self._shared), tuple(self._integers))

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _INTEGERS:
            self._integers.append(value)
            return ""
        if type(value) is torch.device:
            # Pickle would show whether two equal devices are the same object.
            value = self._devices.setdefault(value, value)
        if id(value) not in self._places:
            if isinstance(value, (torch.Tensor, *_SHARED)):
                kind = int(not isinstance(value, torch.Tensor))
                found: list[Any] = (self.tensors, self._shared)[kind]
                self._places[id(value)] = f"{kind}{len(found)}"
                found.append(value)
            elif isinstance(value, list | dict) or hasattr(value, "__dict__"):
                self._places[id(value)] = None
                self.containers.append(value)
        return self._places.get(id(value))


def table_of(container: Any) -> Any:
    """Returns the list or the dict that holds a container's entries."""
    return container if isinstance(container, list | dict) else vars(container)


def entries_of(table: Any) -> Iterable[tuple[Any, Any]]:
    return enumerate(table) if isinstance(table, list) else table.items()


def contents(container: Any) -> Any:
    return list(container) if isinstance(container, list) else dict(table_of(container))


def has_changed(container: Any, before: Any) -> bool:
    def identities(held: Any) -> list[tuple[Any, int]]:
        return [(key, id(value)) for key, value in entries_of(held)]

    return identities(contents(container)) != identities(before)


def refill(container: Any, new: Any) -> None:
    if isinstance(container, list):
        container[:] = new
    else:
        table_of(container).clear()
        table_of(container).update(new)
