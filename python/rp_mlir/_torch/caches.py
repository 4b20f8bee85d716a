"""Keeps room after a language model's keys and values, so that a program can append to them in place."""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Sequence

import torch

from .._core.compiled import CompiledProgram
from . import cache_codes
from .attached import Attached
from .undisturbed import Span, is_undisturbed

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
        self._layouts = [
            ((*x.shape[:dim],), (*x.shape[dim + 1 :],), x.stride()) for x, dim in zip(self._buffers, dims, strict=True)
        ]
        # The tensors that `fill_to` gave last, but for the first, with which the room ends.
        self.others: Sequence[torch.Tensor] = ()
        # Whether only transformers' own code has had those tensors. It neither keeps nor changes them.
        self._is_private = False

    def can_grow(self, tensors: Sequence[torch.Tensor], dims: Sequence[int], length: int) -> bool:
        self._is_private &= is_undisturbed()
        # `set_` gives a tensor other memory.
        is_in_place = self._is_private or _places_of(tensors) == self._places
        is_same = all(map(operator.is_, tensors[1:], self.others)) and self._dims == dims
        return is_in_place and is_same and length <= self.capacity

    def fill_to(self, length: int, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Returns the tensors at their new length. Private ones are resized, which takes less time than new views."""
        if self._is_private:
            for x, (before, after, strides) in zip(tensors, self._layouts, strict=True):
                x.as_strided_((*before, length, *after), strides)
        else:
            tensors = [x.narrow(dim, 0, length).detach() for x, dim in zip(self._buffers, self._dims, strict=True)]
        _rooms[tensors[0]], self.others, self._is_private = self, tensors[1:], is_undisturbed()
        return tensors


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


@dataclasses.dataclass
class Growth:
    """Tensors that a call will lengthen, and the numbers of the results that they become."""

    room: _Room
    tensors: Sequence[torch.Tensor]
    # A result and a dimension of it, whose size is the new length.
    measure: tuple[int, int]
    results: Sequence[int]


class GrowingCaches:
    """The caches that a program appends to. It may hold a cache as several parts, such as codes and scales.

    A cache's `further_parts` are both the program's last arguments and its last results.
    """

    def __init__(self, program: CompiledProgram) -> None:
        growing, self._encoded = program.caches
        groups: dict[int, list[tuple[int, int, int]]] = {}
        for argument, result, dim, capacity in growing:
            groups.setdefault(capacity, []).append((argument, result, dim))
        # For each capacity: the arguments, the results and the dimensions of its buffers.
        self._groups = [tuple(zip(*group, strict=True)) for group in groups.values()]
        self.further_parts = sum(len(places) - 1 for places, _, _ in self._encoded)
        self._owners = {result: places[0][1] for places, _, _ in self._encoded for _, result in places}
        # The argument of each result that the model sees.
        self.sources = {
            result: argument for argument, result, _, _ in growing if self._owners.get(result, result) == result
        }

    def reserve(
        self,
        argument_at: Callable[[int], torch.Tensor],
        size_of: Callable[[int, int], int],
        argument_spans: list[Span | None],
        result_spans: list[Span | None],
    ) -> list[Growth]:
        """Finds room for each capacity, and fills in its spans. `size_of` takes a result and a dimension."""
        parts: dict[int, torch.Tensor] = {}
        for places, encoder, decoder in self._encoded:
            codes = cache_codes.parts_of(argument_at(places[0][0]), encoder, decoder)
            parts |= zip((argument for argument, _ in places), codes, strict=True)
        growths = []
        for arguments, results, dims in self._groups:
            olds = [parts[i] if i in parts else argument_at(i) for i in arguments]
            if cache_codes.has_any():
                olds = list(map(cache_codes.revealed, olds))
            measure = self._owners.get(results[0], results[0]), dims[0]
            room = _room_for(olds, dims, size_of(*measure))
            for argument, result, span in zip(arguments, results, room.spans, strict=True):
                argument_spans[argument] = result_spans[result] = span
            growths.append(Growth(room, olds, measure, results))
        return growths

    def finish(
        self, argument_at: Callable[[int], torch.Tensor], size_of: Callable[[int, int], int], growths: Sequence[Growth]
    ) -> dict[int, torch.Tensor]:
        """Call this once the program has run. Returns the caches as the model sees them, by their results' numbers."""
        outputs: dict[int, torch.Tensor] = {}
        for growth in growths:
            growth.tensors = growth.room.fill_to(size_of(*growth.measure), growth.tensors)
            outputs.update(zip(growth.results, growth.tensors, strict=True))
        for places, _, decoder in self._encoded:
            views, (argument, result) = [outputs.pop(result) for _, result in places], places[0]
            outputs[result] = cache_codes.placeholder(views, decoder, argument_at(argument))
        return outputs
