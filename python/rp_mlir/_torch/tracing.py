"""Stands between a model's code and PyTorch's functions: gives each its origin, and fake tensors for real ones."""

import bisect
import contextlib
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, redispatch_function

from .._native import Error
from . import gradients, parity
from .autograd import Autograd
from .guards import Snapshot
from .origins import Origin, current_line, new_origin
from .recording import Recorder
from .steps import Branch, Slot, Step, find, inputs_of, replace
from .watching import Watcher

_PRINTERS = {"__format__", "__repr__"}
_COPIERS = {"__deepcopy__", "__reduce_ex__"}
_TO_NUMPY = {"__array__", "__dlpack__", "numpy"}
# Their second argument may be the sizes of a packed sequence's batches, which PyTorch reads from its memory.
_ON_PACKED = {"gru", "lstm", "rnn_relu", "rnn_tanh"}
_AS_THEY_ARE = {"__hash__", "_version", "data_ptr"}
_WRAPPERS = {"wrap_with_autocast", "wrap_with_set_grad_enabled"}
_BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def _name_of(function: Any) -> str:
    """A property goes by its own name, and its setter by that with `=`."""
    name: str = getattr(function, "__name__", "op")
    if name in ("__get__", "__set__"):
        return str(getattr(function.__self__, "__name__", "attribute")) + "=" * (name == "__set__")
    return name


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(before)


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """With `runs`, the call's values are to be had, and hooks and printing get them."""

    def __init__(self, recorder: Recorder, snapshot: Snapshot, runs: bool) -> None:
        super().__init__()
        self.recorder, self.runs = recorder, runs
        self.autograd = Autograd(self)
        self.watcher = Watcher(snapshot, self.autograd.start_function, self.autograd.repeat_hook)
        # That of an exported program's node.
        self.given_origin: Origin | None = None
        # An op that only a model in training mode makes.
        self.training_op: Origin | None = None
        # The function that is running, with its origin once it has one, and autograd's count before it.
        self._name: str | None = None
        self._origin: Origin | None = None
        self._count = 0
        self._counts: list[int] = []
        self._origins: list[Origin] = []
        self._composite: Any = None
        recorder.find_origin = self.find_origin

    def describe(self, name: str, origin: Origin) -> Origin:
        """For a subclass to add to the origin of a function."""
        return origin

    def finish(self, name: str, arguments: Any, keywords: Any, result: Any, steps: Sequence[Step]) -> Any:
        """For a subclass to see what a function gave."""
        return result

    def new_origin(self, name: str) -> Origin:
        if self.given_origin:
            return self.given_origin
        modules, names = self.watcher.modules, self.recorder.names
        name = "to" if name in ("float", "half", "bfloat16", "double") else name
        name = name[2:-2] if name.startswith("__") else name
        return new_origin(names.of_modules(modules), name, current_line())

    def find_origin(self) -> Origin:
        node = torch._C._current_autograd_node() if self.autograd.is_running else None
        if node is not None and self._origins:
            origin = self._origins[max(bisect.bisect_right(self._counts, node._sequence_nr()) - 1, 0)]
            return origin._replace(
                marks=(*(x for x in origin.marks if x not in ("linear", "gradient", "backward")), "backward")
            )
        if self._name is None:
            # TorchScript calls ATen directly.
            return self.new_origin("op")
        if self._origin is None:
            self._origin = self.note(self.describe(self._name, self.new_origin(self._name)), self._count)
        return self._origin

    def note(self, origin: Origin, count: int) -> Origin:
        """The backward nodes from this count on come from there."""
        self._counts.append(count)
        self._origins.append(origin)
        return origin

    @contextlib.contextmanager
    def making(self, name: str, origin: Origin | None = None) -> Iterator[None]:
        """The ops within are one op of the user's."""
        recorder, before = self.recorder, (self._name, self._origin, self._count, self.recorder.is_detaching)
        self._name, self._origin, self._count = name, origin, torch._C._autograd._get_sequence_nr()
        recorder.is_detaching = name in ("data", "detach", "detach_")
        # Autograd then holds no tensor that the model has seen, so those that live on are the model's to keep.
        saves = torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active()
        try:
            with (
                torch.autograd.graph.saved_tensors_hooks(self._save, self._load) if saves else contextlib.nullcontext()
            ):
                yield
        finally:
            self._name, self._origin, self._count, recorder.is_detaching = before

    def _save(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        self.recorder.saved.append(tensor.detach())
        return self.recorder.saved[-1], tensor._version

    @staticmethod
    def _load(saved: tuple[torch.Tensor, int]) -> torch.Tensor:
        if saved[0]._version != saved[1]:
            raise RuntimeError("a variable needed for gradient computation has been modified by an inplace operation")
        return saved[0]

    def __torch_function__(self, function: Any, kinds: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, keywords = _name_of(function), kwargs or {}
        if any(issubclass(kind, torch.nn.parameter.UninitializedTensorMixin) for kind in kinds):
            raise Error("the model has a lazy module that is not yet initialized; call it once in eager mode")
        if name in _AS_THEY_ARE:
            return function(*args, **keywords)
        if function is torch.ops.higher_order.cond:
            return self._choose(*args)
        is_composite = isinstance(function, types.FunctionType) and function not in _BACKWARDS
        # A method of C++ is announced as the one of Python's that wraps it.
        is_composite &= function is not self._composite
        if name in _WRAPPERS or (is_composite and name not in (*_PRINTERS, *_TO_NUMPY, *_COPIERS, "register_hook")):
            before, self._composite = self._composite, function
            try:
                with self:
                    return redispatch_function(function, kinds, args, keywords)
            finally:
                self._composite = before
        with unwatched(), self.making(name):
            if isinstance(function, torch._ops.HigherOrderOperator):
                raise self.find_origin().refuse(function.name())
            return self._call(function, name, args, keywords)

    def _call(self, function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        has_nested = name in ("as_tensor", "new_tensor", "tensor") and isinstance(
            args[-1] if args else None, list | tuple
        )
        if name == "__deepcopy__":
            with torch.no_grad():
                return recorder.fake_of(args[0]).clone().requires_grad_(args[0].requires_grad)
        if name in (*_TO_NUMPY, "__reduce_ex__", "_pad_packed_sequence", "tolist") or (name in _PRINTERS and self.runs):
            recorder.has_given_floats |= name in _TO_NUMPY and args[0].is_floating_point()
            return recorder.on_values(function, args, kwargs)
        if has_nested and any(True for _ in find(args[-1], Tensor)):
            args = (*args[:-1], recorder.on_values(lambda data: replace(data, Tensor, Tensor.tolist), args[-1:], {}))
        if name == "data=":
            return self._set_data(*args)
        if name in ("grad", "grad=") and function is not torch.autograd.grad:
            self.autograd.load_gradient(recorder.fake_of(args[0]))
        if name == "retain_grad" and not recorder.fake_of(args[0]).is_leaf:
            self._call(Tensor.register_hook, "register_hook", (args[0], gradients.retaining(args[0])), {})
            return None
        if name == "register_hook" and self.runs:
            self.autograd.hook_value(function, args)
        arguments, keywords = replace((tuple(args), kwargs), Tensor, recorder.fake_of)
        if name in _ON_PACKED and isinstance(args[1], Tensor) and not args[1].is_floating_point():
            arguments = (arguments[0], *recorder.values_of(arguments[1:2]), *arguments[2:])
        first = len(recorder.steps)
        if function in _BACKWARDS:
            result = self.autograd.differentiate(function, arguments, keywords)
        elif parity.is_resampling(name) and not keywords:
            result = parity.resample(function, arguments, lambda make: recorder.on_values(make, (), {}))
        else:
            self._mark_linear(name, args)
            arguments, keywords = parity.with_factor_applied(name, arguments, keywords)
            result = function(*arguments, **keywords)
        if function not in _BACKWARDS:
            self.autograd.restore_gradients(name, first, (arguments, keywords), result)
        steps = recorder.steps[first:]
        self._note_training(steps)
        result = self.finish(name, arguments, keywords, result, steps)
        if isinstance(result, FakeTensor):
            # An op that works in place, or has nothing to do, gives the very tensor that it took.
            return next((x for x in find((args, kwargs), Tensor) if recorder.fake_of(x) is result), result)
        return result

    def _mark_linear(self, name: str, args: Sequence[Any]) -> None:
        module = self.watcher.modules[-1] if name == "linear" and self.watcher.modules else None
        if module is not None and self.recorder.names.is_plain_linear(module) and args[1] is module.weight:
            origin = self.find_origin()
            self._origin = origin._replace(marks=(*origin.marks, "linear"))

    def _note_training(self, steps: Sequence[Step]) -> None:
        for step in steps if self.watcher.modules and self.watcher.modules[-1].training else ():
            op = getattr(step.op, "_opname", "")
            is_dropout = op in ("bernoulli", "bernoulli_", "native_dropout", "rrelu_with_noise")
            if is_dropout or (
                op == "_native_batch_norm_legit" and isinstance(step.arguments[3], Slot) and step.arguments[5]
            ):
                self.training_op = self.training_op or step.origin

    def _set_data(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise self.find_origin().refuse("assigning to .data", "is supported only with the same shape and type")
        with torch.no_grad():
            self.recorder.fake_of(target).data.copy_(self.recorder.fake_of(source))

    def _choose(self, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> Any:
        """`torch.cond`. Its branches take all that they read as operands."""
        recorder, sides, results = self.recorder, [], []
        outer = recorder.steps
        for branch in (first, second):
            recorder.steps = []
            with self:
                results.append(replace(branch(*operands), Tensor, Tensor.clone))
            sides.append((recorder.steps, [recorder.slot_of(x) for x in find(results[-1], Tensor)]))
        recorder.steps = outer
        with unwatched(), self.making("cond"):
            if [(x.shape, x.dtype) for x in find(results[0], Tensor)] != [
                (x.shape, x.dtype) for x in find(results[1], Tensor)
            ]:
                raise self.find_origin().refuse("torch.cond", "needs branches whose results have the same types")
            inputs = list(dict.fromkeys(slot for side in sides for slot in inputs_of(*side)))
            branches = [Branch(inputs, *side) for side in sides]
            arguments = recorder.fake_of(condition), *branches, tuple(inputs)
            made = list(find(results[0], Tensor))
            recorder.add_step(torch.ops.higher_order.cond, arguments, {}, made, self.find_origin())
        return results[0]
