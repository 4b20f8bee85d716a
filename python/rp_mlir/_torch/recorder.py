"""Records the ATen ops of a call, which runs on fake tensors. The model's own tensors are left untouched.

A "setting" is a small buffer or constant, or a tensor that is computed from those alone. The model's Python code may
branch on a setting's value, as it may on a Python number, and the recording stays valid until that value changes.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .._native import Error
from . import eager_parity
from .builder import Input
from .models import ModelNames, check_plain
from .origins import Origin, current_line, new_origin
from .private import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    OpOverload,
    TorchDispatchMode,
    are_functorch_transforms_active,
    backward_hooks_of,
    copy_lazy_signs,
    dispatch_keys,
    is_functorch_wrapped_tensor,
    no_torch_function,
    op_name,
    plain_dispatch,
    schema_of,
    storage_key,
    version_of,
)
from .steps import InputKind, Replay, Slot, Step, find, is_draw, replace
from .symbols import Symbols

aten = torch.ops.aten
# The most elements that a buffer or constant may have to be a setting.
_MAX_SETTING_SIZE = 4096
# These ops give a Python value or a shape that depends on data. They compute no float, so PyTorch may run them.
_DATA_DEPENDENT_OPS = {
    "_local_scalar_dense",
    "_pack_padded_sequence",
    "_unique",
    "_unique2",
    "allclose",
    "bincount",
    "equal",
}
_DATA_DEPENDENT_OPS |= {"nonzero", "repeat_interleave", "unique_consecutive", "unique_dim"}


def _is_mask(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype in (torch.bool, torch.uint8)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Appends a step for each ATen op. When the model's code needs values, it calls `compute` with their slots."""

    def __init__(
        self, names: ModelNames, compute: Callable[[Sequence[Slot]], Sequence[torch.Tensor]], symbols: Symbols | None
    ) -> None:
        super().__init__()
        self.names, self._compute, self.symbols = names, compute, symbols
        # How often the model's code has needed values.
        self.reads = 0
        self.steps: list[Step] = []
        # Returns the origin of the op that is being recorded.
        self.find_origin: Callable[[], Origin] = lambda: new_origin("", "op", current_line())
        # Whether a `detach` is the user's. Autograd makes others, which only copy a handle.
        self.is_detaching = True
        # The slot of each real tensor that the model holds, by its `id`. `held` has those that also have a fake.
        self.held_slots: dict[int, Slot] = {}
        self.held: dict[int, tuple[torch.Tensor, FakeTensor]] = {}
        # The real tensor for each of those fakes and for each argument's fake, by the fake's `id`.
        self.originals: dict[int, torch.Tensor] = {}
        # The fake tensors that autograd has saved.
        self.saved: list[FakeTensor] = []
        # The storages that have been written, by their keys. A storage that was freed could pass its key to another.
        self.written: dict[int, object] = {}
        # Each real setting, with a copy of it from before the call.
        self.settings: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.has_read_settings = False
        self.has_given_floats = self.has_drawn = False
        self._fakes = FakeTensorMode(
            allow_non_fake_inputs=True, static_shapes=True, shape_env=symbols and symbols.environment
        )
        self._made: list[weakref.ref[FakeTensor]] = []
        self._keys = dispatch_keys()
        # The steps that read only settings, their results in eager mode, and the storages that are not settings.
        self._setting_steps: list[Step] = []
        self._setting_values = Replay()
        self._varying: dict[int, object] = {}

    def slot_of(self, fake: torch.Tensor) -> Slot:
        owner, slot = vars(fake).get("_rp", (None, None))
        if owner is not self._fakes:
            raise Error(
                self.find_origin().describe(
                    "a tensor comes from another thread or another trace, which rp cannot record"
                )
            )
        assert isinstance(slot, Slot)
        return slot

    def bind(self, fake: FakeTensor, slot: Slot) -> Slot:
        if "_rp" not in vars(fake):
            self._made.append(weakref.ref(fake))
        vars(fake)["_rp"] = self._fakes, slot
        return slot

    def alive(self) -> list[FakeTensor]:
        """Returns the fake tensors that something other than this recorder holds, newest first."""
        self._made = [made for made in self._made if made() is not None]
        own = {*self.originals, *map(id, self.saved)}
        return [fake for made in reversed(self._made) if (fake := made()) is not None and id(fake) not in own]

    def is_setting(self, fake: torch.Tensor) -> bool:
        return storage_key(fake) not in self._varying

    def _mark_varying(self, fake: torch.Tensor) -> None:
        # Holding the storage keeps another one from getting its key.
        self._varying[storage_key(fake)] = fake.untyped_storage()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Suspends recording, so that ops run on real tensors. Autocast is off, as its casts are already recorded."""
        with plain_dispatch(self._keys), torch.autocast("cpu", enabled=False):
            yield

    def detach(self, tensor: torch.Tensor) -> torch.Tensor:
        """Records a `detach` within one of the user's ops."""
        before, self.is_detaching = self.is_detaching, True
        detached = tensor.detach()
        self.is_detaching = before
        return detached

    def saving_aliases(self) -> Any:
        """Returns a context in which autograd saves an alias of each tensor, and not the tensor itself.

        A fake tensor that is still alive after the call is then one that the model has kept.
        """
        if not torch.is_grad_enabled() or are_functorch_transforms_active():
            return contextlib.nullcontext()
        return torch.autograd.graph.saved_tensors_hooks(self._save, self._load)

    def _save(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        self.saved.append(tensor.detach())
        return self.saved[-1], version_of(tensor)

    @staticmethod
    def _load(saved: tuple[torch.Tensor, int]) -> torch.Tensor:
        if version_of(saved[0]) != saved[1]:
            raise RuntimeError("a variable needed for gradient computation has been modified by an inplace operation")
        return saved[0]

    def new_fake(self, like: Any, slot: Slot) -> FakeTensor:
        """Returns a fake tensor for a slot that a step computes. `like` gives its layout. Call it while suspended."""
        meta = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
        fake = FakeTensor(self._fakes, meta.requires_grad_(like.requires_grad), torch.device("cpu"))
        fake = _NonLeaf.apply(fake) if like.requires_grad else fake
        self.bind(fake, slot)
        self._mark_varying(fake)
        return fake

    def new_input(self, slot: Slot, is_setting: bool = False, like: torch.Tensor | None = None) -> FakeTensor:
        """Returns a new fake tensor for a slot that has a value. A meta tensor `like` gives it another shape."""
        real = slot.value
        assert real is not None and slot.input
        with self.suspended(), torch.inference_mode(False):
            check_plain(real, slot.input.name)
            if like is None:
                count = real.untyped_storage().nbytes() // real.itemsize
                memory = torch.empty(count, dtype=real.dtype, device="meta")
                like = memory.as_strided(real.shape, real.stride(), real.storage_offset())
            meta = like.detach()
            copy_lazy_signs(real, meta)
            fake = FakeTensor(self._fakes, meta.requires_grad_(real.requires_grad), real.device)
            # Autograd refuses in-place changes to a leaf, so the fake is a leaf only if the real tensor is.
            fake = fake if real.is_leaf else _NonLeaf.apply(fake)
            self.bind(fake, slot)
            if is_setting:
                self.settings.append((real, self._setting_values.value_of(slot).clone()))
            else:
                self._mark_varying(fake)
            for hook in backward_hooks_of(real) if real.is_leaf else ():
                fake.register_hook(hook)
        return fake

    def held_slot(self, tensor: torch.Tensor) -> Slot:
        """Returns the slot of a real tensor that the model holds."""
        if id(tensor) not in self.held_slots:
            name, sort_key = self.names.of_tensor(tensor)
            stored, is_step_count = self.names.stored.get(id(tensor)), id(tensor) in self.names.step_counts
            is_site = not is_step_count and not (stored is not None and stored.is_quantized)
            slot = Slot(tensor, Input(name, is_site, is_weight=True), sort_key, True, is_step_count=is_step_count)
            self.held_slots[id(tensor)] = slot
        return self.held_slots[id(tensor)]

    def fake_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor) or is_functorch_wrapped_tensor(tensor):
            return tensor
        if id(tensor) not in self.held:
            with no_torch_function():
                is_small = tensor.numel() <= _MAX_SETTING_SIZE and id(tensor) not in self.names.stored
                is_setting = is_small and not tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter)
            fake = self.new_input(self.held_slot(tensor), is_setting)
            self.held[id(tensor)], self.originals[id(fake)] = (tensor, fake), tensor
        return self.held[id(tensor)][1]

    def values_of(self, fakes: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        slots = list(map(self.slot_of, fakes))
        self.reads += 1
        with self.suspended():
            if not all(map(self.is_setting, fakes)):
                return self._compute(slots)
            self.has_read_settings = True
            self._setting_values.catch_up(self._setting_steps)
            return list(map(self._setting_values.value_of, slots))

    def reads_what_it_writes(self) -> bool:
        """Whether the call reads settings' values and also changes a setting, so that the next call may differ."""
        held = (fake for _, fake in self.held.values() if self.is_setting(fake))
        return self.has_read_settings and any(storage_key(fake) in self.written for fake in held)

    def on_values(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Runs the function on real tensors. The tensors that it returns become new inputs of the program."""
        fakes = [self.fake_of(x) for x in find((arguments, keywords), torch.Tensor)]
        values, is_setting = iter(self.values_of(fakes)), all(map(self.is_setting, fakes))
        arguments, keywords = replace((arguments, keywords), torch.Tensor, lambda _: next(values))
        with self.suspended():
            result = function(*arguments, **keywords)
        input = Input("value", is_site=False, is_weight=is_setting)
        return replace(
            result,
            torch.Tensor,
            lambda value: self.new_input(Slot(value, input, (InputKind.OTHER, 0), is_setting), is_setting),
        )

    def add_step(self, op: Any, arguments: Any, keywords: Any, result: Any, origin: Origin) -> None:
        """Records a call of `op`. The arguments and the result hold fake tensors."""
        read = list(find((arguments, keywords), torch.Tensor))
        slots = list(map(self.slot_of, read))
        for slot in slots:
            slot.is_read = True
        is_random = is_draw(op, arguments, keywords)
        is_fixed = all(slot.is_fixed for slot in slots) and not is_random
        if is_step_count := bool(slots) and all(slot.is_step_count for slot in slots):
            origin = origin._replace(marks=(*origin.marks, "upcast"))
        # PyTorch computes the settings, and cannot run rp's own ops.
        is_setting = isinstance(op, OpOverload) and op.namespace != "rp" and not is_random
        is_setting = is_setting and all(map(self.is_setting, read))
        is_setting = is_setting and not (self.symbols and [*find((arguments, keywords), torch.SymInt | torch.SymFloat)])
        given = replace((tuple(arguments), keywords), torch.Tensor, self.slot_of)
        taken = set(map(id, read)) if isinstance(op, OpOverload) else ()

        def bind(fake: FakeTensor) -> Slot | None:
            if not is_setting:
                self._mark_varying(fake)
            return None if id(fake) in taken else self.bind(fake, Slot(is_fixed=is_fixed, is_step_count=is_step_count))

        results = replace(list(result) if isinstance(result, tuple) else result, torch.Tensor, bind)
        step = Step(op, given[0], given[1], results, origin, torch.is_grad_enabled())
        self.steps.append(step)
        if is_setting:
            self._setting_steps.append(step)
        for fake in written_by(op, arguments, keywords):
            self.written[storage_key(fake)] = fake.untyped_storage()
            if self.symbols:
                self.symbols.note_write(fake)
            self.slot_of(fake).is_fixed &= is_fixed
            if not is_setting:
                self._mark_varying(fake)

    def add_clone(self, fake: torch.Tensor, origin: Origin) -> Slot:
        """Records a `clone` whose result the model will not see."""
        slot = self.slot_of(fake)
        slot.is_read, copy = True, Slot(is_fixed=slot.is_fixed, is_step_count=slot.is_step_count)
        self.steps.append(Step(aten.clone.default, (slot,), {}, copy, origin, torch.is_grad_enabled()))
        return copy

    def __torch_dispatch__(self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with no_torch_function():
            if op is torch.ops.prim.device.default or op.namespace == "profiler":
                return op(*args, **kwargs or {})
            if op is aten.lift_fresh.default:
                op = aten.clone.default
                if self.has_given_floats and args[0].is_floating_point():
                    why = "passes floats to NumPy and then makes a float tensor, and rp cannot round NumPy's work"
                    raise Error(self.find_origin().describe(f"the model {why}"))
            arguments, keywords = replace((tuple(args), kwargs or {}), torch.Tensor, self.fake_of)
            result = self._record(op, arguments, keywords)
            # An op that works in place must return the same object that it was given.
            return args[0] if args and result is arguments[0] else result

    def _record(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if op is aten.masked_select.default:
            shape = torch.broadcast_shapes(*(x.shape for x in arguments))
            x, mask = (self._record(aten.expand.default, (x, list(shape or (1,))), {}) for x in arguments)
            op, arguments = aten.index.Tensor, (x, [mask])
        if op is aten.index.Tensor or (op_name(op).startswith(("index_put", "_index_put")) and len(arguments[1]) > 1):
            arguments = (
                arguments[0],
                [x for index in arguments[1] for x in self._mask_to_indices(index)],
                *arguments[2:],
            )
        op = {aten._is_all_true.default: aten.all.default, aten._is_any_true.default: aten.any.default}.get(op, op)
        if op is aten.multinomial.default or keywords.get("generator") is not None:
            return self._draw(op, arguments, keywords)
        origin = self.find_origin()
        if attempt := eager_parity.dtype_check(op, arguments, keywords, origin):
            with self.suspended():
                attempt()
        try:
            with self._fakes:
                result = op(*arguments, **keywords)
        except (DataDependentOutputException, DynamicOutputShapeException):
            if op_name(op) not in _DATA_DEPENDENT_OPS or (
                op_name(op) == "bincount" and len([*find(arguments, torch.Tensor)]) > 1
            ):
                raise origin.refuse(op) from None
            return self.on_values(op, arguments, keywords)
        if op is aten.detach.default and not self.is_detaching:
            self.bind(result, self.slot_of(arguments[0]))
        elif schema_of(op).is_mutable or not schema_of(op).returns or any(True for _ in find(result, torch.Tensor)):
            self.add_step(op, arguments, keywords, result, origin)
        return result

    def _draw(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Lets PyTorch run a random op that has its own generator, or probabilities that the model has computed."""
        fakes = list(find(arguments, torch.Tensor))
        values = iter(self.values_of(fakes))
        with self.suspended():
            sample = op(*replace(tuple(arguments), torch.Tensor, lambda _: next(values).detach().clone()), **keywords)
        self.has_drawn = True
        fake = self.new_input(Slot(sample, Input("random"), (InputKind.OTHER, 0)))
        return self._record(aten.copy_.default, (arguments[0], fake), {}) if schema_of(op).is_mutable else fake

    def _mask_to_indices(self, index: Any) -> Sequence[Any]:
        if not _is_mask(index):
            return [index]
        return list(self.on_values(lambda mask: [x.contiguous() for x in mask.nonzero(as_tuple=True)], (index,), {}))


class _NonLeaf(torch.autograd.Function):  # type: ignore[misc]
    """Stands for the autograd graph that computed an argument."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error(
            "backward() inside the model cannot reach the graph that computed an argument; detach that argument"
        )


def written_by(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Iterator[torch.Tensor]:
    if isinstance(op, OpOverload) and schema_of(op).is_mutable:
        for number, parameter in enumerate(schema_of(op).arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                yield from find(
                    arguments[number] if number < len(arguments) else keywords.get(parameter.name), torch.Tensor
                )
