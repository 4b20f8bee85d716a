"""Finds the ops that a model keeps in f32 on purpose: those that would stay in f32 after `model.half()`.

In an f32 model, `x.to(torch.float32)` and `x.to(y.dtype)` look the same. To tell them apart, a probe traces the model
once more. In that trace, each tensor's `dtype` reads as f16, unless the tensor comes from an explicit cast to f32.
"""

import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from . import eager_parity
from .origins import Origin, calling_frames, moved
from .private import op_name
from .recorder import Recorder
from .snapshot import Snapshot
from .steps import Step, find, replace
from .tracer import Tracer

_CASTS = {"float", "to", "type", "type_as"}
_NORMS = {"native_group_norm", "native_layer_norm"}


class Upcasts(NamedTuple):
    """The calls whose results stay in f32, and the casts into and out of f32. Each is a `_place_of`."""

    kept: frozenset[Hashable] = frozenset()
    casts: frozenset[Hashable] = frozenset()
    # For the path of each layer that was not run, the path of the equal layer under which its calls are listed.
    equals: Mapping[str, str] = types.MappingProxyType({})


def _place_of(tracer: Tracer, name: str, equals: Mapping[str, str]) -> Hashable:
    """Identifies the current call of the function `name`, in a way that is equal in two traces of a model."""
    path, names = tracer.recorder.names.of_modules(tracer.modules), tracer.recorder.names
    if layer := next((own for own in map(names.path_of, tracer.modules) if own in equals), None):
        path = moved(path, layer, equals[layer])
    return path, name, *calling_frames()


class UpcastMarker(Tracer):
    """Marks the ops that a `UpcastProbe` has found."""

    def __init__(self, recorder: Recorder, snapshot: Snapshot, has_values: bool, upcasts: Upcasts) -> None:
        super().__init__(recorder, snapshot, has_values)
        self._upcasts = upcasts

    def share(self, path: str, recorded: str) -> bool:
        kept, casts, equals = self._upcasts
        return not (kept or casts) or equals.get(path, path) == equals.get(recorded, recorded)

    def describe(self, name: str, origin: Origin) -> Origin:
        place = _place_of(self, name, self._upcasts.equals) if self._upcasts.kept else None
        marks = ("upcast",) * (place in self._upcasts.kept)
        return origin._replace(marks=origin.marks + marks, is_cast=place in self._upcasts.casts)

    def finish(self, name: str, arguments: Any, keywords: Any, result: Any, steps: Sequence[Step]) -> Any:
        # A cast that changes nothing in f32 needs an op, because a narrower model would round there.
        if (
            self._upcasts.casts
            and name in _CASTS
            and not steps
            and _place_of(self, name, self._upcasts.equals) in self._upcasts.casts
        ):
            return result.view_as(result)
        return result


class UpcastProbe(Tracer):
    """Finds the `Upcasts`. With `pretends`, which is for a model without narrow tensors, f32 reads as f16."""

    def __init__(self, recorder: Recorder, snapshot: Snapshot, pretends: bool) -> None:
        super().__init__(recorder, snapshot, has_values=False)
        self._pretends, self._asks_narrow, self._names_f32 = pretends, False, False
        # For each tensor that stays in f32, and for each call, the explicit casts to f32 that it comes from.
        self._tensors = WeakIdKeyDictionary()
        self._calls: dict[Hashable, list[frozenset[Hashable]]] = {}
        self._exits: dict[Hashable, frozenset[Hashable]] = {}
        # These casts lead to an op that would refuse to mix f32 and f16, so they cannot be meant as upcasts.
        self._not_upcasts: set[Hashable] = set()
        self._equals: dict[str, str] = {}

    def may_share(self, tensors: Sequence[torch.Tensor]) -> bool:
        return not any(x in self._tensors for x in tensors)

    def share(self, path: str, recorded: str) -> bool:
        return self._equals.setdefault(path, recorded) == recorded

    def upcasts(self) -> Upcasts:
        kept = {place for place, sources in self._calls.items() if all(each - self._not_upcasts for each in sources)}
        entries = {place for place in kept if place in self._calls[place][0] and place[1] in _CASTS}  # type: ignore[index]
        exits = {place for place, sources in self._exits.items() if sources - self._not_upcasts}
        return Upcasts(frozenset(kept), frozenset(entries | exits), self._equals)

    def _call(self, function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = set(find((args, kwargs), torch.dtype))
        self._names_f32 = name == "float" or torch.float32 in named
        self._asks_narrow = bool(named) and not self._names_f32
        if self._pretends:
            wide = {torch.float16: torch.float32}
            args, kwargs = replace((tuple(args), kwargs), torch.dtype, lambda dtype: wide.get(dtype, dtype))
        return super()._call(function, name, args, kwargs)

    def finish(self, name: str, arguments: Any, keywords: Any, result: Any, steps: Sequence[Step]) -> Any:
        floats = [x for x in find((arguments, keywords), torch.Tensor) if x.is_floating_point()]
        if name == "dtype":
            is_narrow = self._pretends and result == torch.float32 and floats[0] not in self._tensors
            return torch.float16 if is_narrow else result
        if not any(x.is_floating_point() for x in find(result, torch.Tensor)):
            return result
        place = _place_of(self, name, self._equals)
        sources = self._sources_of(place, name, floats, steps)
        if name in _CASTS and floats:
            taken = self._tensors.get(floats[0], frozenset())
            if taken and not sources:
                self._exits[place] = self._exits.get(place, frozenset()) | taken
            if result is floats[0] and bool(sources) != bool(taken):
                result = result.view_as(result)
        made = [x for x in find(result, torch.Tensor) if x.dtype == torch.float32]
        # A tensor that is changed in place keeps its dtype.
        if any(x is each for x in made for each in floats):
            sources = self._tensors.get(made[0], frozenset())
        self._calls.setdefault(place, []).append(sources if made else frozenset())
        for x in made if sources else ():
            self._tensors[x] = sources
        return result

    def _sources_of(self, place: Hashable, name: str, floats: list[Any], steps: Sequence[Step]) -> frozenset[Hashable]:
        if name in _CASTS and len(floats) > 1:
            floats = floats[1:]
        narrow = [x for x in floats if x not in self._tensors]
        # A tensor of rank 0 does not widen one that has dimensions.
        has_dims = any(x.ndim for x in narrow)
        sources = frozenset().union(*(self._tensors.get(x, ()) for x in floats if x.ndim or not has_dims))
        if self._names_f32:
            widens = all(x.itemsize < 4 or (self._pretends and x.itemsize == 4) for x in narrow)
            return sources or frozenset([place] if widens else [])
        if narrow and any(op_name(step.op) in eager_parity.PRODUCTS | _NORMS for step in steps):
            self._not_upcasts |= sources
            return frozenset()
        return frozenset() if self._asks_narrow else sources
