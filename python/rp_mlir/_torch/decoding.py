"""Runs the steps of `generate` without taking the cache apart and building it again at each token.

For a small model, that would take a third as long as the token's program. Most steps only put new tensors where the
old ones were. Once one such step has run, the next ones read and write just those places.
"""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .compiled_graph import GraphRun
from .contents import Contents
from .jit import Jitted
from .models import Call, current_modes, numbers_of
from .range_call import RangeResult
from .ranges import family_key, kind_of
from .sizes import Size
from .snapshot import ATOMS
from .structures import entries_of, table_of
from .undisturbed import is_undisturbed

# How many steps in a row are prepared for repeating in vain. A prompt that goes on from a cache is such a step, and so
# is each step of beam search, which changes the cache.
_TRIES = 3


class _Unrepeatable(Exception):
    """A step does more than replace tensors."""


def _is_same(old: object, new: object) -> bool:
    # Unlike `==`, the text tells 0.0 from -0.0.
    return old is new or (type(old) is type(new) and isinstance(old, ATOMS) and repr(old) == repr(new))


def _ids(tensors: Mapping[int, torch.Tensor]) -> dict[int, int]:
    return {number: id(x) for number, x in tensors.items()}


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


class _Streak:
    """Steps that follow `run` and only lengthen the cache, whose tensors they leave at their old length.

    `tensors` are those of the next call, and `carried` gives the place there of each output that is a cache.
    """

    def __init__(
        self, run: GraphRun, tensors: Sequence[torch.Tensor], integers: Sequence[int], carried: Mapping[int, int]
    ) -> None:
        self.run, self._numbers = run, list(numbers_of(tensors, integers))
        self._starts = [0, *itertools.accumulate(x.ndim for x in tensors)]
        # The positions among the numbers at which the caches have each of the run's sizes.
        self._positions: dict[Any, list[int]] = {}
        for place, number in carried.items():
            for position, size in enumerate(run.graph.layouts[number].shape, self._starts[place]):
                if isinstance(size, Size):
                    self._positions.setdefault(size.expression, []).append(position)

    def numbers(self, new: Mapping[int, torch.Tensor]) -> tuple[int, ...]:
        """Returns the numbers of the next call, which has these tensors in place of the old ones."""
        for expression, positions in self._positions.items():
            size = self.run.sizes[expression]
            for position in positions:
                self._numbers[position] = size
        for place, x in new.items():
            self._numbers[self._starts[place] : self._starts[place + 1]] = x.shape
        return tuple(self._numbers)


class _NextStep:
    """Repeats the step that has just run. `call` has the same keywords as that step, in their new state."""

    def __init__(self, call: Call, last: RangeResult) -> None:
        self._range, self._modes = last.source, current_modes()
        self._keywords, self._integers = dict(call.keywords), call.given.skeleton.integers
        self._tensors = call.given.tensors
        places = {id(x): place for place, x in enumerate(self._tensors)}
        numbers = {id(x): number for number, x in enumerate(last.tensors)}
        self._given = {name: (places[id(x)], kind_of(x)) for name, x in self._keywords.items() if torch.is_tensor(x)}
        self._carried = {place: numbers[key] for key, place in places.items() if key in numbers}
        self._streak: _Streak | None = None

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

    def _place(self, keywords: Mapping[str, Any]) -> dict[int, torch.Tensor]:
        new = {place: keywords[name] for name, (place, _) in self._given.items()}
        for place, x in new.items():
            self._tensors[place] = x
        return new

    def _carry(self, results: Sequence[torch.Tensor]) -> None:
        for place, number in self._carried.items():
            self._tensors[place] = results[number]
        if any(table[key] is not results[number] for table, key, number in self._writes):
            for table, key, number in self._writes:
                table[key] = results[number]
            self._contents = Contents(self._tables)

    def run(self, keywords: Mapping[str, Any], starts_streak: bool) -> Any:
        """Returns None, and changes nothing, unless these keywords differ from the last only in their own tensors."""
        if not self._takes(keywords):
            return None
        self._place(keywords)
        tensors = self._tensors
        if not (computed := self._range.compute(tensors, numbers_of(tensors, self._integers))):
            return None
        results, run = computed
        only_grows = starts_streak and _ids(run.grown()) == _ids({n: tensors[at] for at, n in self._carried.items()})
        self._carry(results)
        if only_grows:
            self._streak = _Streak(run, tensors, self._integers, self._carried)
        # transformers' own code is done with a step's result before it takes the next step.
        result = self._result if is_undisturbed() else dataclasses.replace(self._result)
        for name, number in self._returned.items():
            result[name] = results[number]
        return result

    def go_on(self, keywords: Mapping[str, Any]) -> Any:
        """Adds a step to the streak, and overwrites the last one's result. Returns None if it cannot."""
        if not self._streak:
            return None
        numbers = self._streak.numbers(self._place(keywords))
        return self._result if self._range.go_on(self._streak.run, self._tensors, numbers) else None

    def end_streak(self) -> None:
        if self._streak:
            self._carry(self._streak.run.outputs())
        self._streak = None


class Steps:
    """Runs the forward passes of one call of `generate`."""

    def __init__(self, jitted: Jitted) -> None:
        self._jitted = jitted
        self._next: _NextStep | None = None
        self._keywords: Mapping[str, Any] = {}
        self._tries = _TRIES

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any], starts_streak: bool = False) -> Any:
        self._keywords = keywords
        if self._next and not arguments and (result := self._next.run(keywords, starts_streak)) is not None:
            self._tries = _TRIES
            return result
        self._next = None
        return self._jitted(arguments, keywords, self._prepare if self._tries and not arguments else None)

    def repeatable(self) -> Mapping[str, Any] | None:
        """Returns the keywords of the last step, if the next one can repeat it."""
        return self._keywords if self._next else None

    @contextlib.contextmanager
    def streak(self) -> Iterator[Callable[[Mapping[str, Any]], Any]]:
        """Gives a quicker way to take steps, for a caller that reads the cache only after the block.

        Their keywords may differ only in the values and sizes of their own tensors. A step may overwrite the result of
        the one before it.
        """

        def end() -> None:
            if self._next:
                self._next.end_streak()

        def step(keywords: Mapping[str, Any]) -> Any:
            if self._next and (result := self._next.go_on(keywords)) is not None:
                return result
            end()
            return self((), keywords, starts_streak=True)

        try:
            yield step
        finally:
            end()

    def _prepare(self, call: Call, family: Hashable, last: RangeResult) -> None:
        # A prompt's cache starts empty, so the steps after it are of another family.
        if len(call.given.tensors) <= sum(map(torch.is_tensor, call.keywords.values())):
            return
        after = Call(call.model, (), call.keywords)
        if family_key(after) != family:
            return
        self._tries -= 1
        if not any(isinstance(x, Size) for x in last.source.skeleton.integers):
            with contextlib.suppress(_Unrepeatable):
                self._next = _NextStep(after, last)
