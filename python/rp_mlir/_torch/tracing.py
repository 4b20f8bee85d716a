"""Stands between a model's code and PyTorch's functions: gives each its origin, and fake tensors for real ones."""

import bisect
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils.hooks import BackwardHook

from .._native import Error
from . import gradients, parity
from .guards import Snapshot, is_library
from .origins import Origin, current_line, new_origin
from .recording import Recorder
from .steps import Branch, Slot, Step, find, inputs_of, replace
from .watching import Watcher

Tensor = torch.Tensor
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


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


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
        self.watcher = Watcher(snapshot, self._start_function, self._repeat_hook)
        # That of an exported program's node.
        self.given_origin: Origin | None = None
        self.has_backward = False
        # What a backward pass after the call could not follow.
        self.lost_gradient = ""
        # What the custom backward passes can read.
        self.backward_roots: list[Any] = []
        # An op that only a model in training mode makes.
        self.training_op: Origin | None = None
        # By the `id` of a real tensor whose `grad` has been read or set: it.
        self.gradients_seen: dict[int, torch.Tensor] = {}
        # Those that had none, and that nothing cleared before a backward pass.
        self.first_gradients: list[torch.Tensor] = []
        # The function that is running, with its origin once it has one, and autograd's count before it.
        self._name: str | None = None
        self._origin: Origin | None = None
        self._count = 0
        self._counts: list[int] = []
        self._origins: list[Origin] = []
        self._in_backward = False
        self._composite: Any = None
        # For each of PyTorch's `BackwardHook`s on fake tensors, one on their values.
        self._hooks: dict[BackwardHook, BackwardHook] = {}
        recorder.find_origin = self._find_origin

    def describe(self, name: str, origin: Origin) -> Origin:
        """For a subclass to add to the origin of a function."""
        return origin

    def finish(self, name: str, arguments: Any, keywords: Any, result: Any, steps: Sequence[Step]) -> Any:
        """For a subclass to see what a function gave."""
        return result

    def _new_origin(self, name: str) -> Origin:
        if self.given_origin:
            return self.given_origin
        modules, names = self.watcher.modules, self.recorder.names
        name = "to" if name in ("float", "half", "bfloat16", "double") else name
        name = name[2:-2] if name.startswith("__") else name
        return new_origin(names.of_modules(modules), name, current_line())

    def _find_origin(self) -> Origin:
        node = torch._C._current_autograd_node() if self._in_backward else None
        if node is not None and self._origins:
            origin = self._origins[max(bisect.bisect_right(self._counts, node._sequence_nr()) - 1, 0)]
            return origin._replace(
                marks=(*(x for x in origin.marks if x not in ("linear", "gradient", "backward")), "backward")
            )
        if self._name is None:
            # TorchScript calls ATen directly.
            return self._new_origin("op")
        if self._origin is None:
            self._origin = self._note(self.describe(self._name, self._new_origin(self._name)), self._count)
        return self._origin

    def _note(self, origin: Origin, count: int) -> Origin:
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
                raise self._find_origin().refuse(function.name())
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
            self._load_gradient(recorder.fake_of(args[0]))
        if name == "retain_grad" and not recorder.fake_of(args[0]).is_leaf:
            self._call(Tensor.register_hook, "register_hook", (args[0], gradients.retaining(args[0])), {})
            return None
        if name == "register_hook" and self.runs:
            self._on_real_tensor(function, args)
        arguments, keywords = replace((tuple(args), kwargs), Tensor, recorder.fake_of)
        if name in _ON_PACKED and isinstance(args[1], Tensor) and not args[1].is_floating_point():
            arguments = (arguments[0], *recorder.values_of(arguments[1:2]), *arguments[2:])
        first = len(recorder.steps)
        if function in _BACKWARDS:
            result = self._differentiate(function, arguments, keywords)
        elif parity.is_resampling(name) and not keywords:
            result = parity.resample(function, arguments, lambda make: recorder.on_values(make, (), {}))
        else:
            self._mark_linear(name, args)
            arguments, keywords = parity.with_factor_applied(name, arguments, keywords)
            result = function(*arguments, **keywords)
        if function not in _BACKWARDS:
            self._restore_gradients(name, first, (arguments, keywords), result)
        steps = recorder.steps[first:]
        self._note_training(steps)
        result = self.finish(name, arguments, keywords, result, steps)
        if isinstance(result, FakeTensor):
            # An op that works in place, or has nothing to do, gives the very tensor that it took.
            return next((x for x in find((args, kwargs), Tensor) if recorder.fake_of(x) is result), result)
        return result

    def _restore_gradients(self, name: str, first: int, arguments: Any, result: Any) -> None:
        """A library's op has autograd run it without gradients, and so it was recorded."""
        steps = self.recorder.steps
        if not torch.is_grad_enabled():
            return
        for number, step in enumerate(steps[first:], first):
            if getattr(step.op, "namespace", "aten") != "aten":
                steps[number] = step._replace(has_gradients=True)
        results = [x for x in find(result, FakeTensor) if x.requires_grad]
        if results and self.runs and not all(step.has_gradients for step in steps[first:]):
            self._lose_gradient(name, list(find(arguments, FakeTensor)), results, self._find_origin())

    def _lose_gradient(self, what: str, tensors: list[Any], results: list[Any], origin: Origin) -> None:
        self.lost_gradient = what
        self.recorder.add_step(gradients.link, (tensors, results), {}, results, origin)

    def _mark_linear(self, name: str, args: Sequence[Any]) -> None:
        module = self.watcher.modules[-1] if name == "linear" and self.watcher.modules else None
        if module is not None and self.recorder.names.is_plain_linear(module) and args[1] is module.weight:
            origin = self._find_origin()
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
            raise self._find_origin().refuse("assigning to .data", "is supported only with the same shape and type")
        with torch.no_grad():
            self.recorder.fake_of(target).data.copy_(self.recorder.fake_of(source))

    def _on_real_tensor(self, function: Any, args: Sequence[Any]) -> None:
        """The tensor ends a piece of the program, so a backward pass after the call comes by it."""
        fake = self.recorder.fake_of(args[0])
        if not fake.requires_grad:
            return
        slot = self.recorder.slot_of(fake)
        if slot.is_read and slot.value is None:
            self.lost_gradient = "a hook on a tensor that was used before"
            return
        (value,) = self.recorder.values_of([fake])
        with self.recorder.outside():
            if value.requires_grad:
                function(value, *args[1:])

    def _repeat_hook(self, hook: BackwardHook, method: str, hooked: Any) -> None:
        """Likewise for a module's inputs or outputs, which a method of `hook` has just given."""
        fakes = [x for x in _listed(hooked) if isinstance(x, FakeTensor)]
        if not (self.runs and torch.is_grad_enabled() and fakes):
            return
        twin = self._hooks.setdefault(hook, BackwardHook(hook.module, hook.user_hooks, hook.user_pre_hooks))
        with torch._C.DisableTorchFunction():
            values = dict(zip(map(id, fakes), self.recorder.values_of(fakes), strict=True))
        with self.recorder.outside():
            reals = getattr(twin, method)(tuple(values.get(id(x), x) for x in _listed(hooked)))
        for fake, real in zip(_listed(hooked), reals, strict=True):
            if isinstance(fake, FakeTensor) and real.requires_grad:
                self.recorder.slot_of(fake).value = real

    def _load_gradient(self, fake: torch.Tensor, is_added_to: bool = False) -> None:
        real = self.recorder.originals.get(id(fake))
        if real is not None and real.is_leaf and id(real) not in self.gradients_seen:
            self.gradients_seen[id(real)] = real
            if real.grad is not None:
                self.recorder.names.add_gradient(real)
                fake.grad = self.recorder.fake_of(real.grad)
            elif is_added_to:
                self.first_gradients.append(fake)

    def _differentiate(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """PyTorch passes on all but the tensors by keyword."""
        options = dict(keywords)
        is_grad = function is torch.autograd.grad
        outputs = _listed(arguments[0])
        given = next(options.pop(key) for key in ("gradient", "grad_tensors", "grad_outputs") if key in options)
        inputs = arguments[1] if is_grad else options.pop("inputs", None)
        if any(step.op is torch.ops.higher_order.cond for step in self.recorder.steps):
            raise self._find_origin().refuse("torch.cond", "is not supported before a backward pass in the same call")
        self.has_backward = True
        origin = self._find_origin()
        seeds = []
        for output, seed in zip(outputs, [None] * len(outputs) if given is None else _listed(given), strict=True):
            if seed is None and output.numel() != 1:
                raise RuntimeError("grad can be implicitly created only for scalar outputs")
            with self.making("", origin._replace(marks=("backward", "gradient"), is_cast=seed is not None)):
                seeds.append(torch.ones_like(output) if seed is None else seed.view_as(seed))
        # An `autograd.Function` links its results to the real tensors that it is given.
        leaves = gradients.leaves_of(outputs)
        wanted = (
            list({id(x): x for x in map(self.recorder.fake_of, leaves)}.values()) if inputs is None else _listed(inputs)
        )
        reals = [
            (i, real)
            for i, x in enumerate(wanted)
            if any((real := self.recorder.originals.get(id(x))) is leaf for leaf in leaves)
        ]
        allows_unused, fills = options.pop("allow_unused", True), options.pop("materialize_grads", False)
        before, self._in_backward = self._in_backward, True
        try:
            if not wanted:
                raise RuntimeError("element 0 of tensors does not require grad and does not have a grad_fn")
            found = list(
                torch.autograd.grad(outputs, [*wanted, *(x for _, x in reals)], seeds, allow_unused=True, **options)
            )
        finally:
            self._in_backward = before
        for (number, _), more in zip(reals, found[len(wanted) :], strict=True):
            found[number] = more if found[number] is None else found[number] + more
        del found[len(wanted) :]
        if is_grad:
            if not (allows_unused or fills) and any(x is None for x in found):
                raise RuntimeError("One of the differentiated Tensors appears to not have been used in the graph")
            return tuple(torch.zeros_like(x) if g is None and fills else g for x, g in zip(wanted, found, strict=True))
        for leaf, gradient in zip(wanted, found, strict=True):
            self._load_gradient(leaf, is_added_to=True)
            if gradient is not None:
                with torch.set_grad_enabled(bool(options.get("create_graph"))):
                    leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient
        return None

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
                raise self._find_origin().refuse("torch.cond", "needs branches whose results have the same types")
            inputs = list(dict.fromkeys(slot for side in sides for slot in inputs_of(*side)))
            branches = [Branch(inputs, *side) for side in sides]
            arguments = recorder.fake_of(condition), *branches, tuple(inputs)
            made = list(find(results[0], Tensor))
            recorder.add_step(torch.ops.higher_order.cond, arguments, {}, made, self._find_origin())
        return results[0]

    def _start_function(self, function: Any, arguments: list[Any]) -> Callable[[Any], None]:
        """Its forward ops are recorded like any others."""
        with torch._C.DisableTorchFunction():
            count = torch._C._autograd._get_sequence_nr() - 1
            origin = self._note(self._new_origin(function.__name__), count)
        return functools.partial(self._end_function, function, arguments, origin, count, len(self.recorder.steps))

    def _end_function(
        self, function: Any, arguments: list[Any], origin: Origin, count: int, first: int, returned: Any
    ) -> None:
        recorder = self.recorder
        with torch._C.DisableTorchFunction():
            steps = recorder.steps[first:]
            made = {slot for step in steps for slot in find(step.results, Slot)}
            candidates = [x for x in recorder.alive() if recorder.slot_of(x) in made] + list(find(returned, FakeTensor))
            results = list({id(x): x for x in candidates if isinstance(x.grad_fn, function._backward_cls)}.values())
            results = [x for x in results if x.grad_fn._sequence_nr() == count]
            if not results or not self.runs:
                return
            tensors = [recorder.fake_of(x) for x in arguments if isinstance(x, Tensor)]
            is_pure = all(
                isinstance(step.op, torch._ops.OpOverload) and torch.Tag.nondeterministic_seeded not in step.op.tags
                for step in steps
            )
            given = set(map(recorder.slot_of, tensors))
            has_written = any(recorder.slot_of(x) in given for x in results)
            if not is_pure or has_written or any(x not in given and x.rank[0] != 2 for x in inputs_of(steps, ())):
                why = "which draws random numbers or has other inputs than its arguments"
                self._lose_gradient(f"{function.__name__}, {why}", tensors, results, origin)
                return
            if not is_library(function.__module__):
                self.backward_roots += function.backward, *(x for x in arguments if not isinstance(x, Tensor))
            attach = gradients.attaching(function, arguments, [x.output_nr for x in results])
            recorder.add_step(attach, (tensors, results), {}, results, origin)
