"""Runs one layer, and turns its steps into functions that equal layers can call."""

import gc
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .functional import without_mutation
from .origins import Origin, next_number
from .private import (
    FakeTensor,
    call_module,
    no_torch_function,
    storage_key,
)
from .recorder import Recorder
from .sizes import as_sizes
from .snapshot import ATOMS, LAYER_INDEX, Snapshot
from .stand_ins import StandIn, cache_class, numbers_for_caches_only, update_cache, value_of, with_stand_ins
from .steps import Branch, Function, Slot, Step, find, inputs_of, is_draw, replace
from .tracer import Tracer
from .watcher import unwatched

SHAREABLE = (*ATOMS, torch.device, torch.SymInt)


class TensorFacts(NamedTuple):
    """What a recording keeps of a fake tensor. Holding the tensor would make it look as if the model had kept it."""

    slot: Slot
    like: Any
    facts: Hashable


class LayerNumber(NamedTuple):
    """The number of this module."""

    owner: torch.nn.Module


class SameCache(NamedTuple):
    cache: Any


class _Update(NamedTuple):
    """A call of a cache's `update` from within `modules`."""

    cache: Any
    modules: Sequence[torch.nn.Module]
    arguments: Any
    results: Any


class Part(NamedTuple):
    """The steps up to an update or to the layer's end, and their share of the tracer's path."""

    function: Function
    path: Sequence[Any]
    update: _Update | None


class Recording(NamedTuple):
    layer: torch.nn.Module
    context: Hashable
    arguments: Any
    parts: Sequence[Part]
    results: Any
    # The layer's own state, and the state that it can reach in other ways.
    own_state: Snapshot
    other_state: Snapshot
    # The `id`s of the attribute dicts whose number went only to the cache, and the slots that must stay the same.
    indexed: frozenset[int]
    pinned: frozenset[Slot]


class _Like(NamedTuple):
    """The part of a tensor's interface that `Recorder.new_fake` reads."""

    shape: Sequence[Any]
    strides: Sequence[Any]
    dtype: torch.dtype

    def stride(self) -> Sequence[Any]:
        return self.strides


def describe(recorder: Recorder, value: Any) -> Any:
    """Copies a structure, with descriptions in place of its fake tensors, caches and stand-ins."""

    def described(x: Any) -> Any:
        if type(x) is StandIn:
            x = value_of(x)
        if not isinstance(x, FakeTensor):
            return SameCache(x) if isinstance(x, cache_class()) else x
        slot = recorder.slot_of(x)
        facts = as_sizes(x.shape), as_sizes(x.stride()), x.dtype, x.requires_grad, x.is_conj(), x.is_neg()
        return TensorFacts(slot, _Like(x.shape, x.stride(), x.dtype), (*facts, slot.is_fixed))

    return replace(value, (FakeTensor, StandIn, cache_class()), described)


def call_of(recorder: Recorder, part: Part, layer: torch.nn.Module, inputs: list[Slot], outputs: list[Slot]) -> Step:
    for slot in inputs:
        slot.is_read = True
    origin = Origin(next_number(), recorder.names.path_of(layer) or "", "call", None)
    return Step(part.function, (inputs,), {}, outputs, origin, torch.is_grad_enabled())


class LayerRecorder:
    """Runs one layer, and keeps its recording if other layers can share that."""

    def __init__(self, tracer: Tracer, layer: torch.nn.Module, context: Hashable, given: Any) -> None:
        self._layer, self._context, self._given = layer, context, given
        # It is set by `run`, if other layers can share it.
        self.recording: Recording | None = None
        self._tracer, self._recorder = tracer, tracer.recorder
        self._depth = len(self._tracer.modules)
        # For each part: where its steps and its path begin and end, and the update that follows it.
        self._spans: list[tuple[slice, slice, _Update | None]] = []
        self._start = self._position()
        # The storages of the tensors that come from outside.
        self._foreign: set[int] = set()
        self._is_shareable, self._has_used_index = True, False

    def _position(self) -> tuple[int, int]:
        return len(self._recorder.steps), len(self._tracer.path or ())

    def _end_part(self, update: _Update | None) -> None:
        steps, path = map(slice, self._start, self._position())
        self._spans.append((steps, path, update))

    def _refuse(self) -> None:
        self._is_shareable = False

    def _use_index(self) -> None:
        self._has_used_index = True

    def _note_boundary(self, value: Any, is_foreign: bool) -> None:
        """Tensors that enter or leave the layer must be plain fakes, in plain structures."""
        fakes = list(find(value, FakeTensor))
        self._is_shareable &= self._tracer.may_share(fakes) and not any(x.requires_grad for x in fakes)
        if is_foreign:
            self._foreign.update(map(storage_key, fakes))
        else:
            self._is_shareable &= not any(
                self._recorder.is_setting(x) for x in fakes if storage_key(x) not in self._foreign
            )
            others = (x for x in _leaves_of(value) if not isinstance(x, (FakeTensor, StandIn, *SHAREABLE)))
            self._is_shareable &= next(others, self) is self

    def _update(self, cache: Any, owners: dict[int, Any], arguments: Any, keywords: Any) -> Any:
        def described_leaf(x: Any) -> Any:
            return LayerNumber(owners[id(x)]) if id(x) in owners else describe(self._recorder, x)

        with unwatched(), no_torch_function():
            self._note_boundary((arguments, keywords), is_foreign=False)
            described = replace((arguments, keywords), (FakeTensor, StandIn), described_leaf)
            update = _Update(cache, self._tracer.modules[self._depth :], described, None)
            self._end_part(update)
            given = replace((arguments, keywords), StandIn, value_of)
        results = update_cache(cache, *given)
        with unwatched(), no_torch_function():
            self._note_boundary(results, is_foreign=True)
            self._spans[-1] = *self._spans[-1][:2], update._replace(results=describe(self._recorder, results))
            self._start = self._position()
        return results

    def run(self, arguments: Any, keywords: Any) -> Any:
        layer, recorder, watcher = self._layer, self._recorder, self._tracer.watcher
        with unwatched(), no_torch_function():
            own_state, other_state = Snapshot(), Snapshot()
            own_state.add(layer)
            given = [x for x in (*arguments, *keywords.values()) if not isinstance(x, cache_class())]
            own_state.add(*given)
            other_state.add(*(x for x in _leaves_of(given) if not isinstance(x, FakeTensor)))
            self._note_boundary(given, is_foreign=True)
            modules = [x for x in layer.modules() if type(vars(x).get(LAYER_INDEX)) is int]
            modules = [x for x in modules if not hasattr(type(x), LAYER_INDEX)]
            numbered = [vars(x) for x in modules]
            numbers = [table[LAYER_INDEX] for table in numbered]
            owners: dict[int, Any] = {}
            for module, number in zip(modules, numbers, strict=True):
                vars(module)[LAYER_INDEX] = stand_in = StandIn(number, self._use_index)
                owners[id(stand_in)] = module
            arguments, keywords = with_stand_ins(
                arguments, keywords, lambda x: StandIn(x, self._refuse, lambda *a, **k: self._update(x, owners, a, k))
            )
            reads, watcher.layer_state = recorder.reads, other_state
        try:
            with numbers_for_caches_only():
                results = call_module(layer, *arguments, **keywords)
        finally:
            watcher.layer_state = None
            for table, number in zip(numbered, numbers, strict=True):
                if type(table.get(LAYER_INDEX)) is StandIn:
                    table[LAYER_INDEX] = number
        with unwatched(), no_torch_function():
            self._end_part(None)
            self._note_boundary(results, is_foreign=False)
            is_pure = not (watcher.has_effects or own_state.has_iterator or other_state.has_iterator)
            is_pure = is_pure and recorder.reads == reads and own_state.is_unchanged() and other_state.is_unchanged()
            if is_pure and self._is_shareable and (parts := self._make_parts(results)):
                pinned = (recorder.slot_of(x) for x in find(given, FakeTensor) if other_state.has_reached(x))
                indexed = frozenset(() if self._has_used_index else map(id, numbered))
                described = describe(self._recorder, results)
                self.recording = Recording(
                    layer,
                    self._context,
                    self._given,
                    parts,
                    described,
                    own_state,
                    other_state,
                    indexed,
                    frozenset(pinned),
                )
            has_stand_ins = any(type(x) is StandIn for x in _leaves_of(results))
            return replace(results, StandIn, value_of) if has_stand_ins else results

    def _make_parts(self, results: Any) -> list[Part]:
        """Replaces the layer's steps by calls of functions, and returns those; or changes nothing and returns none."""
        recorder, steps = self._recorder, self._recorder.steps
        fakes = list({id(x): x for x in find(results, FakeTensor)}.values())
        storages = set(map(storage_key, fakes))
        own = [step for span, _, _ in self._spans for step in steps[span]]
        made = {slot for step in own for slot in find(step.results, Slot)}
        leaving = {recorder.slot_of(x) for x in fakes}
        if len(storages - self._foreign) < len(fakes) or not leaving <= made:
            return []
        if recorder.symbols and any(map(recorder.symbols.may_be_view, fakes)):
            return []
        leaving |= {x.slot for _, _, update in self._spans if update for x in find(update.arguments, TensorFacts)}
        # A library's cache may keep a tensor where no snapshot sees it.
        if self._keeps_any(made - leaving) and (gc.collect(1), self._keeps_any(made - leaving))[1]:
            return []
        if any(is_draw(*step[:3]) for step in own):
            return []
        parts: list[Part] = []
        for span, path, update in reversed(self._spans):
            outputs = [slot for step in steps[span] for slot in find(step.results, Slot) if slot in leaving]
            body = Branch(inputs_of(steps[span], ()), steps[span], outputs)
            if not (functional := without_mutation(body)):
                return []
            leaving.update(body.inputs)
            function = Function(recorder.names.path_of(self._layer) or "", body, functional)
            parts.insert(0, Part(function, (self._tracer.path or [])[path], update))
        for part, (span, _, _) in reversed(list(zip(parts, self._spans, strict=True))):
            inputs, _, outputs = part.function.body
            steps[span] = [call_of(recorder, part, self._layer, list(inputs), list(outputs))]
        return parts

    def _keeps_any(self, slots: set[Slot]) -> bool:
        return any(self._recorder.slot_of(x) in slots for x in self._recorder.alive())


def _leaves_of(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves_of(each)
    else:
        yield value
