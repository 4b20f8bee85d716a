"""One forward or backward graph as a program, for inputs of some shapes."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense

from .._native import Error
from .._options import Options
from .._programs import Executable, Residents
from .lowering import Feed, Lowering, memory_order, storage_key
from .moves import transpose
from .program import Forward, Input, Program, current


class Pass(NamedTuple):
    """It gives the outputs in `visible`, and saves the later ones. `marks` are its module's."""

    graph_module: Any
    inputs: Sequence[Input]
    names: Sequence[str]
    visible: slice
    marks: tuple[str, ...]
    # Whether the program is for others to read: its tensors are then row-major, and it gives nothing but `visible`.
    is_whole: bool = False
    # The numbers of the outputs that are part of a cache.
    cached: Collection[int] = ()


class View(NamedTuple):
    """`base` counts a pass's inputs, and then its outputs."""

    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


def _span(tensor: torch.Tensor, name: str) -> tuple[int, int]:
    if not tensor.is_cpu or (tensor.numel() and not tensor.data_ptr()):
        raise Error(f"{name} must be a plain tensor on the CPU, but is a {type(tensor).__name__} on {tensor.device}")
    return tensor.data_ptr(), tensor.nbytes


class Lowered:
    def __init__(self, graph: Pass, values: Sequence[Any], forward: Forward | None = None) -> None:
        """A backward pass is told of its forward pass."""
        self._graph = graph
        self._lowering = lowering = Lowering(Program(forward), keeps_layouts=not graph.is_whole)
        self.classes = lowering.program.classes
        token = current.set(lowering.program)
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                stand_ins = [
                    lowering.argument(value, number, input) if isinstance(value, torch.Tensor) else value
                    for number, (value, input) in enumerate(zip(values, graph.inputs, strict=True))
                ]
                outputs = lowering.run(graph.graph_module, stand_ins)
                self._plan(stand_ins, outputs, range(len(outputs))[graph.visible])
        finally:
            current.reset(token)

    def _plan(self, inputs: Sequence[Any], outputs: Sequence[Any], visible: range) -> None:
        graph = self._graph
        # Outputs that are not tensors are known now.
        self.outputs = [None if isinstance(output, torch.Tensor) else output for output in outputs]
        # A view, such as a transposed weight that is saved, is not copied.
        self.views: dict[int, View] = {}
        self.results: dict[int, Any] = {}
        self.allocators: dict[int, Callable[..., torch.Tensor]] = {}
        self.fixed_outputs: list[int] = []
        wanted = list(enumerate(outputs))[visible.start : visible.stop if graph.is_whole else None]
        tensors = {number: x for number, x in wanted if isinstance(x, torch.Tensor)}
        bases = {storage_key(x): (i, x) for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.numel()}
        # The model's code may yet change a forward pass's results in place, so they share memory as in eager mode.
        shares = "forward" in graph.marks and not graph.is_whole
        for number, x in tensors.items() if shares else ():
            if number in visible and is_dense(x) and 0 < x.nbytes == x.untyped_storage().nbytes():
                bases.setdefault(storage_key(x), (len(inputs) + number, x))
        shown = []
        for number, output in tensors.items():
            value = self._lowering.value_of(output)
            self.fixed_outputs += [number] * value.result.op.is_fixed
            shown += [value.result] * bool(number in visible and graph.names[number])
            place, base = bases.get(storage_key(output), (len(inputs) + number, output))
            may_share = shares if number in visible else place < len(inputs)
            if may_share and place != len(inputs) + number and base.dtype == output.dtype:
                offset = output.storage_offset() - base.storage_offset()
                self.views[number] = View(place, output.shape, output.stride(), offset)
                continue
            self.results[number] = transpose(value, (not graph.is_whole and memory_order(output)) or ()).result
            strides = output.stride() if is_dense(output) else torch.empty(output.shape, device="meta").stride()
            self.allocators[number] = functools.partial(
                torch.empty_strided, output.shape, strides, dtype=output.dtype, device="cpu"
            )
        shown += (x for number, x in self.results.items() if number in visible and graph.names[number])
        self._lowering.program.find_sites(shown)
        # With nothing to compute, there is no site for a selection to match.
        self._is_empty = any(isinstance(x, torch.Tensor) and not x.numel() for x in inputs) and not any(
            isinstance(x, torch.Tensor) and x.numel() for x in outputs[: visible.stop]
        )

    def program(
        self, with_results: bool, with_status: bool = False, with_checks: bool = False, feeds: Sequence[Feed] = ()
    ) -> tuple[str, list[Feed]]:
        """A last result tells a failure `with_status`, or else the program's checks do. It takes `feeds` at least."""
        graph, lowering = self._graph, self._lowering
        named = [(x, graph.names[number], number in graph.cached) for number, x in self.results.items()] * with_results
        named += [(lowering.status.result, "", False)] if with_status and lowering.status else []
        wanted = {feed.name for feed in feeds}
        taken = [number for number, feed in enumerate(lowering.feeds) if feed.name in wanted]
        marks = ("pytorch", *graph.marks, *["piece"] * (self._is_empty and "piece" not in graph.marks))
        text, numbers = lowering.program.text(named, marks, lowering.checks * with_checks, taken)
        return text, [lowering.feeds[number] for number in numbers]

    @property
    def failures(self) -> list[Exception]:
        return self._lowering.failures


def arguments_of(feeds: Sequence[Feed], values: Sequence[Any]) -> list[torch.Tensor]:
    """Each as the program reads it, which takes a copy only of one that is not dense."""
    tensors = (feed.get(values).resolve_conj().resolve_neg() for feed in feeds)
    return [(x.permute(feed.order) if feed.order else x).contiguous() for feed, x in zip(feeds, tensors, strict=True)]


class Compiled:
    def __init__(
        self,
        lowered: Lowered,
        name: str,
        options: Options,
        residents: Residents | None = None,
        with_results: bool = True,
    ) -> None:
        text, self.feeds = lowered.program(with_results, with_status=True)
        self.executable = Executable(text, name, options, residents)
        self.outputs, self.views, self.failures = lowered.outputs, lowered.views, lowered.failures
        self.allocators = lowered.allocators if with_results else {}

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        arguments = arguments_of(self.feeds, values)
        results = {number: allocate() for number, allocate in self.allocators.items()}
        status = [torch.zeros((), dtype=torch.int32, device="cpu")] if self.failures else []
        self.executable._run_at(
            [_span(tensor, feed.name) for feed, tensor in zip(self.feeds, arguments, strict=True)],
            [(tensor.data_ptr(), tensor.nbytes) for tensor in (*results.values(), *status)],
        )
        if status and (failed := int(status[0])):
            failure = self.failures[failed - 1]
            raise type(failure)(*failure.args)
        for number, (place, shape, strides, offset) in self.views.items():
            base = values[place] if place < len(values) else results[place - len(values)]
            results[number] = base.as_strided(shape, strides, base.storage_offset() + offset)
        return [results.get(number, known) for number, known in enumerate(self.outputs)]
