"""Turns one forward or backward graph into a program, for inputs of given shapes."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._native import TracedProgram, prefer_huge_pages
from .builder import Builder, ForwardFacts, Input, Output, current
from .lowering import Lowering, ProgramArgument, memory_order
from .private import enable_python_dispatcher, is_dense, storage_key
from .shape_ops import transpose
from .sizes import Size, as_sizes, with_stand_ins
from .steps import Branch
from .symbols import Symbols


class Graph(NamedTuple):
    """A forward or backward graph, and what its program should say about it."""

    # An FX graph from AOTAutograd, or a `Branch` whose outputs each have memory of their own.
    graph_module: Any
    inputs: Sequence[Input]
    output_names: Sequence[str]
    # The outputs that the user sees. Any later ones are saved for the backward pass.
    visible: slice
    module_marks: tuple[str, ...]
    # Whether the program is for a study or an export. Its tensors are then row-major, and it returns only `visible`.
    is_standalone: bool = False
    # The numbers of the outputs that are part of a language model's cache.
    cached: Collection[int] = ()
    # The symbols in the shapes of its inputs, if there are any.
    symbols: Symbols | None = None


class View(NamedTuple):
    """An output that is a view of another tensor. `base` indexes the graph's inputs followed by its outputs."""

    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


def _find_views(
    inputs: Sequence[Any], outputs: dict[int, torch.Tensor], visible: range, shares_results: bool
) -> dict[int, View]:
    """Returns the outputs that the program need not compute, such as a saved transpose of a weight.

    A visible output may be a view only with `shares_results`. Any other output may be a view of an input.
    """
    bases = {storage_key(x): (i, x) for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.numel()}
    for number, x in outputs.items() if shares_results else ():
        if number in visible and is_dense(x) and 0 < x.nbytes == x.untyped_storage().nbytes():
            bases.setdefault(storage_key(x), (len(inputs) + number, x))
    views = {}
    for number, x in outputs.items():
        place, base = bases.get(storage_key(x), (len(inputs) + number, x))
        may_share = shares_results if number in visible else place < len(inputs)
        if may_share and place != len(inputs) + number and base.dtype == x.dtype:
            views[number] = View(place, x.shape, x.stride(), x.storage_offset() - base.storage_offset())
    return views


class Layout(NamedTuple):
    """How to allocate an output."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def like(x: torch.Tensor) -> "Layout":
        strides = x.stride() if is_dense(x) else torch.empty(x.shape, device="meta").stride()
        return Layout(as_sizes(x.shape), as_sizes(strides), x.dtype)

    def allocate(self, sizes: Mapping[Any, int]) -> torch.Tensor:
        shape, strides = (values_at(sizes, self.shape), values_at(sizes, self.strides)) if sizes else self[:2]
        x = torch.empty_strided(shape, strides, dtype=self.dtype, device="cpu")
        prefer_huge_pages(x.data_ptr(), x.nbytes)
        return x


def values_at(sizes: Mapping[Any, int], numbers: Sequence[Any]) -> list[int]:
    return [sizes[number.expression] if isinstance(number, Size) else number for number in numbers]


class LoweredGraph:
    """A graph's ops for inputs like `values`. A backward graph needs the facts of its `forward` graph."""

    def __init__(self, graph: Graph, values: Sequence[Any], forward: ForwardFacts | None = None) -> None:
        symbols, is_recorded = graph.symbols, isinstance(graph.graph_module, Branch)
        lowering = Lowering(Builder(forward), not graph.is_standalone, symbols and symbols.environment)
        token = current.set(lowering.builder)
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                symbols.within("") if symbols else contextlib.nullcontext(),
                enable_python_dispatcher() if symbols else contextlib.nullcontext(),
            ):
                inputs = [
                    lowering.argument(x, number, input, not is_recorded) if isinstance(x, torch.Tensor) else x
                    for number, (x, input) in enumerate(zip(values, graph.inputs, strict=True))
                ]
                outputs = lowering.run(graph.graph_module, inputs)
                returned = self._plan_outputs(graph, lowering, inputs, outputs)
                checks, self.failures, status = lowering.finish_checks()
        finally:
            current.reset(token)
        self._arguments = lowering.arguments
        self._status = [len(returned)] if status else []
        returned += [Output(status.ssa)] if status else []
        # An empty input may leave nothing to compute. Like a piece, such a program need not match any selection.
        is_empty = any(isinstance(x, torch.Tensor) and not x.numel() for x in inputs) and not any(
            isinstance(x, torch.Tensor) and x.numel() for x in outputs[: graph.visible.stop]
        )
        text = lowering.builder.text(returned, checks, ("pytorch", *graph.module_marks, *["piece"] * is_empty))
        # The expressions of the sizes that the program takes.
        self.sizes: list[Any] = []
        if symbols:
            text, self.sizes = with_stand_ins(text, symbols.simplify, symbols.value_of)
        self._traced = TracedProgram(text, forward.weighted_ops if forward else None)
        self._extract = functools.cache(functools.partial(self._traced.extract, is_flat=graph.is_standalone))

    def _plan_outputs(
        self, graph: Graph, lowering: Lowering, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> list[Output]:
        """Decides how each output is produced, and returns the results that the traced program must have."""
        visible = range(len(outputs))[graph.visible]
        wanted = list(enumerate(outputs))[visible.start : visible.stop if graph.is_standalone else None]
        tensors = {number: x for number, x in wanted if isinstance(x, torch.Tensor)}
        # The outputs that are not tensors, and so are known already.
        self.constants = [None if isinstance(output, torch.Tensor) else output for output in outputs]
        # The model's code may still change a forward graph's results in place, so they must alias as in eager mode.
        shares_results = "forward" in graph.module_marks and not graph.is_standalone
        self.views = (
            {} if isinstance(graph.graph_module, Branch) else _find_views(inputs, tensors, visible, shares_results)
        )
        self.layouts = {number: Layout.like(x) for number, x in tensors.items() if number not in self.views}

        # Each tensor is returned as the model sees it, which makes it a site. Unless it is a view, it is also returned
        # as the program stores it. `text` keeps only the latter.
        returned: list[Output] = []
        self._as_seen: dict[int, int] = {}
        self._as_stored: list[int] = []
        for number, x in tensors.items():
            value, name = lowering.value_of(x), graph.output_names[number]
            self._as_seen[number] = len(returned)
            returned.append(Output(value.ssa, name))
            if number not in self.views:
                self._as_stored.append(len(returned))
                stored = transpose(value, (not graph.is_standalone and memory_order(x)) or ())
                returned.append(Output(stored.ssa, name, number in graph.cached))
        return returned

    def weighted_ops(self) -> dict[int, bool]:
        return self._traced.weighted_ops

    def fixed_outputs(self) -> list[int]:
        """Returns the numbers of the outputs that depend on weights and constants alone."""
        are_fixed = self._traced.fixed_results
        return [number for number, result in self._as_seen.items() if are_fixed[result]]

    def text(
        self,
        with_results: bool,
        with_status: bool = False,
        with_checks: bool = False,
        kept: Sequence[ProgramArgument] = (),
    ) -> tuple[str, list[ProgramArgument]]:
        """Returns a program and its arguments, which include `kept` even if it does not use them.

        `with_status` adds a last result that says which check failed. `with_checks` makes the program itself fail.
        """
        results = (*self._as_stored * with_results, *self._status * with_status)
        names = {argument.name for argument in kept}
        kept_numbers = tuple(number for number, argument in enumerate(self._arguments) if argument.name in names)
        text, numbers = self._extract(results, with_checks, kept_numbers)
        return text, [self._arguments[number] for number in numbers]
