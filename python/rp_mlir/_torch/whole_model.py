"""Turns a PyTorch model into a single program, for a study or an export. The model is left unchanged."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._core.arrays import Bytes, TensorType
from .._core.cache import LruCache
from .._core.imports import is_instance
from .._core.lowered import Lowered
from .._native import Error
from . import structures
from .aot import GraphSignature, results_in, split
from .arrays import TORCH
from .capture import Capture, exclusively, find_upcasts
from .compiled_graph import CompiledGraph, tensors_for
from .exported import callable_of
from .functional import as_plain_graph
from .graph_program import Graph, LoweredGraph
from .guards import Guards
from .models import Call, checkpoint_layout
from .private import aot_inputs, storage_key
from .steps import Branch, graph_of, inputs_of
from .upcasts import UpcastMarker


def _labels_of(model: Any) -> str | None:
    """Returns how a `transformers` model reads its labels, or None for any other model."""
    model = getattr(model, "__self__", model)
    if not is_instance(model, "transformers.modeling_utils", "PreTrainedModel"):
        return None
    return "seq2seq" if model.config.is_encoder_decoder else "causal" if model.can_generate() else "aligned"


class _Program:
    """The program for all the calls that have one key."""

    def __init__(self, call: Call, options: Mapping[str, Any], is_measured: bool) -> None:
        upcasts = find_upcasts(call, options)
        capture = Capture(call, options, lambda _: self._refuse(capture))
        try:
            capture.record(UpcastMarker(capture.recorder, capture.snapshot, False, upcasts))
            self._returned = len(capture.outputs)
            starts_gradients = any(x.grad is not None for x in capture.tracer.autograd.first_gradients)
            self._updated = self._add_updates(capture)
            self._changes_state = starts_gradients or not capture.snapshot.is_unchanged()
            self._reads_state = capture.recorder.reads_what_it_writes()
        finally:
            capture.undo()
        if is_measured and (origin := capture.tracer.training_op) and not capture.tracer.autograd.has_backward:
            why = "is in training mode, and no backward pass follows; call model.eval(), or study a whole training step"
            raise Error(origin.describe(f"{origin.op} {why}"))
        self.name, self.skeleton = call.name, capture.skeleton
        steps = capture.recorder.steps
        inputs = inputs_of(steps, capture.outputs)
        self.guards = Guards(capture, inputs)
        self._lower(call, capture, Branch(inputs, steps, capture.outputs))

    @staticmethod
    def _refuse(capture: Capture) -> Sequence[torch.Tensor]:
        why = "the model's Python code or a shape depends on a tensor's values, so the model is not a single program"
        raise Error(capture.recorder.find_origin().describe(f"{why}; rp.jit runs it, but a study or an export cannot"))

    @staticmethod
    def _add_updates(capture: Capture) -> set[str]:
        """Adds to the results each argument or weight that the call changes in place, or else that tensor's gradient.

        Returns the names of the model's own tensors that the call updates.
        """
        recorder, updated = capture.recorder, set()
        gradients = {id(x.grad) for x in capture.tracer.autograd.gradients_seen.values()}
        for fake in (*capture.given_fakes, *(fake for _, fake in list(recorder.held.values()))):
            slot, real = recorder.slot_of(fake), recorder.originals[id(fake)]
            assert slot.input
            is_held = slot not in capture.given
            if id(real) in gradients:
                continue
            _, earlier = recorder.held.get(id(real.grad) if real.is_leaf else 0, (None, None))
            # A gradient that the step does not clear first is state too.
            if accumulates := earlier is not None and recorder.slot_of(earlier).is_read:
                name = recorder.names.of_tensor(real.grad)[0]
                capture.add_output(capture.zeros_like(earlier) if fake.grad is None else fake.grad, name)
                updated.add(name)
            if storage_key(fake) in recorder.written:
                if not is_held or capture.tracer.autograd.has_backward or isinstance(real, torch.nn.Parameter):
                    capture.add_output(fake, slot.input.name)
                    updated |= {slot.input.name} if is_held else set()
            elif capture.tracer.autograd.has_backward and fake.is_leaf and fake.grad is not None and not accumulates:
                capture.add_output(fake.grad, slot.input.name + ".grad")
        capture.take_gradients()
        return updated

    def _make_functional(self, call: Call, graph: Branch, signature: GraphSignature) -> tuple[Any, Any, Any, slice]:
        """Returns a graph that changes nothing in place, its inputs, its outputs' names, and which are results."""
        if plain := as_plain_graph(graph):
            self._numbers = list(range(len(graph.inputs)))
            return plain, signature.inputs, signature.results, slice(0, len(graph.outputs))
        graphs: list[Any] = []

        def keep(graph_module: Any, _: object) -> Any:
            graphs.append(graph_module)
            return graph_module

        split(
            graph_of(*graph, has_gradients=False),
            [x.detach() for x in self.guards.values(call.given.tensors)],
            False,
            keep,
            None,
        )
        self._numbers = [number for number in aot_inputs(graphs[0]) if number is not None]
        inputs = signature.inputs_of(graphs[0])
        if len(self._numbers) < len(inputs):
            raise Error(f"{self.name} changes a tensor that overlaps another of its inputs; give it a clone")
        return graphs[0], inputs, signature.output_names_of(graphs[0]), results_in(graphs[0])

    def _lower(self, call: Call, capture: Capture, recorded: Branch) -> None:
        described = tuple(slot.input for slot in recorded.inputs if slot.input)
        signature = GraphSignature(self.name, described, tuple(capture.output_names))
        graph, inputs, results, visible = self._make_functional(call, recorded, signature)
        cached = {visible.start + number for number, is_cached in enumerate(capture.are_cached) if is_cached}
        labels = _labels_of(call.model)
        marks = ("forward", *[f'labels = "{labels}"'] * bool(labels))
        lowered = LoweredGraph(
            Graph(graph, inputs, results, visible, marks, is_standalone=True, cached=cached), self._values(call)
        )
        self._check = CompiledGraph(lowered, self.name, {}, with_results=False) if lowered.failures else None
        # `text` keeps the arguments that only the checks read, so that it has the same arguments as an export.
        self.checked_text, self._arguments = lowered.text(with_results=True, with_checks=True)
        self.text = lowered.text(with_results=True, kept=self._arguments)[0] if lowered.failures else self.checked_text

    def _values(self, call: Call) -> list[torch.Tensor]:
        given = self.guards.values(call.given.tensors)
        return [given[number] for number in self._numbers]

    def lowered(self, call: Call) -> Lowered:
        values = self._values(call)
        if self._check:
            self._check(values)
        return Lowered(
            self.name,
            self.text,
            tensors_for(self._arguments, values),
            [argument.name for argument in self._arguments],
            functools.partial(self._owners, call),
            functools.partial(self._unpack, call),
            call.named_tensors(),
            self._numbers_of_updated,
            self.checked_text,
            lambda: checkpoint_layout(call.model, [argument.get(values) for argument in self._arguments]),
        )

    def _unpack(self, call: Call, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> Any:
        """Builds the model's return value from the program's results."""
        tensors = TORCH.from_bytes(buffers[: self._returned], types[: self._returned])
        return self.skeleton.fill(tensors, call.given.containers)[0]

    def _owners(self, call: Call) -> list[int | None]:
        """For each of the program's arguments, returns the position of the model's argument that holds it."""
        owners = {
            id(x): number for number, given in enumerate(call.arguments) for x in structures.Flattened(given).tensors
        }
        values = self._values(call)
        return [owners.get(id(argument.get(values))) for argument in self._arguments]

    def _numbers_of_updated(self) -> list[int]:
        if self._changes_state:
            raise Error(
                f"{self.name} changes Python state, which carry cannot follow. For an optimizer's first step, run one "
                "in eager mode first; keep anything else, such as a schedule's count, in a tensor"
            )
        if self._reads_state:
            raise Error(f"{self.name} reads a tensor that it updates as a Python number, and carry cannot follow that")
        return [number for number, argument in enumerate(self._arguments) if argument.name in self._updated]


class TorchLowerer:
    """Gives a model's program for each call. With `is_measured`, it refuses a model left in training mode."""

    def __init__(self, model: Any, options: Mapping[str, Any], is_measured: bool) -> None:
        self.model, self.options, self.is_measured = callable_of(model), options, is_measured
        self._known: LruCache[_Program] = LruCache()

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Lowered:
        call = Call(self.model, arguments, keywords)
        key = call.key()
        known = self._known.find(key)
        if not known or not known.guards.matches(call.given.tensors):
            with exclusively():
                known = self._known.put(key, _Program(call, self.options, self.is_measured))
        with torch.no_grad():
            return known.lowered(call)
