"""Compiles a lowered graph, and runs it on PyTorch's tensors."""

import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from .._core.compiled import CompiledProgram, ResidentPrograms
from .._core.options import Options
from .._native import Error
from .cache_codes import revealed
from .caches import GrowingCaches
from .graph_program import Layout, LoweredGraph, values_at
from .lowering import ProgramArgument
from .sizes import Size
from .undisturbed import Span

_NONE: Mapping[Any, Any] = types.MappingProxyType({})


def _span(tensor: torch.Tensor, name: str) -> Span:
    if not tensor.is_cpu or not ((address := tensor.data_ptr()) or tensor.numel() == 0):
        raise Error(f"{name} must be a plain tensor on the CPU, but is a {type(tensor).__name__} on {tensor.device}")
    return address, tensor.nbytes


def _in_layout(argument: ProgramArgument, x: torch.Tensor) -> torch.Tensor:
    if argument.order is None and x.is_contiguous() and not (x.is_conj() or x.is_neg()):
        return x
    x = revealed(x).resolve_conj().resolve_neg()
    return (x.permute(argument.order) if argument.order else x).contiguous()


def tensors_for(arguments: Sequence[ProgramArgument], values: Sequence[Any]) -> list[torch.Tensor]:
    """Returns each argument's tensor in the layout that the program reads. Only one that is not dense is copied."""
    return [_in_layout(x, x.get(values)) for x in arguments]


def _expressions_in(layouts: Iterable[Layout]) -> list[Any]:
    return [x.expression for layout in layouts for x in (*layout.shape, *layout.strides) if isinstance(x, Size)]


class CompiledGraph:
    """Takes a graph's inputs and returns its outputs. Without `with_results`, it only runs the checks.

    With `grows_caches`, an output that is a cache with more tokens may share the memory of the old one.
    """

    def __init__(
        self,
        lowered: LoweredGraph,
        name: str,
        options: Options,
        residents: ResidentPrograms | None = None,
        with_results: bool = True,
        grows_caches: bool = False,
    ) -> None:
        text, self.arguments = lowered.text(with_results, with_status=True)
        self.program = CompiledProgram(text, name, options, residents, grows_caches=grows_caches)
        self.constants, self.views, self.failures = lowered.constants, lowered.views, lowered.failures
        self.layouts, self.sizes = lowered.layouts if with_results else {}, lowered.sizes
        self.caches = GrowingCaches(self.program)
        # The program's results are the outputs that have layouts, and then its status if it has checks.
        self.results = [*self.layouts.values(), *[Layout((), (), torch.int32)] * bool(self.failures)]
        self.allocated = [(i, x) for i, x in enumerate(self.results) if i not in self.caches.sources]
        self.allocated_sizes = set(_expressions_in(x for _, x in self.allocated))

    def expressions(self) -> list[Any]:
        """Returns the expressions whose values a call needs."""
        return [*self.sizes, *_expressions_in(self.layouts.values())]

    def spans_among(self, values: Sequence[Any], held: Sequence[torch.Tensor]) -> list[Span | None]:
        """Returns the span of each argument that is one of the `held` tensors and is read where it lies, or None."""
        ids, found = set(map(id, held)), ((argument, argument.get(values)) for argument in self.arguments)
        return [
            _span(x, argument.name) if id(x) in ids and _in_layout(argument, x).data_ptr() == x.data_ptr() else None
            for argument, x in found
        ]

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        return GraphRun(self, values).outputs()


class GraphRun:
    """Runs a graph. Raises `OutOfRange`, and changes nothing, if its program cannot run at these sizes.

    `held` is what `spans_among` gave. It promises that no weight has changed since the last run.
    """

    def __init__(
        self,
        graph: CompiledGraph,
        values: Sequence[Any],
        sizes: Mapping[Any, int] = _NONE,
        held: Sequence[Span | None] | None = None,
    ) -> None:
        self.graph, self._values, self.sizes, self.trusts_weights = graph, values, sizes, held is not None
        parts: list[Any] = [None] * graph.caches.further_parts
        self._spans: list[Any] = [*(held or [None] * len(graph.arguments)), *parts]
        self._result_spans: list[Any] = [None] * len(graph.results) + parts
        self._growths = graph.caches.reserve(self._argument_at, self._size_of, self._spans, self._result_spans)
        self._others = [i for i, span in enumerate(self._spans) if span is None]
        # The results other than caches, by their numbers in the program.
        self.allocated = {i: layout.allocate(sizes) for i, layout in graph.allocated}
        for i, x in self.allocated.items():
            self._result_spans[i] = x.data_ptr(), x.nbytes
        self._run(values, sizes)

    def _argument_at(self, number: int) -> torch.Tensor:
        return self.graph.arguments[number].get(self._values)

    def _size_of(self, result: int, dim: int, sizes: Mapping[Any, int] | None = None) -> int:
        return values_at(sizes or self.sizes, [self.graph.results[result].shape[dim]])[0]

    def _run(self, values: Sequence[Any], sizes: Mapping[Any, int]) -> None:
        graph = self.graph
        # A copy must outlive the run.
        tensors = tensors_for([graph.arguments[i] for i in self._others], values)
        for i, x in zip(self._others, tensors, strict=True):
            self._spans[i] = _span(x, graph.arguments[i].name)
        numbers = [*(sizes[expression] for expression in graph.sizes), *(x.room.capacity for x in self._growths)]
        graph.program.run_at(self._spans, self._result_spans, numbers, self.trusts_weights)
        if graph.failures and (failed := int(self.allocated[len(graph.layouts)])):
            failure = graph.failures[failed - 1]
            raise type(failure)(*failure.args)
        self._values, self.sizes = values, sizes

    def go_on(self, values: Sequence[Any], sizes: Mapping[Any, int]) -> bool:
        """Runs again, on the caches as the last run left them, and overwrites the other results.

        The caches among `values` are not read. Returns False, and does nothing, if a result would not fit its memory.
        """
        fits = all(self._size_of(*x.measure, sizes) <= x.room.capacity for x in self._growths) and all(
            sizes[expression] == self.sizes[expression] for expression in self.graph.allocated_sizes
        )
        if fits:
            self._run(values, sizes)
        return fits

    def grown(self) -> dict[int, torch.Tensor]:
        """For each output that is a cache, returns the input that it lengthens."""
        numbers, sources = list(self.graph.layouts), self.graph.caches.sources
        return {numbers[result]: self._argument_at(argument) for result, argument in sources.items()}

    def outputs(self) -> list[Any]:
        graph, values = self.graph, self._values
        found = self.allocated | graph.caches.finish(self._argument_at, self._size_of, self._growths)
        results = {number: found[i] for i, number in enumerate(graph.layouts)}
        for number, (place, shape, strides, offset) in graph.views.items():
            base = values[place] if place < len(values) else results[place - len(values)]
            results[number] = base.as_strided(shape, strides, base.storage_offset() + offset)
        return [results.get(number, known) for number, known in enumerate(graph.constants)]
