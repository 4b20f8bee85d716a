"""Keeps room after a language model's keys and values, so that a program can append to them in place."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._core.compiled import CompiledProgram
from . import cache_codes

_LEAST_ROOM = 256
# For each tensor that is the filled part of a buffer, that buffer. Only the longest such tensor is listed.
_buffers = WeakIdKeyDictionary()


def _make_room(
    caches: Sequence[tuple[torch.Tensor, int]], length: int
) -> tuple[int, list[tuple[torch.Tensor, torch.Tensor]]]:
    """Lets each tensor grow to `length` along its dimension. A tensor is copied only if it has no room.

    Returns the buffers' common length, and for each tensor its buffer and the part of it that will be filled.
    """
    buffers = [_buffers.pop(x, None) for x, _ in caches]
    lengths = {0 if buffer is None else buffer.shape[dim] for buffer, (_, dim) in zip(buffers, caches, strict=True)}
    if len(lengths) > 1 or (capacity := lengths.pop()) < length:
        capacity = length + max(length // 2, _LEAST_ROOM)
        buffers = [x.new_empty((*x.shape[:dim], capacity, *x.shape[dim + 1 :])) for x, dim in caches]
        for buffer, (x, dim) in zip(buffers, caches, strict=True):
            buffer.narrow(dim, 0, x.shape[dim]).copy_(x)
    rooms = [(buffer, buffer.narrow(dim, 0, length)) for buffer, (_, dim) in zip(buffers, caches, strict=True)]
    for buffer, view in rooms:
        _buffers[view] = buffer
    return capacity, rooms


class Grown(NamedTuple):
    """What one call needs for its caches. The keys are the numbers of the program's arguments and results."""

    capacities: list[int]
    arguments: dict[int, torch.Tensor]
    results: dict[int, torch.Tensor]
    # The results as the model sees them.
    outputs: dict[int, torch.Tensor]


class GrowingCaches:
    """The caches that a program appends to. It may hold a cache as several parts, such as codes and scales."""

    def __init__(self, program: CompiledProgram) -> None:
        growing, self._encoded = program.caches
        # The argument, the result and the dimension of each buffer, in a group for each capacity.
        self._groups: dict[int, list[tuple[int, int, int]]] = {}
        for argument, result, dim, capacity in growing:
            self._groups.setdefault(capacity, []).append((argument, result, dim))

    def grow(self, argument_at: Callable[[int], torch.Tensor], shape_of: Callable[[int], Sequence[int]]) -> Grown:
        """`shape_of` gives the shape of a result."""
        grown, parts, owners = Grown([], {}, {}, {}), dict[int, torch.Tensor](), dict[int, int]()
        for places, encoder, decoder in self._encoded:
            arguments, results = zip(*places, strict=True)
            parts |= zip(arguments, cache_codes.parts_of(argument_at(arguments[0]), encoder, decoder), strict=True)
            owners |= dict.fromkeys(results, results[0])
        for group in self._groups.values():
            olds = [(parts[i] if i in parts else cache_codes.revealed(argument_at(i)), dim) for i, _, dim in group]
            _, first, dim = group[0]
            capacity, rooms = _make_room(olds, shape_of(owners.get(first, first))[dim])
            grown.capacities.append(capacity)
            for (argument, result, _), (buffer, view) in zip(group, rooms, strict=True):
                grown.arguments[argument], grown.results[result], grown.outputs[result] = buffer, buffer, view
        for places, _, decoder in self._encoded:
            views, (argument, result) = [grown.outputs.pop(result) for _, result in places], places[0]
            grown.outputs[result] = cache_codes.placeholder(views, decoder, argument_at(argument))
        return grown
