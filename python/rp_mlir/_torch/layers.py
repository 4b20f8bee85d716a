"""Records one of several equal layers, and repeats its steps for the others without running their Python code.

That is right if the code would do the same. So the layers' state, their arguments and all other state that the code
can read must be equal, and the code must have changed nothing. transformers' layers also hand their number to a cache,
which they change. Stand-ins for the two check that this is their only use. The layer's part of the cache then counts
among its arguments and its results.
"""

import contextlib
import logging
import sys
import threading
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import torch

from .equal_state import Pairing
from .layer_recorder import (
    SHAREABLE,
    CacheUpdate,
    LayerRecorder,
    Recording,
    SameCache,
    TensorFacts,
    call_of,
    describe,
    part_of,
)
from .models import current_modes
from .origins import calling_frames
from .private import (
    MODULE_CALL_OVERRIDE,
    FakeTensor,
    are_functorch_transforms_active,
    call_module,
    no_torch_function,
)
from .sizes import as_size
from .snapshot import LAYER_INDEX, Snapshot
from .steps import Slot, find, replace
from .tracer import Tracer
from .watcher import unwatched

_log = logging.getLogger("rp_mlir")
# A model with more kinds of layer than this has few that are equal.
_MOST_RECORDINGS = 16


def is_layer(path: str, module: torch.nn.Module) -> bool:
    """A layer is a numbered module that has children."""
    return path.rpartition(".")[2].isdigit() and next(module.children(), None) is not None


class _Match(NamedTuple):
    """A layer would do what the recorded one did."""

    recording: Recording
    # The counterpart of each of the recording's input slots.
    slots: dict[Slot, Slot]
    # For each of its updates, the layer's part of the cache and that part's number.
    parts: list[tuple[Any, int]]


class _Interceptor:
    """A class attribute of all modules, which takes over the calls of layers on one thread."""

    def __init__(self, layers: "Layers") -> None:
        self._layers, self._thread = layers, threading.get_ident()

    def __get__(self, module: Any, _: object = None) -> Any:
        if module is None or threading.get_ident() != self._thread or not self._layers.takes(module):
            return None
        return lambda *arguments, **keywords: self._layers.call(module, arguments, keywords)


class Layers:
    """Runs the layers of one trace."""

    def __init__(self, tracer: Tracer, snapshot: Snapshot) -> None:
        self._tracer, self._recorder, self._snapshot = tracer, tracer.recorder, snapshot
        self._recordings: list[Recording] = []
        self._attempts = self._count = self._shared = 0
        self._is_within = False

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        before = vars(torch.nn.Module)[MODULE_CALL_OVERRIDE]
        setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, _Interceptor(self))
        try:
            yield
        finally:
            setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, before)
            if self._count > 1:
                _log.info("%d of %d layers took the recording of an equal one", self._shared, self._count)
            self._recordings.clear()

    def takes(self, module: torch.nn.Module) -> bool:
        if self._is_within or sys.getprofile() is None:
            return False
        with unwatched():
            return is_layer(self._recorder.names.path_of(module) or "", module)

    def call(self, layer: torch.nn.Module, arguments: Any, keywords: Any) -> Any:
        self._is_within = True
        self._count += 1
        try:
            with unwatched(), no_torch_function():
                self._snapshot.add(layer)
                fakes = list(find((arguments, keywords), FakeTensor))
                is_plain = not are_functorch_transforms_active() and self._tracer.may_share(fakes)
                if torch.is_grad_enabled() and not self._tracer.autograd.may_skip_layers:
                    is_plain &= not any(x.requires_grad for x in (*fakes, *layer.parameters()))
                context = tuple(calling_frames()), current_modes()
                given = describe(self._recorder, (arguments, keywords)) if is_plain else None
                matches = (self._match(each, layer, context, given) for each in self._recordings if is_plain)
                found = next(filter(None, matches), None)
                if found:
                    self._shared += 1
                    return self._repeat(found, layer)
            if not is_plain or self._attempts >= _MOST_RECORDINGS:
                return call_module(layer, *arguments, **keywords)
            self._attempts += 1
            recorder = LayerRecorder(self._tracer, layer, context, given)
            results = recorder.run(arguments, keywords)
            self._recordings += filter(None, [recorder.recording])
            return results
        finally:
            self._is_within = False

    def _match(self, recording: Recording, layer: torch.nn.Module, context: Hashable, given: Any) -> _Match | None:
        names = self._recorder.names
        pairing, slots = Pairing(names, recording.indexed), {slot: slot for slot in recording.pinned}
        if context != recording.context or not _pair_slots(recording.arguments, given, slots):
            return None
        if not (pairing.match(recording.layer, layer) and recording.own_state.is_unchanged()):
            return None
        # The code may reach either layer's own state in another way too, and would do so from any layer.
        recording.other_state.add(*pairing.shared)
        own = [(first, second) for first, second in pairing.pairs.values() if first is not second]
        if recording.other_state.can_identify(chain(*own)) or not recording.other_state.is_unchanged():
            return None
        parts = [self._match_part(update, pairing, slots) for update in recording.updates]
        if len({number for part, number in parts if part is not None}) < len(parts):
            return None
        for first, second in own:
            if slot := self._recorder.held_slots.get(id(first)):
                slots[slot] = self._recorder.held_slot(second)
        is_shared = self._tracer.share(names.path_of(layer) or "", names.path_of(recording.layer) or "")
        return _Match(recording, slots, parts) if is_shared else None

    def _match_part(self, update: CacheUpdate, pairing: Pairing, slots: dict[Slot, Slot]) -> tuple[Any, int]:
        """Returns the layer's part of the cache, or None unless that is as the recorded one was; and its number."""
        number = vars(pairing.counterpart(update.owner))[LAYER_INDEX]
        part = part_of(update.cache, number)
        is_equal = type(part) is update.kind and _pair_slots(update.before, describe(self._recorder, vars(part)), slots)
        return part if is_equal and self._tracer.may_share([*find(vars(part), FakeTensor)]) else None, number

    def _repeat(self, match: _Match, layer: torch.nn.Module) -> Any:
        recorder, (recording, slots, parts) = self._recorder, match
        inputs, _, outputs = recording.function.body
        given, made = [slots.get(x, x) for x in inputs], [Slot(is_fixed=slot.is_fixed) for slot in outputs]
        recorder.steps.append(call_of(recorder, recording.function, layer, given, made))
        if self._tracer.path is not None:
            self._tracer.path += recording.path
        slots |= zip(outputs, made, strict=True)
        fakes = {recorder.slot_of(x): x for part, _ in parts for x in find(vars(part), FakeTensor)}

        def realize(x: TensorFacts | SameCache) -> Any:
            if isinstance(x, SameCache):
                return x.cache
            if (slot := slots[x.slot]) not in fakes:
                fakes[slot] = recorder.new_fake(x.like, slot)
                self._tracer.autograd.has_skipped_layers |= x.like.requires_grad
            return fakes[slot]

        with recorder.suspended():
            for update, (part, number) in zip(recording.updates, parts, strict=True):
                vars(part).clear()
                vars(part).update(replace(update.after, (TensorFacts, SameCache), realize))
                if number == len(update.cache.layers):
                    update.cache.layers.append(part)
            return replace(recording.results, (TensorFacts, SameCache), realize)


def _pair_slots(first: Any, second: Any, slots: dict[Slot, Slot]) -> bool:
    """Whether two described structures are equal, apart from their slots. It adds each pair of those to `slots`."""
    if type(first) is not type(second):
        return False
    if isinstance(first, TensorFacts):
        return first.facts == second.facts and slots.setdefault(first.slot, second.slot) is second.slot
    if isinstance(first, dict):
        return list(first) == list(second) and _pair_slots(list(first.values()), list(second.values()), slots)
    if type(first) in (list, tuple, SameCache):
        return len(first) == len(second) and all(_pair_slots(x, y, slots) for x, y in zip(first, second, strict=True))
    if isinstance(first, torch.SymInt):
        return bool(as_size(first) == as_size(second))
    return first is second or (isinstance(first, SHAREABLE) and repr(first) == repr(second))
