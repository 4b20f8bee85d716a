"""Keeps room after a language model's keys and values, so that a program can append to them in place."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

_LEAST_ROOM = 256
# For each tensor that is the filled part of a buffer, that buffer. Only the longest such tensor is listed.
_buffers = WeakIdKeyDictionary()


class Growth(NamedTuple):
    """The output that is an argument with more elements along `dim`."""

    output: int
    dim: int


def make_room(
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
