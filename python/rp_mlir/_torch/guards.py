"""Decides whether a recording is still valid for a new call."""

from collections.abc import Sequence
from typing import Any

import torch

from .capture import Capture
from .models import Call, layout_of, overlaps_of
from .steps import Slot


class Guards:
    """What a recording assumed about the model, and where to find the recording's `inputs` in a new call."""

    def __init__(self, capture: Capture, inputs: Sequence[Slot]) -> None:
        recorder = capture.recorder
        self._snapshot = capture.snapshot
        numbers = {slot: number for number, slot in enumerate(capture.given)}
        # Each input is either the number of one of the call's tensors, or a tensor that the model holds.
        self._sources: list[Any] = [numbers.get(slot, slot.value) for slot in inputs]
        self._held: list[Any] = [slot.value for slot in recorder.held_slots.values()]
        self._layouts = list(map(layout_of, self._held))
        self._settings = recorder.settings if recorder.has_read_settings else []
        self._overlaps = overlaps_of(self.values(capture.call)) if recorder.written else None

    def values(self, call: Call) -> list[torch.Tensor]:
        return [call.given.tensors[source] if isinstance(source, int) else source for source in self._sources]

    def held(self) -> Sequence[torch.Tensor]:
        return self._held

    def matches(self, call: Call) -> bool:
        return (
            self._snapshot.is_unchanged()
            and list(map(layout_of, self._held)) == self._layouts
            and all(torch.equal(now, before) for now, before in self._settings)
            and self.matches_arguments(call)
        )

    def matches_arguments(self, call: Call) -> bool:
        return self._overlaps is None or self._overlaps == overlaps_of(self.values(call))
