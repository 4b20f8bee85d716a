"""Decides whether a recording is still valid for a new call."""

from collections.abc import Sequence
from typing import Any

import torch

from .capture import Capture
from .models import layout_of, overlaps_of
from .steps import Slot


class Guards:
    """What a recording assumed about the model, and where to find the recording's `inputs` in a new call."""

    def __init__(self, capture: Capture, inputs: Sequence[Slot]) -> None:
        recorder = capture.recorder
        self._snapshot = capture.snapshot
        numbers = {slot: number for number, slot in enumerate(capture.given)}
        # The inputs that the model holds, with a gap for each of the call's tensors.
        self._inputs: list[Any] = [None if slot in numbers else slot.value for slot in inputs]
        self._gaps = [(place, numbers[slot]) for place, slot in enumerate(inputs) if slot in numbers]
        self._held: list[Any] = [slot.value for slot in recorder.held_slots.values()]
        self._layouts = list(map(layout_of, self._held))
        self._settings = recorder.settings if recorder.has_read_settings else []
        self._overlaps = overlaps_of(self.values(capture.call.given.tensors)) if recorder.written else None

    def values(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """`given` has the tensors of a call, here and below."""
        values = self._inputs.copy()
        for place, number in self._gaps:
            values[place] = given[number]
        return values

    def held(self) -> Sequence[torch.Tensor]:
        return self._held

    def matches(self, given: Sequence[torch.Tensor]) -> bool:
        return (
            self._snapshot.is_unchanged()
            and list(map(layout_of, self._held)) == self._layouts
            and all(torch.equal(now, before) for now, before in self._settings)
            and self.matches_arguments(given)
        )

    def matches_arguments(self, given: Sequence[torch.Tensor]) -> bool:
        return self._overlaps is None or self._overlaps == overlaps_of(self.values(given))
