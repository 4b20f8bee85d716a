"""Runs one layer, and turns its steps into a function that equal layers can call."""

import functools
import gc
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .functional import without_mutation
from .origins import Origin, next_number
from .private import FakeTensor, base_of, call_module, no_torch_function, storage_key
from .recorder import Recorder
from .sizes import as_sizes
from .snapshot import ATOMS, LAYER_INDEX, Snapshot
from .stand_ins import StandIn, cache_class, owner_of, value_of, watching_numbers
from .steps import Branch, Function, Slot, Step, find, inputs_of, is_draw, replace
from .tracer import Tracer
from .watcher import unwatched

SHAREABLE = (*ATOMS, torch.device, torch.SymInt)


class TensorFacts(NamedTuple):
    """What a recording keeps of a fake tensor. Holding the tensor would make it look as if the model had kept it."""

    slot: Slot
    like: Any
    facts: Hashable


class SameCache(NamedTuple):
    cache: Any


class CacheUpdate(NamedTuple):
    """What a layer has done to the part of a cache that has the number of `owner`."""

    cache: Any
    owner: torch.nn.Module
    kind: type
    # Descriptions of that part's attributes.
    before: dict[str, Any]
    after: dict[str, Any]


class Recording(NamedTuple):
    layer: torch.nn.Module
    context: Hashable
    arguments: Any
    function: Function
    # Its share of the tracer's path.
    path: Sequence[Any]
    results: Any
    updates: Sequence[CacheUpdate]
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
    requires_grad: bool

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
        return TensorFacts(slot, _Like(x.shape, x.stride(), x.dtype, x.requires_grad), (*facts, slot.is_fixed))

    return replace(value, (FakeTensor, StandIn, cache_class()), described)


def part_of(cache: Any, number: int) -> Any:
    """Returns the one object that transformers' `Cache.update` changes for this number, or None if there may be others.

    If the update would append that object, this returns a new one.
    """
    if cache.offloading:
        return None
    if number == len(cache.layers) and cache.layer_class_to_replicate is not None:
        part = cache.layer_class_to_replicate()
    else:
        part = cache.layers[number] if 0 <= number < len(cache.layers) else None
    return None if any(vars(base).get("__slots__") for base in type(part).__mro__) else part


def call_of(recorder: Recorder, function: Function, layer: Any, inputs: list[Slot], outputs: list[Slot]) -> Step:
    for slot in inputs:
        slot.is_read = True
    origin = Origin(next_number(), recorder.names.path_of(layer) or "", "call", None)
    return Step(function, (inputs,), {}, outputs, origin, torch.is_grad_enabled())


class LayerRecorder:
    """Runs one layer, and keeps its recording if other layers can share that."""

    def __init__(self, tracer: Tracer, layer: torch.nn.Module, context: Hashable, given: Any) -> None:
        self._layer, self._context, self._given = layer, context, given
        # It is set by `run`, if other layers can share it.
        self.recording: Recording | None = None
        self._tracer, self._recorder = tracer, tracer.recorder
        self._own_state, self._other_state = Snapshot(), Snapshot()
        self._updates: list[CacheUpdate] = []
        # The storages of the tensors that come from outside.
        self._foreign: set[int] = set()
        self._is_shareable, self._has_used_index = True, False

    def _refuse(self) -> None:
        self._is_shareable = False

    def _use_index(self) -> None:
        self._has_used_index = True

    def _are_plain(self, fakes: Sequence[FakeTensor]) -> bool:
        tracer = self._tracer
        return tracer.may_share(fakes) and (tracer.autograd.may_skip_layers or not any(x.requires_grad for x in fakes))

    def _note_inputs(self, value: Any) -> None:
        fakes = list(find(value, FakeTensor))
        self._is_shareable &= self._are_plain(fakes)
        self._foreign.update(map(storage_key, fakes))

    def _update(self, cache: Any, key_states: Any, value_states: Any, layer_idx: Any, *rest: Any, **named: Any) -> Any:
        """Takes the place of transformers' `Cache.update`."""
        with unwatched(), no_torch_function():
            owner = owner_of(layer_idx)
            number = layer_idx if owner is None else value_of(layer_idx)
            part = None if owner is None else part_of(cache, number)
            is_known = any(vars(each.owner)[LAYER_INDEX] == number for each in self._updates)
            if owner is None or part is None or is_known or not _is_plain(vars(part)):
                self._refuse()
            else:
                self._note_inputs(vars(part))
                self._other_state.add(type(part))
                self._updates.append(CacheUpdate(cache, owner, type(part), describe(self._recorder, vars(part)), {}))
        return cache.update(key_states, value_states, number, *rest, **named)

    def run(self, arguments: Any, keywords: Any) -> Any:
        layer, recorder, watcher = self._layer, self._recorder, self._tracer.watcher
        own_state, other_state = self._own_state, self._other_state

        def stand_in(x: Any) -> Any:
            if not isinstance(x, cache_class()):
                return x
            is_usual = type(x).update is cache_class().update and "update" not in vars(x)
            return StandIn(x, self._refuse, **{"update": functools.partial(self._update, x)} if is_usual else {})

        with unwatched(), no_torch_function():
            given = [x for x in (*arguments, *keywords.values()) if not isinstance(x, cache_class())]
            own_state.add(layer, *given)
            other_state.add(*(x for x in _leaves_of(given) if not isinstance(x, FakeTensor)))
            self._note_inputs(given)
            arguments, keywords = map(stand_in, arguments), {key: stand_in(x) for key, x in keywords.items()}
            arguments, first, first_call = tuple(arguments), len(recorder.steps), len(self._tracer.path or ())
            reads, watcher.layer_state = recorder.reads, other_state
        try:
            with watching_numbers(self._use_index):
                results = call_module(layer, *arguments, **keywords)
        finally:
            watcher.layer_state = None
        with unwatched(), no_torch_function():
            is_pure = not (watcher.has_effects or own_state.has_iterator or other_state.has_iterator)
            is_pure = is_pure and recorder.reads == reads and own_state.is_unchanged() and other_state.is_unchanged()
            if is_pure and self._is_shareable:
                self.recording = self._finish(given, results, first, (self._tracer.path or [])[first_call:])
            has_stand_ins = any(type(x) is StandIn for x in _leaves_of(results))
            return replace(results, StandIn, value_of) if has_stand_ins else results

    def _finish(self, given: Any, results: Any, first: int, path: Sequence[Any]) -> Recording | None:
        """Replaces the steps from `first` on by a call of a function; or changes nothing and returns None."""
        recorder = self._recorder
        states = [vars(x.cache.layers[vars(x.owner)[LAYER_INDEX]]) for x in self._updates]
        unchanged = {x.slot for update in self._updates for x in find(update.before, TensorFacts)}
        kept = [x for x in find(states, FakeTensor) if recorder.slot_of(x) not in unchanged]
        function = _is_plain([results, states]) and self._make_function([*find(results, FakeTensor), *kept], first)
        if not function:
            return None
        inputs, _, outputs = function.body
        recorder.steps[first:] = [call_of(recorder, function, self._layer, list(inputs), list(outputs))]
        numbered = [x for x in self._layer.modules() if type(vars(x).get(LAYER_INDEX)) is int]
        # A class's own attribute hides the one that watches the number.
        is_watched = not any(hasattr(type(x), LAYER_INDEX) for x in numbered)
        is_unused = is_watched and not self._has_used_index
        return Recording(
            self._layer,
            self._context,
            self._given,
            function,
            path,
            describe(recorder, results),
            [x._replace(after=describe(recorder, state)) for x, state in zip(self._updates, states, strict=True)],
            self._own_state,
            self._other_state,
            frozenset(id(vars(x)) for x in numbered if is_unused),
            frozenset(recorder.slot_of(x) for x in find(given, FakeTensor) if self._other_state.has_reached(x)),
        )

    def _make_function(self, results: Sequence[FakeTensor], first: int) -> Function | None:
        """The results must be new tensors that share no memory, and nothing else of the layer's may outlive it."""
        recorder, steps = self._recorder, self._recorder.steps[first:]
        fakes = list({id(x): x for x in results}.values())
        made = {slot for step in steps for slot in find(step.results, Slot)}
        leaving = set(map(recorder.slot_of, (*fakes, *map(base_of, fakes))))
        if len(set(map(storage_key, fakes)) - self._foreign) < len(fakes) or not fakes or not leaving <= made:
            return None
        if not self._are_plain(fakes) or any(map(recorder.is_setting, fakes)):
            return None
        if recorder.symbols and any(map(recorder.symbols.may_be_view, fakes)):
            return None
        # A library's cache may keep a tensor where no snapshot sees it.
        if self._keeps_any(made - leaving) and (gc.collect(1), self._keeps_any(made - leaving))[1]:
            return None
        if any(is_draw(*step[:3]) for step in steps):
            return None
        outputs = [slot for step in steps for slot in find(step.results, Slot) if slot in leaving]
        body = Branch(inputs_of(steps, ()), steps, outputs)
        functional = without_mutation(body)
        return functional and Function(recorder.names.path_of(self._layer) or "", body, functional)

    def _keeps_any(self, slots: set[Slot]) -> bool:
        return any(self._recorder.slot_of(x) in slots for x in self._recorder.alive())


def _leaves_of(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves_of(each)
    else:
        yield value


def _is_plain(value: Any) -> bool:
    """Whether `describe` says all that there is to say about it."""
    return all(isinstance(x, (FakeTensor, StandIn, *SHAREABLE)) for x in _leaves_of(value))
