"""Keeps room after a language model's keys and values, so that a program can append to them in place."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch

from .._core.compiled import CompiledProgram
from . import cache_codes
from .attached import Attached
from .undisturbed import Span

_LEAST_ROOM = 256


class _Room:
    """Buffers that each hold one tensor, and have space for it to grow along one dimension."""

    def __init__(self, tensors: Sequence[torch.Tensor], dims: Sequence[int], capacity: int) -> None:
        self.capacity, self._dims = capacity, dims
        self._buffers = []
        for x, dim in zip(tensors, dims, strict=True):
            self._buffers.append(x.new_empty((*x.shape[:dim], capacity, *x.shape[dim + 1 :])))
            self._buffers[-1].narrow(dim, 0, x.shape[dim]).copy_(x)
        self.spans = [(x.data_ptr(), x.nbytes) for x in self._buffers]
        self._places = _places_of(self._buffers)
        # The tensors that `fill_to` gave last, but for the first, with which the room ends.
        self.others: Sequence[torch.Tensor] = ()

    def can_grow(self, tensors: Sequence[torch.Tensor], dims: Sequence[int], length: int) -> bool:
        # `set_` gives a tensor other memory.
        is_in_place = _places_of(tensors) == self._places and all(map(operator.is_, tensors[1:], self.others))
        return is_in_place and self._dims == dims and length <= self.capacity

    def fill_to(self, length: int) -> list[torch.Tensor]:
        """Returns the tensors as they will be at this length."""
        views = [x.narrow(dim, 0, length).detach() for x, dim in zip(self._buffers, self._dims, strict=True)]
        _rooms[views[0]], self.others = self, views[1:]
        return views


# Each room is listed only under its longest tensors, so that no shorter ones can overwrite their ends.
_rooms = Attached[_Room]()


def _places_of(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    return [(x.data_ptr(), x.stride()) for x in tensors]


def _room_for(tensors: Sequence[torch.Tensor], dims: Sequence[int], length: int) -> _Room:
    """Returns a room in which the tensors can grow to `length`. They are copied only if they have none."""
    room = _rooms.pop(tensors[0])
    if room and room.can_grow(tensors, dims, length):
        return room
    return _Room(tensors, dims, length + max(length // 2, _LEAST_ROOM))


def release_rooms() -> None:
    """Gives each tensor that this thread has grown a dense memory of its own, as it has in eager mode."""
    for first, room in _rooms.of_this_thread():
        _rooms.pop(first)
        for x in (first, *room.others):
            x.set_(x.clone(memory_format=torch.contiguous_format))


class Grown(NamedTuple):
    """What one call needs for its caches. The keys are the numbers of the program's arguments and results."""

    capacities: list[int]
    arguments: dict[int, Span]
    results: dict[int, Span]
    # The results as the model sees them.
    outputs: dict[int, torch.Tensor]


class GrowingCaches:
    """The caches that a program appends to. It may hold a cache as several parts, such as codes and scales."""

    def __init__(self, program: CompiledProgram) -> None:
        growing, self._encoded = program.caches
        groups: dict[int, list[tuple[int, int, int]]] = {}
        for argument, result, dim, capacity in growing:
            groups.setdefault(capacity, []).append((argument, result, dim))
        # For each capacity: the arguments, the results and the dimensions of its buffers.
        self._groups = [tuple(zip(*group, strict=True)) for group in groups.values()]

    def grow(self, argument_at: Callable[[int], torch.Tensor], shape_of: Callable[[int], Sequence[int]]) -> Grown:
        """`shape_of` gives the shape of a result."""
        grown, parts, owners = Grown([], {}, {}, {}), dict[int, torch.Tensor](), dict[int, int]()
        for places, encoder, decoder in self._encoded:
            arguments, results = zip(*places, strict=True)
            parts |= zip(arguments, cache_codes.parts_of(argument_at(arguments[0]), encoder, decoder), strict=True)
            owners |= dict.fromkeys(results, results[0])
        for arguments, results, dims in self._groups:
            olds = [parts[i] if i in parts else argument_at(i) for i in arguments]
            if cache_codes.has_any():
                olds = list(map(cache_codes.revealed, olds))
            length = shape_of(owners.get(results[0], results[0]))[dims[0]]
            room = _room_for(olds, dims, length)
            grown.capacities.append(room.capacity)
            grown.arguments.update(zip(arguments, room.spans, strict=True))
            grown.results.update(zip(results, room.spans, strict=True))
            grown.outputs.update(zip(results, room.fill_to(length), strict=True))
        for places, _, decoder in self._encoded:
            views, (argument, result) = [grown.outputs.pop(result) for _, result in places], places[0]
            grown.outputs[result] = cache_codes.placeholder(views, decoder, argument_at(argument))
        return grown
