"""Runs the steps of `generate` without taking the cache apart and building it again at each token.

For a small model, that would take a third as long as the token's program. Most steps only put new tensors where the
old ones were. Once one such step has run, the next ones read and write just those places.
"""

import contextlib
import dataclasses
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .contents import Contents
from .jit import Jitted
from .models import Call, current_modes, numbers_of
from .range_call import RangeResult
from .ranges import family_key, kind_of
from .sizes import Size
from .snapshot import ATOMS
from .structures import entries_of, table_of
from .undisturbed import is_undisturbed


class _Unrepeatable(Exception):
    """A step does more than replace tensors."""


def _is_same(old: object, new: object) -> bool:
    # Unlike `==`, the text tells 0.0 from -0.0.
    return old is new or (type(old) is type(new) and isinstance(old, ATOMS) and repr(old) == repr(new))


def _replacements(container: Any, new: Any, numbers: Mapping[int, int]) -> Iterator[tuple[Any, Any, int]]:
    """Yields the table, the key and the result's number for each entry that `new` fills with a result."""
    table = table_of(container)
    if [key for key, _ in entries_of(table)] != [key for key, _ in entries_of(new)]:
        raise _Unrepeatable
    for key, value in entries_of(new):
        if id(value) in numbers:
            yield table, key, numbers[id(value)]
        elif not _is_same(table[key], value):
            raise _Unrepeatable


class _NextStep:
    """Repeats the step that has just run. `call` has the same keywords as that step, in their new state."""

    def __init__(self, call: Call, last: RangeResult) -> None:
        self._range, self._modes = last.source, current_modes()
        self._keywords, self._integers = dict(call.keywords), call.given.skeleton.integers
        self._tensors = call.given.tensors
        places = {id(x): place for place, x in enumerate(self._tensors)}
        numbers = {id(x): number for number, x in enumerate(last.tensors)}
        self._given = {name: (places[id(x)], kind_of(x)) for name, x in self._keywords.items() if torch.is_tensor(x)}
        self._carried = [(place, numbers[key]) for key, place in places.items() if key in numbers]

        # The first container is the keywords themselves.
        containers = call.given.containers
        self._result, changed = self._range.skeleton.fill(last.tensors, containers)
        self._writes = [each for i, new in changed.items() for each in _replacements(containers[i], new, numbers)]
        self._tables = list(map(table_of, containers[1:]))
        self._contents = Contents(self._tables)

        given = {id(self._keywords[name]) for name in self._given}
        is_shared = len(given) < len(self._given) or not given.isdisjoint(map(id, self._contents.items))
        if is_shared or 0 in changed or not isinstance(self._result, sys.modules["transformers.utils"].ModelOutput):
            raise _Unrepeatable
        fields, known = vars(self._result), {*numbers, *map(id, containers), id(None)}
        if fields.keys() != {x.name for x in dataclasses.fields(self._result)} or {*map(id, fields.values())} - known:
            raise _Unrepeatable
        self._returned = {name: numbers[id(x)] for name, x in fields.items() if id(x) in numbers}

    def _takes(self, keywords: Mapping[str, Any]) -> bool:
        return (
            list(keywords) == list(self._keywords)
            and all(
                type(x) is torch.Tensor and kind_of(x) == self._given[name][1]
                if name in self._given
                else _is_same(self._keywords[name], x)
                for name, x in keywords.items()
            )
            and self._contents.is_unchanged()
            and (is_undisturbed() or current_modes() == self._modes)
        )

    def run(self, keywords: Mapping[str, Any]) -> Any:
        """Returns None, and changes nothing, unless these keywords differ from the last only in their own tensors."""
        if not self._takes(keywords):
            return None
        tensors = self._tensors
        for name, (place, _) in self._given.items():
            tensors[place] = keywords[name]
        if not (computed := self._range.compute(tensors, numbers_of(tensors, self._integers))):
            return None
        results, _ = computed
        for place, number in self._carried:
            tensors[place] = results[number]
        if any(table[key] is not results[number] for table, key, number in self._writes):
            for table, key, number in self._writes:
                table[key] = results[number]
            self._contents = Contents(self._tables)
        # transformers' own code is done with a step's result before it takes the next step.
        result = self._result if is_undisturbed() else dataclasses.replace(self._result)
        for name, number in self._returned.items():
            result[name] = results[number]
        return result


class Steps:
    """Runs the forward passes of one call of `generate`."""

    def __init__(self, jitted: Jitted) -> None:
        self._jitted = jitted
        self._next: _NextStep | None = None
        # Beam search, for one, changes the cache before every step, and would prepare each in vain.
        self._may_prepare = True

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if self._next and not arguments and (result := self._next.run(keywords)) is not None:
            self._may_prepare = True
            return result
        self._next = None
        return self._jitted(arguments, keywords, self._prepare if self._may_prepare and not arguments else None)

    def _prepare(self, call: Call, family: Hashable, last: RangeResult) -> None:
        # A prompt's cache starts empty, so the steps after it are of another family.
        if len(call.given.tensors) <= sum(map(torch.is_tensor, call.keywords.values())):
            return
        after = Call(call.model, (), call.keywords)
        if family_key(after) != family:
            return
        self._may_prepare = False
        if not any(isinstance(x, Size) for x in last.source.skeleton.integers):
            with contextlib.suppress(_Unrepeatable):
                self._next = _NextStep(after, last)
