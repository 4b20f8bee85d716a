"""Records one of several equal layers, and repeats its steps for the others without running their Python code.

That is right if the code would do the same. So the layers' state, their arguments and all other state that the code
can read must be equal, and the code must have changed nothing. transformers' layers also hand their number to a cache,
which they change. Stand-ins for the two check that this is their only use, and each layer's update really runs.
"""

import contextlib
import sys
import threading
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any

import torch

from .equal_state import Pairing
from .layer_recorder import SHAREABLE, LayerNumber, LayerRecorder, Recording, SameCache, TensorFacts, call_of, describe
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
from .stand_ins import run_after_updates, update_cache
from .steps import Slot, find, replace
from .tracer import Tracer
from .watcher import unwatched

# A model with more kinds of layer than this has few that are equal.
_MOST_RECORDINGS = 16


class _Interceptor:
    """A class attribute of all modules, which takes over the calls of layers on one thread."""

    def __init__(self, layers: "Layers") -> None:
        self._layers, self._thread = layers, threading.get_ident()

    def __get__(self, module: Any, _: object = None) -> Any:
        if module is None or threading.get_ident() != self._thread or not self._layers.takes(module):
            return None
        return lambda *arguments, **keywords: self._layers.call(module, arguments, keywords)


class Layers:
    """Runs the layers of one trace. A layer is a numbered module that has children."""

    def __init__(self, tracer: Tracer, snapshot: Snapshot) -> None:
        self._tracer, self._recorder, self._snapshot = tracer, tracer.recorder, snapshot
        self._recordings: list[Recording] = []
        self._attempts = 0
        self._is_within = False

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        before = vars(torch.nn.Module)[MODULE_CALL_OVERRIDE]
        setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, _Interceptor(self))
        try:
            yield
        finally:
            setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, before)
            self._recordings.clear()

    def takes(self, module: torch.nn.Module) -> bool:
        if self._is_within or sys.getprofile() is None:
            return False
        with unwatched():
            path = self._recorder.names.path_of(module) or ""
            return path.rpartition(".")[2].isdigit() and next(module.children(), None) is not None

    def call(self, layer: torch.nn.Module, arguments: Any, keywords: Any) -> Any:
        self._is_within = True
        try:
            with unwatched(), no_torch_function():
                self._snapshot.add(layer)
                fakes = list(find((arguments, keywords), FakeTensor))
                is_plain = not are_functorch_transforms_active() and self._tracer.may_share(fakes)
                if torch.is_grad_enabled():
                    is_plain &= not any(x.requires_grad for x in (*fakes, *layer.parameters()))
                context = tuple(calling_frames()), current_modes()
                given = describe(self._recorder, (arguments, keywords)) if is_plain else None
                matches = (self._match(each, layer, context, given) for each in self._recordings if is_plain)
                found = next(filter(None, matches), None)
            if found:
                return self._repeat(*found, layer, arguments, keywords)
            if not is_plain or self._attempts >= _MOST_RECORDINGS:
                return call_module(layer, *arguments, **keywords)
            self._attempts += 1
            recorder = LayerRecorder(self._tracer, layer, context, given)
            results = recorder.run(arguments, keywords)
            self._recordings += filter(None, [recorder.recording])
            return results
        finally:
            self._is_within = False

    def _match(
        self, recording: Recording, layer: torch.nn.Module, context: Hashable, given: Any
    ) -> tuple[Recording, Pairing, dict[Slot, Slot]] | None:
        """If the layer would do what the recorded one did, pairs their objects and their input slots."""
        names = self._recorder.names
        pairing, slots = Pairing(names, recording.indexed), {slot: slot for slot in recording.pinned}
        if context != recording.context or not _pair_slots(recording.arguments, given, slots):
            return None
        if not (pairing.match(recording.layer, layer) and recording.own_state.is_unchanged()):
            return None
        # The code may reach either layer's own state in another way too, and would do so from any layer.
        recording.other_state.add(*pairing.shared)
        own = [(first, second) for first, second in pairing.pairs.values() if first is not second]
        if recording.other_state.can_identify(chain.from_iterable(own)) or not recording.other_state.is_unchanged():
            return None
        for first, second in own:
            if slot := self._recorder.held_slots.get(id(first)):
                slots[slot] = self._recorder.held_slot(second)
        is_shared = self._tracer.share(names.path_of(layer) or "", names.path_of(recording.layer) or "")
        return (recording, pairing, slots) if is_shared else None

    def _repeat(
        self,
        recording: Recording,
        pairing: Pairing,
        slots: dict[Slot, Slot],
        layer: Any,
        arguments: Any,
        keywords: Any,
    ) -> Any:
        recorder, tracer = self._recorder, self._tracer
        with no_torch_function():
            fakes = {recorder.slot_of(x): x for x in find((arguments, keywords), FakeTensor)}

        def counterpart(module: Any) -> Any:
            return pairing.pairs.get(id(module), (module, module))[1]

        def realize(x: Any) -> Any:
            if not isinstance(x, TensorFacts):
                return x.cache if isinstance(x, SameCache) else getattr(counterpart(x.owner), LAYER_INDEX)
            slot = slots.get(x.slot, x.slot)
            if slot not in fakes:
                with recorder.suspended():
                    fakes[slot] = recorder.new_fake(x.like, slot)
            return fakes[slot]

        updated: list[Any] = []
        for part in recording.parts:
            with unwatched():
                inputs, _, outputs = part.function.body
                slots |= {slot: Slot(is_fixed=slot.is_fixed) for slot in outputs}
                call = call_of(recorder, part, layer, [slots.get(x, x) for x in inputs], [slots[x] for x in outputs])
                recorder.steps.append(call)
                if tracer.path is not None:
                    tracer.path += part.path
                if not part.update:
                    break
                given = replace(part.update.arguments, (TensorFacts, SameCache, LayerNumber), realize)
            modules = list(map(counterpart, part.update.modules))
            tracer.modules += modules
            try:
                updated.append(update_cache(part.update.cache, *given))
            finally:
                del tracer.modules[-len(modules) :]
            with unwatched(), no_torch_function():
                results = list(find(updated[-1], FakeTensor))
                is_equal = _pair_slots(part.update.results, describe(self._recorder, updated[-1]), slots)
                is_equal &= tracer.may_share(results)
                fakes |= {recorder.slot_of(x): x for x in results}
            if not is_equal:
                return run_after_updates(layer, arguments, keywords, updated)
        with unwatched():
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
