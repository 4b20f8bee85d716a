"""Compiles a call for a range of sizes, and runs other calls in that range."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from .._core.compiled import OutOfRange, ResidentPrograms
from .._core.options import Options, without_weights
from .._native import Error
from . import autograd_nodes
from .aot import GraphSignature, PieceCompiler
from .capture import Capture, at_sizes, exclusively, on_trial, result_of, skipping_layers
from .compiled_graph import CompiledGraph, GraphRun
from .deferred import with_backward_pass
from .functional import as_plain_graph
from .graph_program import Graph, LoweredGraph
from .guards import Guards
from .models import Call, overlaps_of
from .pieces import compile_piece
from .sizes import Size, as_size
from .steps import Branch, Slot, inputs_of, is_draw, sources_of
from .symbols import Symbols
from .tracer import LAYOUT_READERS
from .undisturbed import checked, is_undisturbed
from .upcasts import UpcastMarker, Upcasts


class Setup(NamedTuple):
    """What all of a model's ranges have in common. `Jitted` describes the flags."""

    options: Options
    residents: ResidentPrograms
    is_generating: bool
    is_part: bool


def _refuse(*_: object) -> NoReturn:
    raise Error("the call needs values, or has effects")


def trace(call: Call, options: Options, upcasts: Upcasts, symbols: Symbols | None = None) -> Capture:
    """Records a call without running it. Raises an error unless it could be repeated without its Python code."""

    def trial(may_skip_layers: bool) -> Capture:
        capture = Capture(call, options, _refuse, symbols)
        tracer = UpcastMarker(capture.recorder, capture.snapshot, True, upcasts)
        tracer.path, tracer.autograd.may_skip_layers = [], may_skip_layers
        with on_trial(capture, tracer):
            capture.record(tracer)
            if not capture.is_pure() or capture.survivors(may_have_cycles=True):
                _refuse()
        if any(entry[0] in LAYOUT_READERS for entry in tracer.path):
            raise Error("the model reads strides")
        return capture

    return skipping_layers(trial)


def _check_same_path(exact: Capture, symbolic: Capture, symbols: Symbols) -> None:
    """Python code can tell a symbolic size from an `int`, and then do something else without any guard."""
    value_of = functools.cache(lambda size: symbols.value_of(size.expression))

    def fixed(numbers: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(value_of(size) if isinstance(size, Size) else size for size in map(as_size, numbers))

    path = symbolic.tracer.path or []
    # Equal layers share their entries.
    entries = {id(entry): entry for entry in path}
    known = {key: fixed(entry) for key, entry in entries.items()}
    skeleton = symbolic.skeleton._replace(integers=fixed(symbolic.skeleton.integers))
    if [known[id(entry)] for entry in path] != exact.tracer.path or skeleton != exact.skeleton:
        raise Error("the model takes another path with symbolic sizes")
    if symbolic.tracer.watcher.has_printed_size:
        raise Error("the model turns a size into text")


def _changed_inputs(capture: Capture, inputs: Sequence[Slot]) -> list[int]:
    """Returns the numbers of the inputs that are arguments which the call changes in place."""
    changed = list(map(inputs.index, capture.changed_tensors))
    values = [slot.value for slot in inputs if slot.value is not None]
    if changed and (any(capture.need_gradients) or any(values[number].requires_grad for number in changed)):
        raise Error("the call changes its arguments, and needs gradients")
    if changed and any(number in changed for group in overlaps_of(values) for number, _ in group):
        raise Error("the call changes an argument that shares its memory with another")
    return changed


class RangeCall:
    """The program for a range of calls. The constructor raises an error if the call has no such program.

    `exact` is a trace of the call at its own sizes. `is_single` says that the range has just one value of each of
    the `varying` numbers. Without `symbols`, the range is that one call.
    """

    def __init__(
        self, exact: Capture, symbols: Symbols | None, varying: Sequence[int], upcasts: Upcasts, setup: Setup
    ) -> None:
        call, capture = exact.call, exact
        if symbols:
            capture = trace(call, setup.options, upcasts, symbols)
            _check_same_path(exact, capture, symbols)
        inputs = inputs_of(capture.recorder.steps, capture.outputs)
        graph = Branch(inputs, list(capture.recorder.steps), capture.outputs)
        capture.recorder.steps.clear()
        # The numbers of the inputs whose new values follow the program's other results.
        self._changed = _changed_inputs(capture, inputs)
        if not (plain := as_plain_graph(graph, capture.changed_tensors)):
            raise Error("the call changes the model's tensors, or uses an op or a view that only AOTAutograd follows")
        if any(is_draw(*step[:3]) for step in plain.steps):
            raise Error("PyTorch draws random numbers only in fixed shapes")
        if any(capture.need_gradients) and capture.lost_gradient():
            raise Error("a backward pass must be refused")
        self.guards, self._setup, self._need_gradients = Guards(capture, inputs), setup, capture.need_gradients
        described = tuple(slot.input for slot in inputs if slot.input)
        names = *capture.output_names, *(described[number].name for number in self._changed)
        signature = GraphSignature(call.name, described, names, setup.is_part)
        likes = dict(zip(capture.given, capture.symbolic_arguments()[0], strict=True))
        cached = {number for number, is_cached in enumerate(capture.are_cached) if is_cached}
        lowered = LoweredGraph(
            Graph(plain, described, signature.results, slice(None), signature.marks(), cached=cached, symbols=symbols),
            [slot.value if likes.get(slot) is None else likes[slot] for slot in inputs],
        )
        integers = tuple(map(as_size, capture.skeleton.integers))
        if symbols and symbols.evaluator(())(call.numbers()) is None:
            raise Error("the trace holds only for other sizes")
        self.is_single = symbols is not None and not any(map(symbols.is_free, varying))
        self.skeleton = capture.skeleton._replace(integers=integers)
        options = without_weights(setup.options)
        self._program = CompiledGraph(lowered, call.name, options, setup.residents, grows_caches=setup.is_generating)
        if any(self._need_gradients) and self._program.program.native.is_random:
            raise Error("a backward pass would have to draw the same random bits again")
        wanted = [*self._program.expressions(), *(x.expression for x in integers if isinstance(x, Size))]
        self._evaluate: Callable[[tuple[int, ...]], Any] = (
            symbols.evaluator(list(dict.fromkeys(wanted))) if symbols else {call.numbers(): {}}.get
        )
        # A range has no backward pass. So once one is asked for, such calls are compiled for their shapes.
        self.is_differentiated = False
        self._for_backward = (graph, symbols, signature) if any(self._need_gradients) else None
        self._data = {number for number, slot in enumerate(inputs) if slot.input and not slot.input.is_weight}
        self._takes_weights = any(slot.input and slot.input.is_weight for slot in capture.given)
        self._sources = sources_of(graph.steps, graph.outputs) if self._for_backward else ()

    def run(self, call: Call, numbers: tuple[int, ...]) -> "RangeResult | None":
        """Returns None if the call is not in the range."""
        if not (computed := self.compute(call.given.tensors, numbers)):
            return None
        results, run = computed
        integers = tuple(run.sizes[x.expression] if isinstance(x, Size) else x for x in self.skeleton.integers)
        return RangeResult(result_of(self.skeleton._replace(integers=integers), call, results), self, results)

    def compute(
        self, given: Sequence[torch.Tensor], numbers: tuple[int, ...]
    ) -> tuple[Sequence[torch.Tensor], GraphRun] | None:
        """The part of `run` that works on tensors. Returns the tensors for `skeleton`, and the run that gave them."""
        sizes, held = self._evaluate(numbers), checked().get(self)
        if sizes is None or not (self.guards.matches(given) if held is None else self.guards.matches_arguments(given)):
            return None
        values = self.guards.values(given)
        try:
            with torch.no_grad():
                run = GraphRun(self._program, values, sizes, held)
                results: Sequence[torch.Tensor] = run.outputs()
                for number, new in zip(reversed(self._changed), reversed(results), strict=False):
                    values[number].copy_(new)
        except OutOfRange:
            return None
        if held is None and is_undisturbed() and not self._takes_weights:
            checked()[self] = self._program.spans_among(values, self.guards.held())
        if self._for_backward:
            repeat = functools.partial(self._repeat, numbers)
            results = with_backward_pass(results, self._need_gradients, repeat, values, self._data)
            autograd_nodes.refuse_second_derivative(values, results)
            results = autograd_nodes.refuse_source_gradients(results, self._sources)
        return results, run

    def go_on(self, run: GraphRun, given: Sequence[torch.Tensor], numbers: tuple[int, ...]) -> bool:
        """Tries `GraphRun.go_on`, without the guards. Only rp and transformers may have run since `compute`."""
        if not run.trusts_weights or self._changed or self._for_backward or (sizes := self._evaluate(numbers)) is None:
            return False
        try:
            return run.go_on(self.guards.values(given), sizes)
        except OutOfRange:
            return False

    def _repeat(self, numbers: Sequence[int], values: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        assert self._for_backward
        graph, symbols, signature = self._for_backward
        self.is_differentiated = True
        compiler = PieceCompiler(signature, without_weights(self._setup.options), self._setup.residents)
        with exclusively():
            piece = compile_piece(compiler, graph._replace(steps=at_sizes(graph.steps, symbols, numbers)), values, True)
        return piece(values)


class RangeResult(NamedTuple):
    """What the model returned, the range that ran, and that range's own results."""

    value: Any
    source: RangeCall
    tensors: Sequence[torch.Tensor]
