"""Intercepts the PyTorch functions that a model calls. It replaces real tensors with fake ones, and notes origins."""

import contextlib
import functools
import itertools
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from .._native import Error
from . import autograd_nodes, eager_parity, scans
from .attribution import OriginTracker
from .autograd import Autograd
from .origins import Origin
from .private import FakeTensor, HigherOrderOperator, op_name
from .recorder import Recorder
from .snapshot import Snapshot
from .steps import Branch, Slot, Step, find, inputs_of, replace
from .watcher import Watcher, unwatched

LAYOUT_READERS = {"storage_offset", "stride"}
_PRINTERS = {"__format__", "__repr__"}
_COPIERS = {"__deepcopy__", "__reduce_ex__"}
_TO_NUMPY = {"__array__", "__dlpack__", "numpy"}
# Their second argument may hold a packed sequence's batch sizes, which PyTorch reads directly from memory.
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}
_UNTRACED = {"__hash__", "_version", "data_ptr"}
_WRAPPERS = {"wrap_with_autocast", "wrap_with_set_grad_enabled"}
_BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def name_of(function: Any) -> str:
    """Returns a function's name. A property's getter has the property's name, and its setter has that name and `=`."""
    name: str = getattr(function, "__name__", "op")
    if name in ("__get__", "__set__"):
        return str(getattr(function.__self__, "__name__", "attribute")) + "=" * (name == "__set__")
    return name


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """Sees each PyTorch function that the model calls.

    `has_values` says that tensors' values can be computed, as under `rp.jit`. Hooks and printing then get real tensors.
    """

    def __init__(self, recorder: Recorder, snapshot: Snapshot, has_values: bool) -> None:
        super().__init__()
        self.recorder, self.has_values = recorder, has_values
        # The modules that are running, outermost first. The watcher keeps the list up to date.
        self.modules: list[torch.nn.Module] = []
        self.origins = OriginTracker(recorder, self.modules, self.describe)
        self.autograd = Autograd(recorder, self.origins, has_values)
        self.watcher = Watcher(snapshot, self.modules, self.autograd.start_function, self.autograd.repeat_hook)
        # The first op that shows that the model is in training mode, such as a dropout.
        self.training_op: Origin | None = None
        # The function, written in Python, whose inner calls are now being traced.
        self._composite: Any = None
        # If it is a list, each function that gives tensors adds its name, its numbers and its results' shapes.
        self.path: list[tuple[Any, ...]] | None = None
        recorder.find_origin = self.origins.current
        self.watcher.context_for = functools.partial(scans.context_for, recorder)

    def describe(self, name: str, origin: Origin) -> Origin:
        """A subclass may add to the origin of a call of the function `name`."""
        return origin

    def finish(self, name: str, arguments: Any, keywords: Any, result: Any, steps: Sequence[Step]) -> Any:
        """A subclass may inspect or replace the result of a call, which recorded these steps."""
        return result

    def may_share(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether a layer that takes or gives these fake tensors may share its recording with others."""
        return True

    def share(self, path: str, recorded: str) -> bool:
        """Asks that the layer at `path` take the recording of an equal one. A subclass may refuse."""
        return True

    def __torch_function__(self, function: Any, kinds: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, keywords = name_of(function), kwargs or {}
        if any(issubclass(kind, torch.nn.parameter.UninitializedTensorMixin) for kind in kinds):
            raise Error("the model has a lazy module that is not yet initialized; call it once in eager mode")
        if name in _UNTRACED:
            return function(*args, **keywords)
        if function is torch.ops.higher_order.cond:
            return self._record_cond(*args)
        is_composite = isinstance(function, types.FunctionType) and function not in _BACKWARDS
        # PyTorch reports a C++ method as the Python method that wraps it, so the same function may come twice.
        is_composite &= function is not self._composite
        if name in _WRAPPERS or (is_composite and name not in (*_PRINTERS, *_TO_NUMPY, *_COPIERS, "register_hook")):
            before, self._composite = self._composite, function
            try:
                with self:
                    return redispatch_function(function, kinds, args, keywords)
            finally:
                self._composite = before
        with unwatched(), self.origins.user_op(name):
            if isinstance(function, HigherOrderOperator):
                raise self.origins.current().refuse(function.name())
            symbols = self.recorder.symbols
            with symbols.within(name) if symbols else contextlib.nullcontext():
                result = self._call(function, name, args, keywords)
            if self.path is not None and (
                (shapes := [x.shape for x in find(result, Tensor)]) or name in LAYOUT_READERS
            ):
                given = find((args, keywords), int | torch.SymInt | slice)
                numbers = (n for x in given for n in ((x.start, x.stop, x.step) if isinstance(x, slice) else (x,)))
                self.path.append((name, *(n for n in numbers if not isinstance(n, Tensor)), *itertools.chain(*shapes)))
            return result

    def _call(self, function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        has_nested = name in ("as_tensor", "new_tensor", "tensor") and isinstance(
            args[-1] if args else None, list | tuple
        )
        if name == "__deepcopy__":
            with torch.no_grad():
                return recorder.fake_of(args[0]).clone().requires_grad_(args[0].requires_grad)
        if name in (*_TO_NUMPY, "__reduce_ex__", "_pad_packed_sequence", "tolist") or (
            name in _PRINTERS and self.has_values
        ):
            recorder.has_given_floats |= name in _TO_NUMPY and args[0].is_floating_point()
            return recorder.on_values(function, args, kwargs)
        if has_nested and any(True for _ in find(args[-1], Tensor)):
            args = (*args[:-1], recorder.on_values(lambda data: replace(data, Tensor, Tensor.tolist), args[-1:], {}))
        if name == "data=":
            return self._set_data(*args)
        if name in ("grad", "grad=") and function is not torch.autograd.grad:
            self.autograd.load_gradient(recorder.fake_of(args[0]))
        if name == "retain_grad" and not recorder.fake_of(args[0]).is_leaf:
            self._call(Tensor.register_hook, "register_hook", (args[0], autograd_nodes.retain_grad_hook(args[0])), {})
            return None
        if name == "register_hook" and self.has_values:
            self.autograd.hook_value(function, args)
        arguments, keywords = replace((tuple(args), kwargs), Tensor, recorder.fake_of)
        if name in _RECURRENT and isinstance(args[1], Tensor) and not args[1].is_floating_point():
            arguments = (arguments[0], *recorder.values_of(arguments[1:2]), *arguments[2:])
        first = len(recorder.steps)
        if function in _BACKWARDS:
            result = self.autograd.differentiate(function, arguments, keywords)
        elif eager_parity.is_resampling(name) and not keywords:
            result = eager_parity.resample(function, arguments, lambda make: recorder.on_values(make, (), {}))
        else:
            self._mark_linear(name, args)
            arguments, keywords = eager_parity.with_factor_applied(name, arguments, keywords)
            result = function(*arguments, **keywords)
        if function not in _BACKWARDS:
            self.autograd.restore_gradients(name, first, (arguments, keywords), result)
        if recorder.symbols and arguments and isinstance(arguments[0], Tensor):
            recorder.symbols.note_result(name, arguments[0], result)
        steps = recorder.steps[first:]
        self._note_training(steps)
        result = self.finish(name, arguments, keywords, result, steps)
        if isinstance(result, FakeTensor):
            # An op that works in place, or has nothing to do, must return the same object that it was given.
            return next((x for x in find((args, kwargs), Tensor) if recorder.fake_of(x) is result), result)
        return result

    def _mark_linear(self, name: str, args: Sequence[Any]) -> None:
        module = self.modules[-1] if name == "linear" and self.modules else None
        if module is not None and self.recorder.names.is_plain_linear(module) and args[1] is module.weight:
            self.origins.add_mark("linear")

    def _note_training(self, steps: Sequence[Step]) -> None:
        for step in steps if self.modules and self.modules[-1].training else ():
            op = op_name(step.op)
            is_dropout = op in ("bernoulli", "bernoulli_", "native_dropout", "rrelu_with_noise")
            if is_dropout or (
                op == "_native_batch_norm_legit" and isinstance(step.arguments[3], Slot) and step.arguments[5]
            ):
                self.training_op = self.training_op or step.origin

    def _set_data(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise self.origins.current().refuse("assigning to .data", "is supported only with the same shape and type")
        with torch.no_grad():
            self.recorder.fake_of(target).data.copy_(self.recorder.fake_of(source))

    def _record_cond(self, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> Any:
        """Records a `torch.cond`. Everything that a branch reads becomes an operand."""
        recorder, sides, results = self.recorder, [], []
        outer = recorder.steps
        for branch in (first, second):
            recorder.steps = []
            with self:
                results.append(replace(branch(*operands), Tensor, Tensor.clone))
            sides.append((recorder.steps, [recorder.slot_of(x) for x in find(results[-1], Tensor)]))
        recorder.steps = outer
        with unwatched(), self.origins.user_op("cond"):
            if [(x.shape, x.dtype) for x in find(results[0], Tensor)] != [
                (x.shape, x.dtype) for x in find(results[1], Tensor)
            ]:
                raise self.origins.current().refuse("torch.cond", "needs branches whose results have the same types")
            inputs = list(dict.fromkeys(slot for side in sides for slot in inputs_of(*side)))
            branches = [Branch(inputs, *side) for side in sides]
            arguments = recorder.fake_of(condition), *branches, tuple(inputs)
            made = list(find(results[0], Tensor))
            recorder.add_step(torch.ops.higher_order.cond, arguments, {}, made, self.origins.current())
        return results[0]
