"""A PyTorch model as one program, for a study or an export. The model stays as it is."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._arrays import Bytes, TensorType, from_bytes, is_from
from .._lowered import Lowered
from .._native import Error
from .._programs import Recent
from . import passes, trees
from .capture import Capture, Guards, exclusively, find_upcasts
from .exported import callable_of
from .graphs import Signature, numbers_of, results_in, split
from .lowering import storage_key
from .models import Call
from .steps import Slot, graph_of, inputs_of
from .upcasts import Marking


def _labels_of(model: Any) -> str | None:
    """How a model of `transformers` reads its labels."""
    model = getattr(model, "__self__", model)
    if not is_from("transformers.modeling_utils", "PreTrainedModel", model):
        return None
    return "seq2seq" if model.config.is_encoder_decoder else "causal" if model.can_generate() else "aligned"


class _Program:
    """The text for one kind of call."""

    def __init__(self, call: Call, options: Mapping[str, Any], is_measured: bool) -> None:
        upcasts = find_upcasts(call, options)
        capture = Capture(call, options, lambda _: self._refuse(capture))
        try:
            capture.record(Marking(capture.recorder, capture.snapshot, False, upcasts))
            self._returned = len(capture.outputs)
            starts_gradients = any(x.grad is not None for x in capture.tracer.autograd.first_gradients)
            self._updated = self._add_updates(capture)
            self._changes_state = starts_gradients or not capture.snapshot.holds()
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
        self._lower(call, capture, inputs, graph_of(inputs, steps, capture.outputs, has_gradients=False))

    @staticmethod
    def _refuse(capture: Capture) -> Sequence[torch.Tensor]:
        why = "the model's Python code or a shape depends on a tensor's values, so the model is no single program"
        raise Error(capture.recorder.find_origin().describe(f"{why}; rp.jit runs it, and a study or an export cannot"))

    @staticmethod
    def _add_updates(capture: Capture) -> set[str]:
        """A step's results are also the arguments and weights that it changes in place, or else their gradients."""
        recorder, updated = capture.recorder, set()
        gradients = {id(x.grad) for x in capture.tracer.autograd.gradients_seen.values()}
        for fake in (*capture.given_fakes, *(fake for _, fake in list(recorder.mirrors.values()))):
            slot, real = recorder.slot_of(fake), recorder.originals[id(fake)]
            assert slot.input
            is_held = slot not in capture.given
            if id(real) in gradients:
                continue
            _, earlier = recorder.mirrors.get(id(real.grad) if real.is_leaf else 0, (None, None))
            # A gradient that the step does not clear first is state too.
            if piles_up := earlier is not None and recorder.slot_of(earlier).is_read:
                name = recorder.names.of_tensor(real.grad)[0]
                capture.add_output(capture.zeros_like(earlier) if fake.grad is None else fake.grad, name)
                updated.add(name)
            if storage_key(fake) in recorder.written:
                if not is_held or capture.tracer.autograd.has_backward or isinstance(real, torch.nn.Parameter):
                    capture.add_output(fake, slot.input.name)
                    updated |= {slot.input.name} if is_held else set()
            elif capture.tracer.autograd.has_backward and fake.is_leaf and fake.grad is not None and not piles_up:
                capture.add_output(fake.grad, slot.input.name + ".grad")
        capture.take_gradients()
        return updated

    def _lower(self, call: Call, capture: Capture, slots: Sequence[Slot], graph: Any) -> None:
        graphs: list[Any] = []

        def keep(graph_module: Any, _: object) -> Any:
            graphs.append(graph_module)
            return graph_module

        split(graph, [x.detach() for x in self.guards.values(call)], False, keep, None)
        signature = Signature(self.name, tuple(slot.input for slot in slots if slot.input), tuple(capture.output_names))
        self._numbers = [number for number in numbers_of(graphs[0]) if number is not None]
        inputs, results = signature.inputs_of(graphs[0]), signature.results_of(graphs[0])
        if len(self._numbers) < len(inputs):
            raise Error(f"{self.name} changes a tensor that overlaps another of its inputs; give it a clone")
        visible = results_in(graphs[0])
        cached = {visible.start + number for number, is_cached in enumerate(capture.are_cached) if is_cached}
        labels = _labels_of(call.model)
        marks = ("forward", *[f'labels = "{labels}"'] * bool(labels))
        lowered = passes.Lowered(
            passes.Pass(graphs[0], inputs, results, visible, marks, is_whole=True, cached=cached), self._values(call)
        )
        self._check = passes.Compiled(lowered, self.name, {}, with_results=False) if lowered.failures else None
        # Its arguments are also those that only the checks read, so that they are the same in an export.
        self.checked_text, self._feeds = lowered.program(with_results=True, with_checks=True)
        self.text = lowered.program(with_results=True, feeds=self._feeds)[0] if lowered.failures else self.checked_text

    def _values(self, call: Call) -> list[torch.Tensor]:
        given = self.guards.values(call)
        return [given[number] for number in self._numbers]

    def lowered(self, call: Call) -> Lowered:
        values = self._values(call)
        if self._check:
            self._check(values)
        return Lowered(
            self.name,
            self.text,
            passes.arguments_of(self._feeds, values),
            [feed.name for feed in self._feeds],
            functools.partial(self._places, call),
            functools.partial(self._unpack, call),
            call.named_tensors(),
            self._numbers_of_updated,
            self.checked_text,
        )

    def _unpack(self, call: Call, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> Any:
        """What the model returns."""
        tensors = from_bytes(buffers[: self._returned], types[: self._returned], [torch.empty(0)])
        return self.skeleton.fill(tensors, call.given.containers)[0]

    def _places(self, call: Call) -> list[int | None]:
        """For each of the text's arguments, the number of the model's that holds it."""
        owners = {id(x): number for number, given in enumerate(call.arguments) for x in trees.Parts(given).tensors}
        values = self._values(call)
        return [owners.get(id(feed.get(values))) for feed in self._feeds]

    def _numbers_of_updated(self) -> list[int]:
        if self._changes_state:
            raise Error(
                f"{self.name} changes Python state, which carry cannot follow. For an optimizer's first step, run one "
                "in eager mode first; keep anything else, such as a schedule's count, in a tensor"
            )
        if self._reads_state:
            raise Error(f"{self.name} reads a tensor that it updates as a Python number, and carry cannot follow that")
        return [number for number, feed in enumerate(self._feeds) if feed.name in self._updated]


class Lowerer:
    def __init__(self, model: Any, options: Mapping[str, Any], is_measured: bool) -> None:
        self.model, self.options, self.is_measured = callable_of(model), options, is_measured
        self._known: Recent[_Program] = Recent()

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Lowered:
        call = Call(self.model, arguments, keywords)
        key = call.key()
        known = self._known.find(key)
        if not known or not known.guards.hold(call):
            with exclusively():
                known = self._known.put(key, _Program(call, self.options, self.is_measured))
        with torch.no_grad():
            return known.lowered(call)
