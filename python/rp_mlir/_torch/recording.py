"""Records the ATen ops of a call, which runs on fake tensors. The model's own tensors stay where and as they are."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .._native import Error
from . import parity
from .lowering import storage_key
from .models import Names, check_plain
from .origins import Origin, current_line, new_origin
from .program import Input
from .steps import Replay, Slot, Step, find, replace

aten = torch.ops.aten
# What depends on such a buffer or constant alone may steer the model's Python code, as a Python number may.
_MOST_IN_SETTING = 4096
# They compute no float, and give a Python value or a shape that depends on their operands' values.
_READERS = {"_local_scalar_dense", "_pack_padded_sequence", "_unique", "_unique2", "allclose", "bincount", "equal"}
_READERS |= {"nonzero", "repeat_interleave", "unique_consecutive", "unique_dim"}


def _is_mask(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype in (torch.bool, torch.uint8)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """`compute` gives values to the slots that are passed to it, when the model's code needs them."""

    def __init__(self, names: Names, compute: Callable[[Sequence[Slot]], Sequence[torch.Tensor]]) -> None:
        super().__init__()
        self.names, self._compute = names, compute
        self.steps: list[Step] = []
        # Gives the origin of the op that is being made.
        self.find_origin: Callable[[], Origin] = lambda: new_origin("", "op", current_line())
        # Whether a `detach` is the user's. Autograd makes others, which only copy a handle.
        self.is_detaching = True
        # By the `id` of each tensor that the model holds: it, and the fake one that stands for it.
        self.mirrors: dict[int, tuple[torch.Tensor, FakeTensor]] = {}
        # By the `id` of such a fake tensor, or of one that stands for an argument: the real one.
        self.originals: dict[int, torch.Tensor] = {}
        # The fake tensors that autograd has saved.
        self.saved: list[FakeTensor] = []
        # The keys of the storages that have been written.
        self.written: set[int] = set()
        # Each setting with a copy from before the call, and whether the code has read the value of any.
        self.settings: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.has_read_settings = False
        self.has_given_floats = self.has_drawn = False
        self._fakes = FakeTensorMode(allow_non_fake_inputs=True)
        self._made: list[weakref.ref[FakeTensor]] = []
        self._keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
        # The steps on settings alone, and the storages that depend on anything else.
        self._plain_steps: list[Step] = []
        self._plain = Replay()
        self._varying: dict[int, object] = {}

    def slot_of(self, fake: torch.Tensor) -> Slot:
        owner, slot = vars(fake).get("_rp", (None, None))
        if owner is not self._fakes:
            raise Error(
                self.find_origin().describe(
                    "a tensor comes from another thread or trace, and rp records this one alone"
                )
            )
        assert isinstance(slot, Slot)
        return slot

    def bind(self, fake: FakeTensor, slot: Slot) -> Slot:
        if "_rp" not in vars(fake):
            self._made.append(weakref.ref(fake))
        fake._rp = self._fakes, slot
        return slot

    def alive(self) -> list[FakeTensor]:
        """Those that something else than this recorder holds, the newest first."""
        self._made = [made for made in self._made if made() is not None]
        own = {*self.originals, *map(id, self.saved)}
        return [fake for made in reversed(self._made) if (fake := made()) is not None and id(fake) not in own]

    def is_setting(self, fake: torch.Tensor) -> bool:
        return storage_key(fake) not in self._varying

    def _vary(self, fake: torch.Tensor) -> None:
        # The storage is held, so that no other takes its key.
        self._varying[storage_key(fake)] = fake.untyped_storage()

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """As it was before the call, but for autocast, whose casts have been recorded."""
        with contextlib.ExitStack() as stack:
            for _ in range(torch._C._len_torch_function_stack()):
                stack.callback(torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack())
            while hooks := torch._C._autograd._top_saved_tensors_default_hooks(True):
                torch._C._autograd._pop_saved_tensors_default_hooks()
                stack.callback(torch._C._autograd._push_saved_tensors_default_hooks, *hooks)
            stack.enter_context(temporarily_clear_interpreter_stack())
            stack.enter_context(_disable_current_modes())
            stack.enter_context(no_python_dispatcher())
            stack.enter_context(torch._C._ForceDispatchKeyGuard(*self._keys))
            stack.enter_context(torch.autocast("cpu", enabled=False))
            yield

    def stand_in(self, real: torch.Tensor, input: Input, rank: tuple[int, int], is_setting: bool = False) -> FakeTensor:
        """A new fake tensor, whose slot has the value `real`."""
        with self.outside(), torch.inference_mode(False):
            check_plain(real, input.name)
            count = real.untyped_storage().nbytes() // real.itemsize
            memory = torch.empty(count, dtype=real.dtype, device="meta")
            meta = memory.as_strided(real.shape, real.stride(), real.storage_offset()).detach()
            torch._C._set_conj(meta, real.is_conj())
            torch._C._set_neg(meta, real.is_neg())
            fake = FakeTensor(self._fakes, meta.requires_grad_(real.requires_grad), real.device)
            # Only a leaf may not be changed in place.
            fake = fake if real.is_leaf else _AsResult.apply(fake)
            slot = self.bind(fake, Slot(real, input, rank, input.is_weight))
            if is_setting:
                self.settings.append((real, self._plain.value_of(slot).clone()))
            else:
                self._vary(fake)
            for hook in (real._backward_hooks or {}).values() if real.is_leaf else ():
                fake.register_hook(hook)
        return fake

    def fake_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return tensor
        if id(tensor) not in self.mirrors:
            name, rank = self.names.of_tensor(tensor)
            with torch._C.DisableTorchFunction():
                is_small = tensor.numel() <= _MOST_IN_SETTING
                is_setting = is_small and not tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter)
            is_count = id(tensor) in self.names.counts
            fake = self.stand_in(tensor, Input(name, not is_count, is_weight=True), rank, is_setting)
            self.slot_of(fake).is_count = is_count
            self.mirrors[id(tensor)], self.originals[id(fake)] = (tensor, fake), tensor
        return self.mirrors[id(tensor)][1]

    def values_of(self, fakes: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        slots = list(map(self.slot_of, fakes))
        with self.outside():
            if not all(map(self.is_setting, fakes)):
                return self._compute(slots)
            self.has_read_settings = True
            self._plain.catch_up(self._plain_steps)
            return list(map(self._plain.value_of, slots))

    def reads_what_it_writes(self) -> bool:
        """Whether a setting has changed, so that the code might read another value at the next call."""
        held = (fake for _, fake in self.mirrors.values() if self.is_setting(fake))
        return self.has_read_settings and any(storage_key(fake) in self.written for fake in held)

    def on_values(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Runs it on real tensors. Those that it gives become new inputs."""
        fakes = [self.fake_of(x) for x in find((arguments, keywords), torch.Tensor)]
        values, is_setting = iter(self.values_of(fakes)), all(map(self.is_setting, fakes))
        arguments, keywords = replace((arguments, keywords), torch.Tensor, lambda _: next(values))
        with self.outside():
            result = function(*arguments, **keywords)
        input = Input("value", is_site=False, is_weight=is_setting)
        return replace(result, torch.Tensor, lambda value: self.stand_in(value, input, (2, 0), is_setting))

    def add_step(self, op: Any, arguments: Any, keywords: Any, result: Any, origin: Origin) -> None:
        """`result` holds the fake tensors that it gives."""
        read = list(find((arguments, keywords), torch.Tensor))
        slots = list(map(self.slot_of, read))
        for slot in slots:
            slot.is_read = True
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        is_fixed = all(slot.is_fixed for slot in slots) and not is_random
        if is_count := bool(slots) and all(slot.is_count for slot in slots):
            origin = origin._replace(marks=(*origin.marks, "upcast"))
        is_plain = isinstance(op, torch._ops.OpOverload) and not is_random and all(map(self.is_setting, read))
        given = replace((tuple(arguments), keywords), torch.Tensor, self.slot_of)
        taken = set(map(id, read)) if isinstance(op, torch._ops.OpOverload) else ()

        def bind(fake: FakeTensor) -> Slot | None:
            if not is_plain:
                self._vary(fake)
            return None if id(fake) in taken else self.bind(fake, Slot(is_fixed=is_fixed, is_count=is_count))

        results = replace(list(result) if isinstance(result, tuple) else result, torch.Tensor, bind)
        step = Step(op, given[0], given[1], results, origin, torch.is_grad_enabled())
        self.steps.append(step)
        if is_plain:
            self._plain_steps.append(step)
        for fake in _written_by(op, arguments, keywords):
            self.written.add(storage_key(fake))
            self.slot_of(fake).is_fixed &= is_fixed
            if not is_plain:
                self._vary(fake)

    def __torch_dispatch__(self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if op is torch.ops.prim.device.default or op.namespace == "profiler":
                return op(*args, **kwargs or {})
            if op is aten.lift_fresh.default:
                op = aten.clone.default
                if self.has_given_floats and args[0].is_floating_point():
                    why = "makes a tensor of floats after NumPy was given the model's, and rp cannot round NumPy's work"
                    raise Error(self.find_origin().describe(f"the model {why}"))
            arguments, keywords = replace((tuple(args), kwargs or {}), torch.Tensor, self.fake_of)
            result = self._make(op, arguments, keywords)
            # An op that works in place must give its operand itself.
            return args[0] if args and result is arguments[0] else result

    def _make(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if op is aten.masked_select.default:
            shape = torch.broadcast_shapes(*(x.shape for x in arguments))
            x, mask = (self._make(aten.expand.default, (x, list(shape or (1,))), {}) for x in arguments)
            op, arguments = aten.index.Tensor, (x, [mask])
        if op is aten.index.Tensor or (op._opname.startswith(("index_put", "_index_put")) and len(arguments[1]) > 1):
            arguments = (arguments[0], [x for index in arguments[1] for x in self._places_of(index)], *arguments[2:])
        op = {aten._is_all_true.default: aten.all.default, aten._is_any_true.default: aten.any.default}.get(op, op)
        if op is aten.multinomial.default or keywords.get("generator") is not None:
            return self._draw(op, arguments, keywords)
        origin = self.find_origin()
        if attempt := parity.check_types(op, arguments, keywords, origin):
            with self.outside():
                attempt()
        try:
            with self._fakes:
                result = op(*arguments, **keywords)
        except (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException):
            if op._opname not in _READERS or (op._opname == "bincount" and len([*find(arguments, torch.Tensor)]) > 1):
                raise origin.refuse(op) from None
            return self.on_values(op, arguments, keywords)
        if op is aten.detach.default and not self.is_detaching:
            self.bind(result, self.slot_of(arguments[0]))
        elif op._schema.is_mutable or not op._schema.returns or any(True for _ in find(result, torch.Tensor)):
            self.add_step(op, arguments, keywords, result, origin)
        return result

    def _draw(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """PyTorch itself draws from a generator of the model's own, or by chances that the model has computed."""
        fakes = list(find(arguments, torch.Tensor))
        values = iter(self.values_of(fakes))
        with self.outside():
            sample = op(*replace(tuple(arguments), torch.Tensor, lambda _: next(values).detach().clone()), **keywords)
        self.has_drawn = True
        fake = self.stand_in(sample, Input("random"), (2, 0))
        return self._make(aten.copy_.default, (arguments[0], fake), {}) if op._schema.is_mutable else fake

    def _places_of(self, index: Any) -> Sequence[Any]:
        if not _is_mask(index):
            return [index]
        return list(self.on_values(lambda mask: [x.contiguous() for x in mask.nonzero(as_tuple=True)], (index,), {}))


class _AsResult(torch.autograd.Function):  # type: ignore[misc]
    """Stands for the graph that lies behind an argument."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error("backward() within the model cannot go on into the graph behind one of its arguments; detach it")


def _written_by(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Iterator[torch.Tensor]:
    if isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable:
        for number, parameter in enumerate(op._schema.arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                yield from find(
                    arguments[number] if number < len(arguments) else keywords.get(parameter.name), torch.Tensor
                )
