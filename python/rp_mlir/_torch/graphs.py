"""Runs the forward and backward graphs that AOTAutograd makes of a recorded graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import default_partition

from .. import _native
from .._native import Error
from .._options import Options
from .._programs import Recent, Residents
from .capture import exclusively
from .guards import Snapshot
from .lowering import storage_key
from .passes import Compiled, Lowered, Pass
from .program import Forward, Input, allows_tf32


class Signature(NamedTuple):
    """A recorded graph's name, its inputs, and its results' names."""

    name: str
    inputs: Sequence[Input]
    results: Sequence[str]
    # Whether it is one of several pieces of a call, and the rows of the embedding tables that earlier ones read.
    is_piece: bool = False
    vocabularies: tuple[int, ...] = ()
    # Why its backward graph is not the model's, if so.
    without_backward: str = ""

    def inputs_of(self, graph_module: Any) -> list[Input]:
        return [Input(f"value{i}") if n is None else self.inputs[n] for i, n in enumerate(numbers_of(graph_module))]

    def results_of(self, graph_module: Any) -> list[str]:
        """What is saved for the backward pass has no name."""

        def name_of(note: Any) -> str:
            for field, ending in (("mutated_input", ""), ("grad_of", ".grad")):
                if (number := getattr(getattr(note, field, None), "idx", None)) is not None:
                    return str(self.inputs[number].name) + ending
            if type(note).__name__ != "PlainAOTOutput":
                return ""
            return str(self.results[note.idx]) if note.idx < len(self.results) else f"result.{note.idx}"

        return list(map(name_of, _notes_of(graph_module)))


def _notes_of(graph_module: Any) -> list[Any]:
    """What AOTAutograd has noted of each output. It also notes the tokens of checks, which are no outputs."""
    return [note for note in graph_module.graph.output_node().meta["desc"] if "Token" not in type(note).__name__]


def split(graph_module: Any, values: Sequence[Any], has_gradients: bool, forward: Any, backward: Any) -> Any:
    """The graph as a function, whose passes `forward` and `backward` compile. They get no mutation."""
    compilers = aot_autograd(fw_compiler=forward, bw_compiler=backward, partition_fn=default_partition)
    # Its replay of views fails where a result is a view of a later one.
    settings = config.patch(
        backward_pass_autocast="off", unlift_effect_tokens=True, view_replay_for_aliased_outputs=False
    )
    with (
        settings,
        torch.inference_mode(False),
        torch.set_grad_enabled(has_gradients),
        torch.autocast("cpu", enabled=False),
    ):
        examples = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) if x.is_inference() else x for x in values]
        try:
            return compilers(graph_module, examples)
        except Error:
            raise
        except Exception as error:
            raise Error(f"PyTorch cannot trace this model for rp: {str(error).partition(chr(10))[0]}") from error


def results_in(graph_module: Any) -> slice:
    """Where the recorded graph's results lie, among the new values of its inputs."""
    numbers = [number for number, note in enumerate(_notes_of(graph_module)) if type(note).__name__ == "PlainAOTOutput"]
    return slice(numbers[0], numbers[-1] + 1) if numbers else slice(0, 0)


def numbers_of(graph_module: Any) -> list[int | None]:
    """Which of the recorded graph's inputs each of this one's is, as AOTAutograd has noted."""
    return [getattr(node.meta.get("desc"), "idx", None) for node in graph_module.graph.find_nodes(op="placeholder")]


def _refuse(why: str, *_: object) -> None:
    raise Error(why)


class Runner:
    """Compiles one recorded graph. A pass is compiled when it is first run."""

    def __init__(self, signature: Signature, options: Options, residents: Residents) -> None:
        self.signature, self.options, self.residents = signature, options, residents
        # Of the values that the forward pass saves: its inputs or views of them, and those of weights alone.
        self.saved_inputs: set[str] = set()
        self.saved_weights: set[str] = set()
        self.classes: dict[int, set[str]] = {}
        self.forward_text = ""
        self._state, self._has_effects = Snapshot(), False

    def compile(self, graph_module: Any, values: Sequence[Any], has_gradients: bool, roots: Sequence[Any]) -> Any:
        """`roots` lead to the state that custom backward passes read. Those are traced now."""
        for root in roots:
            self._state.add_function(root)
        function = split(graph_module, values, has_gradients, self._forward, self._backward)
        self._has_effects = not self._state.holds()
        self._state.restore()
        return function

    def _check_state(self) -> None:
        if self._has_effects or not self._state.holds():
            raise Error(
                "the Python state that an autograd.Function's backward reads has changed since the forward pass, or "
                "it changes that state itself; keep the values on its ctx, or call backward() within the function"
            )

    def _forward(self, graph_module: Any, _: object) -> Callable[..., Any]:
        tensors = [node for node in graph_module.graph.nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        stored = {storage_key(node.meta["val"]) for node in tensors if node.op == "placeholder"}
        self.saved_inputs = {node.name for node in tensors if storage_key(node.meta["val"]) in stored}
        inputs, results = self.signature.inputs_of(graph_module), self.signature.results_of(graph_module)
        marks: tuple[str, ...] = ("forward", "piece") if self.signature.is_piece else ("forward",)
        if self.signature.vocabularies:
            marks += (f"vocabularies = array<i64: {', '.join(map(str, self.signature.vocabularies))}>",)
        visible = slice(sum("Saved" not in type(note).__name__ for note in _notes_of(graph_module)))
        forward = Pass(graph_module, inputs, results, visible, marks)

        def lower(values: Sequence[Any]) -> Lowered:
            lowered, outputs = Lowered(forward, values), graph_module.graph.output_node().args[0]
            self.saved_weights = {outputs[number].name for number in lowered.fixed_outputs}
            self.classes, self.forward_text = lowered.classes, lowered.program(with_results=True)[0]
            return lowered

        return self._lazily(lower)

    def _backward(self, graph_module: Any, _: object) -> Any:
        if self.signature.without_backward:
            return make_boxed_func(functools.partial(_refuse, self.signature.without_backward))

        def input_of(node: Any, input: Input) -> Input:
            is_gradient = node.name.startswith("tangents")
            is_site = is_gradient or node.name in self.saved_inputs
            return Input(input.name, is_site, node.name in self.saved_weights, is_gradient)

        def lower(values: Sequence[Any]) -> Lowered:
            nodes = graph_module.graph.find_nodes(op="placeholder")
            inputs = list(map(input_of, nodes, self.signature.inputs_of(graph_module)))
            results = self.signature.results_of(graph_module)
            spared = _native.Program(self.forward_text, self.signature.name, {}).heads_and_routers()
            forward = Forward(self.classes, {(name, line): mark.removeprefix("rp.") for mark, name, line in spared})
            return Lowered(Pass(graph_module, inputs, results, slice(None), ("backward", "piece")), values, forward)

        return self._lazily(lower, self._check_state)

    def _lazily(
        self, lower: Callable[[Sequence[Any]], Lowered], check: Callable[[], object] = bool
    ) -> Callable[..., Any]:
        # A gradient may come with any strides.
        programs: Recent[Compiled] = Recent()

        def compile(values: Sequence[Any]) -> Compiled:
            with exclusively():
                return Compiled(lower(values), self.signature.name, self.options, self.residents)

        def run(values: list[Any]) -> list[Any]:
            check()
            key = allows_tf32(), *((x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in values)
            return programs.get(key, lambda: compile(values))(values)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run
