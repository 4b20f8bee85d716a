"""Runs the forward and backward graphs that AOTAutograd makes of a captured graph."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import default_partition
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense

from .._native import Error
from .._options import Options
from .._programs import Executable
from .lowering import Feed, Lowering, memory_order, storage_key
from .moves import transpose
from .program import current


class Input(NamedTuple):
    """`is_site` is false for a value that the forward pass saved, which was rounded there if at all."""

    name: str
    is_site: bool = True


def _span(tensor: torch.Tensor, name: str) -> tuple[int, int]:
    if not tensor.is_cpu or (tensor.numel() and not tensor.data_ptr()):
        raise Error(f"{name} must be a plain tensor on the CPU, but is a {type(tensor).__name__} on {tensor.device}")
    return tensor.data_ptr(), tensor.nbytes


class Lowered:
    """A graph as a program, for inputs of these shapes. It gives the outputs in `visible`, and saves the later ones."""

    def __init__(self, graph_module: Any, values: Sequence[Any], inputs: Sequence[Input], visible: slice) -> None:
        self._lowering = lowering = Lowering()
        token = current.set(lowering.program)
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                stand_ins = [
                    lowering.argument(value, number, *input) if isinstance(value, torch.Tensor) else value
                    for number, (value, input) in enumerate(zip(values, inputs, strict=True))
                ]
                outputs = lowering.run(graph_module, stand_ins)
                self._plan(stand_ins, outputs, range(len(outputs))[visible])
        finally:
            current.reset(token)

    def _plan(self, inputs: Sequence[Any], outputs: Sequence[Any], visible: range) -> None:
        bases = {storage_key(x): number for number, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.numel()}
        # Outputs that are not tensors are known now.
        self.outputs = [None if isinstance(output, torch.Tensor) else output for output in outputs]
        # A saved view of an input, such as a transposed weight, is not copied: its input, shape, strides and offset.
        self.views: dict[int, tuple[int, Any, Any, int]] = {}
        self.results: dict[int, Any] = {}
        self.allocators: dict[int, Callable[[], torch.Tensor]] = {}
        for number, output in list(enumerate(outputs))[visible.start :]:
            if not isinstance(output, torch.Tensor):
                continue
            base = bases.get(storage_key(output))
            if number not in visible and base is not None and inputs[base].dtype == output.dtype:
                offset = output.storage_offset() - inputs[base].storage_offset()
                self.views[number] = base, output.shape, output.stride(), offset
                continue
            self.results[number] = transpose(self._lowering.value_of(output), memory_order(output) or ()).result
            strides = output.stride() if is_dense(output) else torch.empty(output.shape, device="meta").stride()
            self.allocators[number] = functools.partial(
                torch.empty_strided, output.shape, strides, dtype=output.dtype, device="cpu"
            )
        self._lowering.program.find_sites(result for number, result in self.results.items() if number in visible)

    def program(self, with_results: bool, with_status: bool, is_piece: bool = False) -> tuple[str, list[Feed]]:
        status = self._lowering.status
        results = [*self.results.values()] * with_results + ([status.result] if with_status and status else [])
        text, numbers = self._lowering.program.text(results, is_piece)
        return text, [self._lowering.feeds[number] for number in numbers]

    @property
    def failures(self) -> list[Exception]:
        return self._lowering.failures


def arguments_of(feeds: Sequence[Feed], values: Sequence[Any]) -> list[torch.Tensor]:
    """Each as the program reads it, which takes a copy only of one that is not dense."""
    tensors = (feed.get(values).resolve_conj().resolve_neg() for feed in feeds)
    return [(x.permute(feed.order) if feed.order else x).contiguous() for feed, x in zip(feeds, tensors, strict=True)]


class Compiled:
    def __init__(
        self, lowered: Lowered, name: str, options: Options, is_piece: bool, with_results: bool = True
    ) -> None:
        text, self.feeds = lowered.program(with_results, with_status=True, is_piece=is_piece)
        self.executable = Executable(text, name, options)
        self.outputs, self.views, self.failures = lowered.outputs, lowered.views, lowered.failures
        self.allocators = lowered.allocators if with_results else {}

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        arguments = arguments_of(self.feeds, values)
        results = {number: allocate() for number, allocate in self.allocators.items()}
        status = [torch.zeros((), dtype=torch.int32, device="cpu")] if self.failures else []
        self.executable._program.run_at(
            [_span(tensor, feed.name) for feed, tensor in zip(self.feeds, arguments, strict=True)],
            [(tensor.data_ptr(), tensor.nbytes) for tensor in (*results.values(), *status)],
        )
        if status and (failed := int(status[0])):
            failure = self.failures[failed - 1]
            raise type(failure)(*failure.args)
        for number, (base, shape, strides, offset) in self.views.items():
            results[number] = values[base].as_strided(shape, strides, values[base].storage_offset() + offset)
        return [results.get(number, known) for number, known in enumerate(self.outputs)]


def split(graph_module: Any, values: Sequence[Any], forward: Any, backward: Any, partition: Any = None) -> Any:
    """The graph as a function, whose passes `forward` and `backward` compile. They get no mutation and no autocast."""
    compilers = aot_autograd(fw_compiler=forward, bw_compiler=backward, partition_fn=partition or default_partition)
    # Without oneDNN, recurrent layers are made of plain ops.
    with config.patch(backward_pass_autocast="off"), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return compilers(graph_module, values)


def numbers_of(graph_module: Any) -> list[int | None]:
    """Which of the captured graph's inputs each of this one's is, as AOTAutograd has noted."""
    return [getattr(node.meta.get("desc"), "idx", None) for node in graph_module.graph.find_nodes(op="placeholder")]


def inputs_of(graph_module: Any, names: Sequence[str]) -> list[Input]:
    return [Input("value" + str(i) if n is None else names[n]) for i, n in enumerate(numbers_of(graph_module))]


def _refuse(why: str, *_: object) -> None:
    raise Error(why)


class Runner:
    """Compiles one captured graph. A pass is compiled when it first meets each set of shapes."""

    def __init__(self, name: str, names: Sequence[str], options: Options, is_piece: bool) -> None:
        self.name, self.names, self.options, self.is_piece = name, names, options, is_piece
        self.visible = slice(None)
        # Of the values that the forward pass saves, those that are its inputs or views of them.
        self.saved_inputs: set[str] = set()
        # Why the backward graph is not the model's, if so.
        self.without_backward = ""

    def compile(self, graph_module: Any, values: Sequence[Any]) -> Any:
        return split(graph_module, values, self._forward, self._backward, self._partition)

    def _partition(self, *arguments: Any, num_fwd_outputs: int, **keywords: Any) -> Any:
        self.visible = slice(num_fwd_outputs)
        return default_partition(*arguments, num_fwd_outputs=num_fwd_outputs, **keywords)

    def _forward(self, graph_module: Any, _: object) -> Callable[..., Any]:
        tensors = [node for node in graph_module.graph.nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        stored = {storage_key(node.meta["val"]) for node in tensors if node.op == "placeholder"}
        self.saved_inputs = {node.name for node in tensors if storage_key(node.meta["val"]) in stored}
        return self._lazily(graph_module, inputs_of(graph_module, self.names), self.visible, self.is_piece)

    def _backward(self, graph_module: Any, _: object) -> Any:
        if self.without_backward:
            return make_boxed_func(functools.partial(_refuse, self.without_backward))
        nodes = graph_module.graph.find_nodes(op="placeholder")
        inputs = [
            Input(input.name, node.name in self.saved_inputs or node.name.startswith("tangents"))
            for node, input in zip(nodes, inputs_of(graph_module, self.names), strict=True)
        ]
        return self._lazily(graph_module, inputs, slice(None), is_piece=True)

    def _lazily(self, graph_module: Any, inputs: Sequence[Input], visible: slice, is_piece: bool) -> Callable[..., Any]:
        programs: dict[Hashable, Compiled] = {}

        def run(values: list[Any]) -> list[Any]:
            key = tuple((x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in values)
            if key not in programs:
                lowered = Lowered(graph_module, values, inputs, visible)
                programs[key] = Compiled(lowered, self.name, self.options, is_piece)
            return programs[key](values)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run
