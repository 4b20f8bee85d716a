"""Records what a model does with autograd: backward passes, hooks and custom functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import BackwardHook

from . import autograd_nodes
from .attribution import OriginTracker
from .origins import Origin
from .private import (
    FakeTensor,
    OpOverload,
    context_class_of,
    next_sequence_number,
    no_torch_function,
    sequence_number_of,
)
from .recorder import Recorder
from .snapshot import is_library
from .steps import InputKind, Slot, find, inputs_of


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


class SkippedLayers(BaseException):
    """A backward pass begins, but autograd has not seen some layers. The model's code must not catch this."""


class Autograd:
    """Records autograd calls for a `Tracer`. `has_values` says that the values of tensors can be computed."""

    def __init__(self, recorder: Recorder, origins: OriginTracker, has_values: bool) -> None:
        self._recorder, self._origins, self._has_values = recorder, origins, has_values
        # Whether the call has run a backward pass.
        self.has_backward = False
        # Whether layers that need gradients may share a recording, which autograd cannot follow, and whether any has.
        self.may_skip_layers = self.has_skipped_layers = False
        # Describes something in the call that a later backward pass could not follow, if there is any.
        self.lost_gradient = ""
        # The custom backward functions and their arguments, whose Python state must not change before they run.
        self.backward_roots: list[Any] = []
        # The real tensors whose `grad` the call has read or set, by their `id`.
        self.gradients_seen: dict[int, torch.Tensor] = {}
        # The fakes of those that had no `grad`, and whose `grad` the call did not touch before a backward pass.
        self.first_gradients: list[torch.Tensor] = []
        # For each `BackwardHook` on fake tensors, an equal one on their real values.
        self._hooks: dict[BackwardHook, BackwardHook] = {}

    def differentiate(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Records `backward` or `autograd.grad`. PyTorch passes the tensors by position, and the rest by keyword."""
        if self.has_skipped_layers:
            raise SkippedLayers
        options = dict(keywords)
        is_grad = function is torch.autograd.grad
        outputs = _listed(arguments[0])
        given = next(options.pop(key) for key in ("gradient", "grad_tensors", "grad_outputs") if key in options)
        inputs = arguments[1] if is_grad else options.pop("inputs", None)
        if any(step.op is torch.ops.higher_order.cond for step in self._recorder.steps):
            raise self._origins.current().refuse(
                "torch.cond", "is not supported before a backward pass in the same call"
            )
        self.has_backward = True
        origin = self._origins.current()
        seeds = []
        for output, seed in zip(outputs, [None] * len(outputs) if given is None else _listed(given), strict=True):
            if seed is None and output.numel() != 1:
                raise RuntimeError("grad can be implicitly created only for scalar outputs")
            with self._origins.user_op("", origin._replace(marks=("backward", "gradient"), is_cast=seed is not None)):
                seeds.append(torch.ones_like(output) if seed is None else seed.view_as(seed))
        # An `autograd.Function` links its results to the real tensors that it is given.
        leaves = autograd_nodes.leaves_of(outputs)
        wanted = (
            list({id(x): x for x in map(self._recorder.fake_of, leaves)}.values())
            if inputs is None
            else _listed(inputs)
        )
        reals = [
            (i, real)
            for i, x in enumerate(wanted)
            if any((real := self._recorder.originals.get(id(x))) is leaf for leaf in leaves)
        ]
        allows_unused, fills = options.pop("allow_unused", True), options.pop("materialize_grads", False)
        before, self._origins.is_in_backward = self._origins.is_in_backward, True
        try:
            if not wanted:
                raise RuntimeError("element 0 of tensors does not require grad and does not have a grad_fn")
            found = list(
                torch.autograd.grad(outputs, [*wanted, *(x for _, x in reals)], seeds, allow_unused=True, **options)
            )
        finally:
            self._origins.is_in_backward = before
        for (number, _), more in zip(reals, found[len(wanted) :], strict=True):
            found[number] = more if found[number] is None else found[number] + more
        del found[len(wanted) :]
        if is_grad:
            if not (allows_unused or fills) and any(x is None for x in found):
                raise RuntimeError("One of the differentiated Tensors appears to not have been used in the graph")
            return tuple(torch.zeros_like(x) if g is None and fills else g for x, g in zip(wanted, found, strict=True))
        for leaf, gradient in zip(wanted, found, strict=True):
            self.load_gradient(leaf, is_added_to=True)
            if gradient is not None:
                with torch.set_grad_enabled(bool(options.get("create_graph"))):
                    leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient
        return None

    def load_gradient(self, fake: torch.Tensor, is_added_to: bool = False) -> None:
        """Gives the fake tensor the `grad` of its real tensor, when the call first uses it."""
        real = self._recorder.originals.get(id(fake))
        if real is not None and real.is_leaf and id(real) not in self.gradients_seen:
            self.gradients_seen[id(real)] = real
            if real.grad is not None:
                self._recorder.names.add_gradient(real)
                fake.grad = self._recorder.fake_of(real.grad)
            elif is_added_to:
                self.first_gradients.append(fake)

    def hook_value(self, function: Any, args: Sequence[Any]) -> None:
        """Registers a hook on the tensor's real value. That ends a piece, so a later backward pass calls the hook."""
        fake = self._recorder.fake_of(args[0])
        if not fake.requires_grad:
            return
        slot = self._recorder.slot_of(fake)
        if slot.is_read and slot.value is None:
            self.lost_gradient = "a hook on a tensor that was used before"
            return
        (value,) = self._recorder.values_of([fake])
        with self._recorder.suspended():
            if value.requires_grad:
                function(value, *args[1:])

    def repeat_hook(self, hook: BackwardHook, method: str, hooked: Any) -> None:
        """Like `hook_value`, for the module inputs or outputs that this method of `hook` has just returned."""
        fakes = [x for x in _listed(hooked) if isinstance(x, FakeTensor)]
        if not (self._has_values and torch.is_grad_enabled() and fakes):
            return
        real_hook = self._hooks.setdefault(hook, BackwardHook(hook.module, hook.user_hooks, hook.user_pre_hooks))
        with no_torch_function():
            values = dict(zip(map(id, fakes), self._recorder.values_of(fakes), strict=True))
        with self._recorder.suspended():
            reals = getattr(real_hook, method)(tuple(values.get(id(x), x) for x in _listed(hooked)))
        for fake, real in zip(_listed(hooked), reals, strict=True):
            if isinstance(fake, FakeTensor) and real.requires_grad:
                self._recorder.slot_of(fake).value = real

    def restore_gradients(self, name: str, first: int, arguments: Any, result: Any) -> None:
        """Autograd runs a custom op with gradients off, so its steps were recorded that way. This turns them on."""
        steps = self._recorder.steps
        if not torch.is_grad_enabled():
            return
        for number, step in enumerate(steps[first:], first):
            if getattr(step.op, "namespace", "aten") != "aten":
                steps[number] = step._replace(has_gradients=True)
        results = [x for x in find(result, FakeTensor) if x.requires_grad]
        if results and self._has_values and not all(step.has_gradients for step in steps[first:]):
            self._lose_gradient(name, list(find(arguments, FakeTensor)), results, self._origins.current())

    def _lose_gradient(self, what: str, tensors: list[Any], results: list[Any], origin: Origin) -> None:
        self.lost_gradient = what
        self._recorder.add_step(autograd_nodes.link, (tensors, results), {}, results, origin)

    def start_function(self, function: Any, arguments: list[Any]) -> Callable[[Any], None]:
        """Starts an `autograd.Function`, whose forward ops are recorded as usual. Call the result when it ends."""
        with no_torch_function():
            sequence_number = next_sequence_number() - 1
            origin = self._origins.register(self._origins.new_origin(function.__name__), sequence_number)
        return functools.partial(
            self._end_function, function, arguments, origin, sequence_number, len(self._recorder.steps)
        )

    def _end_function(
        self, function: Any, arguments: list[Any], origin: Origin, sequence_number: int, first: int, returned: Any
    ) -> None:
        recorder = self._recorder
        with no_torch_function():
            steps = recorder.steps[first:]
            made = {slot for step in steps for slot in find(step.results, Slot)}
            candidates = [x for x in recorder.alive() if recorder.slot_of(x) in made] + list(find(returned, FakeTensor))
            results = list({id(x): x for x in candidates if isinstance(x.grad_fn, context_class_of(function))}.values())
            results = [x for x in results if sequence_number_of(x.grad_fn) == sequence_number]
            if not results or not self._has_values:
                return
            tensors = [recorder.fake_of(x) for x in arguments if isinstance(x, Tensor)]
            is_pure = all(
                isinstance(step.op, OpOverload) and torch.Tag.nondeterministic_seeded not in step.op.tags
                for step in steps
            )
            given = set(map(recorder.slot_of, tensors))
            has_written = any(recorder.slot_of(x) in given for x in results)
            if (
                not is_pure
                or has_written
                or any(x not in given and x.sort_key[0] != InputKind.OTHER for x in inputs_of(steps, ()))
            ):
                why = "which draws random numbers or has other inputs than its arguments"
                self._lose_gradient(f"{function.__name__}, {why}", tensors, results, origin)
                return
            if not is_library(function.__module__):
                self.backward_roots += function.backward, *(x for x in arguments if not isinstance(x, Tensor))
            attach = autograd_nodes.custom_gradient_op(function, arguments, [x.output_nr for x in results])
            recorder.add_step(attach, (tensors, results), {}, results, origin)
