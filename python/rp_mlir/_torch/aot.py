"""Has AOTAutograd split a recorded graph into a forward and a backward graph, and runs those on rp."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._core.cache import LruCache
from .._core.compiled import ResidentPrograms
from .._core.options import Options
from .._native import Error
from .builder import ForwardFacts, Input, allows_tf32
from .capture import exclusively
from .compiled_graph import CompiledGraph
from .graph_program import Graph, LoweredGraph
from .private import (
    AotOutput,
    aot_autograd,
    aot_inputs,
    aot_outputs,
    default_partition,
    make_boxed_func,
    mark_as_boxed,
    patch_aot_config,
    storage_key,
)
from .snapshot import Snapshot
from .steps import Branch


class GraphSignature(NamedTuple):
    """A recorded graph's name, its inputs, and its results' names."""

    name: str
    inputs: Sequence[Input]
    results: Sequence[str]
    # Whether the graph is one of several pieces of a call.
    is_piece: bool = False
    # The numbers of rows of the embedding tables that earlier pieces read.
    vocabularies: tuple[int, ...] = ()
    # The error to raise in place of a backward pass, if the graph's backward pass would differ from the model's.
    backward_error: str = ""

    def marks(self) -> tuple[str, ...]:
        """Returns the marks of the forward program."""
        listed = [f"vocabularies = array<i64: {', '.join(map(str, self.vocabularies))}>"] * bool(self.vocabularies)
        return "forward", *["piece"] * self.is_piece, *listed

    def inputs_of(self, graph_module: Any) -> list[Input]:
        """Describes the inputs of a graph that AOTAutograd made from the recorded one."""
        return [Input(f"value{i}") if n is None else self.inputs[n] for i, n in enumerate(aot_inputs(graph_module))]

    def output_names_of(self, graph_module: Any) -> list[str]:
        """Names the outputs of such a graph. One that is only saved for the backward pass has an empty name."""

        def name_of(output: AotOutput) -> str:
            if output.updated_input is not None:
                return self.inputs[output.updated_input].name
            if output.gradient_of is not None:
                return self.inputs[output.gradient_of].name + ".grad"
            if output.result is None:
                return ""
            return self.results[output.result] if output.result < len(self.results) else f"result.{output.result}"

        return list(map(name_of, aot_outputs(graph_module)))


def split(graph_module: Any, values: Sequence[Any], has_gradients: bool, forward: Any, backward: Any) -> Any:
    """Returns the graph as a function. `forward` and `backward` compile its two graphs, which mutate nothing."""
    compilers = aot_autograd(fw_compiler=forward, bw_compiler=backward, partition_fn=default_partition)
    # AOTAutograd's replay of views fails if a result is a view of a later result.
    settings = patch_aot_config(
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
            function = compilers(graph_module, examples)
        except Error:
            raise
        except Exception as error:
            raise Error(f"PyTorch cannot trace this model for rp: {str(error).partition(chr(10))[0]}") from error
    _discard(graph_module)
    return function


def results_in(graph_module: Any) -> slice:
    """Returns the outputs that are the recorded graph's results. The others are new values of its inputs."""
    numbers = [number for number, output in enumerate(aot_outputs(graph_module)) if output.result is not None]
    return slice(numbers[0], numbers[-1] + 1) if numbers else slice(0, 0)


def _discard(graph_module: Any) -> None:
    """Frees the nodes of a graph that AOTAutograd holds on to. They can outweigh a fifth of a small model's codes."""
    graph, graph_module.graph = graph_module.graph, torch.fx.Graph()
    for node in reversed(graph.nodes):
        node.meta.clear()
        graph.erase_node(node)
    # Erased nodes are still in a cycle with their graph.
    vars(graph).clear()


def _layouts_of(values: Sequence[Any]) -> Hashable:
    return allows_tf32(), *((x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in values)


def _refuse(why: str, *_: object) -> None:
    raise Error(why)


class PieceCompiler:
    """Compiles one recorded graph. Its forward and backward graphs are each compiled when they first run."""

    def __init__(self, signature: GraphSignature, options: Options, residents: ResidentPrograms) -> None:
        self.signature, self.options, self.residents = signature, options, residents
        # Among the values that the forward pass saves: the inputs and their views, and those that only weights affect.
        self.saved_inputs: set[str] = set()
        self.saved_weights: set[str] = set()
        self.weighted_ops: dict[int, bool] = {}
        # The forward program, if a backward pass or the check of several pieces may need it.
        self.forward_text = ""
        self._state, self._has_effects, self._has_gradients = Snapshot(), False, False

    def compile(self, graph_module: Any, values: Sequence[Any], has_gradients: bool, roots: Sequence[Any]) -> Any:
        """Returns the graph as a function. This traces custom backward functions, whose state `roots` lead to."""
        self._has_gradients = has_gradients
        for root in roots:
            self._state.add_function(root)
        function = split(graph_module, values, has_gradients, self._forward, self._backward)
        self._has_effects = not self._state.is_unchanged()
        self._state.restore()
        return function

    def compile_plain(self, graph: Branch) -> Callable[..., Any]:
        """Returns a graph that needs no gradients and changes nothing as a function."""
        pending = [Graph(graph, self.signature.inputs, self.signature.results, slice(None), self.signature.marks())]

        def lower(values: Sequence[Any]) -> LoweredGraph:
            lowered = LoweredGraph(pending[0], values)
            self.forward_text = lowered.text(with_results=True)[0] if self.signature.is_piece else ""
            # The steps hold the tensors of the recorded call.
            pending.clear()
            return lowered

        run = self._compile_on_first_run(lower, lambda _: ())
        return lambda *values: run(list(values))

    def _check_state(self) -> None:
        if self._has_effects or not self._state.is_unchanged():
            raise Error(
                "an autograd.Function's backward reads Python state that has changed since the forward pass, or "
                "changes such state itself; keep the values on its ctx, or call backward() inside the function given "
                "to rp.jit"
            )

    def _forward(self, graph_module: Any, _: object) -> Callable[..., Any]:
        tensors = [node for node in graph_module.graph.nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        stored = {storage_key(node.meta["val"]) for node in tensors if node.op == "placeholder"}
        self.saved_inputs = {node.name for node in tensors if storage_key(node.meta["val"]) in stored}
        inputs, results = self.signature.inputs_of(graph_module), self.signature.output_names_of(graph_module)
        visible = slice(sum(not output.is_saved for output in aot_outputs(graph_module)))
        forward = Graph(graph_module, inputs, results, visible, self.signature.marks())
        # A piece's inputs have fixed layouts. But AOTAutograd replaces those that overlap by their base, of any size.
        has_one_program = None not in aot_inputs(graph_module)

        def lower(values: Sequence[Any]) -> LoweredGraph:
            lowered, outputs = LoweredGraph(forward, values), graph_module.graph.output_node().args[0]
            if self._has_gradients or self.signature.is_piece:
                self.saved_weights = {outputs[number].name for number in lowered.fixed_outputs()}
                self.weighted_ops, self.forward_text = lowered.weighted_ops(), lowered.text(with_results=True)[0]
            if has_one_program:
                _discard(graph_module)
            return lowered

        return self._compile_on_first_run(lower, (lambda _: ()) if has_one_program else _layouts_of)

    def _backward(self, graph_module: Any, _: object) -> Any:
        if self.signature.backward_error:
            return make_boxed_func(functools.partial(_refuse, self.signature.backward_error))

        def input_of(node: Any, input: Input) -> Input:
            is_gradient = node.name.startswith("tangents")
            is_site = is_gradient or node.name in self.saved_inputs
            return Input(input.name, is_site, node.name in self.saved_weights, is_gradient)

        def lower(values: Sequence[Any]) -> LoweredGraph:
            nodes = graph_module.graph.find_nodes(op="placeholder")
            inputs = list(map(input_of, nodes, self.signature.inputs_of(graph_module)))
            results = self.signature.output_names_of(graph_module)
            layers = _native.Program(self.forward_text, self.signature.name, {}).heads_and_routers()
            marks = {(name, line): mark.removeprefix("rp.") for mark, name, line in layers}
            backward = Graph(graph_module, inputs, results, slice(None), ("backward", "piece"))
            return LoweredGraph(backward, values, ForwardFacts(self.weighted_ops, marks))

        # A gradient may come with any strides, and each layout needs its own program.
        return self._compile_on_first_run(lower, _layouts_of, self._check_state)

    def _compile_on_first_run(
        self,
        lower: Callable[[Sequence[Any]], LoweredGraph],
        key_of: Callable[[Sequence[Any]], Hashable],
        check: Callable[[], object] = bool,
    ) -> Callable[..., Any]:
        """Lowers the graph once for each key, even if compiling it fails or is interrupted."""
        programs: LruCache[CompiledGraph] = LruCache()
        uncompiled: LruCache[LoweredGraph] = LruCache()

        def compile(key: Hashable, values: Sequence[Any]) -> CompiledGraph:
            with exclusively():
                lowered = uncompiled.get(key, lambda: lower(values))
                program = CompiledGraph(lowered, self.signature.name, self.options, self.residents)
            uncompiled.drop(key)
            return program

        def run(values: list[Any]) -> list[Any]:
            check()
            key = key_of(values)
            return programs.get(key, lambda: compile(key, values))(values)

        mark_as_boxed(run)
        return run
