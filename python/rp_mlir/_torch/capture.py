"""Runs a model's Python code once, and records what it computes."""

import contextlib
import functools
import gc
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from .._core.forks import no_fork
from .._native import Error
from . import structures
from .autograd import SkippedLayers
from .builder import Input
from .layers import Layers
from .lowering import memory_order
from .models import Call, ModelNames, named_tensors, names_by_id
from .origins import new_origin
from .private import FakeTensor, compiling_state, enable_python_dispatcher, make_real, storage_key
from .recorder import Recorder
from .snapshot import Snapshot
from .stand_ins import cache_class
from .steps import InputKind, Replay, Slot, Step, expanded, replace
from .symbols import Symbols
from .tracer import Tracer
from .upcasts import UpcastProbe, Upcasts
from .watcher import unwatched

Compute = Callable[[Sequence[Slot]], Sequence[torch.Tensor]]
Result = TypeVar("Result")

_lock = threading.RLock()
_running = threading.local()


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Lets one thread trace at a time, because PyTorch's tracing has process-wide state."""
    with no_fork, _lock:
        yield


def active() -> Any:
    """Returns the capture that is running on this thread, or None."""
    return getattr(_running, "capture", None)


def _caches_in(value: Any) -> list[Any]:
    """Returns the parts of a result that `transformers` keeps for the next call."""
    if isinstance(value, cache_class()):
        return [value]
    if isinstance(value, Mapping):
        named = [x for key, x in value.items() if key in ("cache_params", "mems", "past_key_values")]
        return named + _caches_in(list(value.values()))
    return [x for each in value for x in _caches_in(each)] if isinstance(value, list | tuple) else []


class Capture:
    """Records one call. When the model's Python code needs tensors' values, it calls `compute`.

    With `symbols`, the model sees those in place of the call's numbers.
    """

    def __init__(
        self, call: Call, options: Mapping[str, Any], compute: Compute, symbols: Symbols | None = None
    ) -> None:
        self.call, self._options, self._symbols = call, options, symbols
        # Whether what the model prints is dropped.
        self.is_muted = False
        self.snapshot = Snapshot()
        self.snapshot.add(call.model, *call.given.skeleton.shared)
        self.recorder = Recorder(ModelNames(call.model, call.given.skeleton.shared), compute, symbols)
        self.tracer: Tracer
        # The slots and the fakes of the call's tensors.
        self.given: list[Slot] = []
        self.given_fakes: list[FakeTensor] = []
        # The slots of the results, their names, and whether each is part of a cache.
        self.outputs: list[Slot] = []
        self.output_names: list[str] = []
        self.are_cached: list[bool] = []
        self.need_gradients: list[bool] = []
        # The numbers of the call's integers that the model has changed.
        self.changed_integers: list[int] = []
        # The slots of the call's tensors that it has changed in place.
        self.changed_tensors: list[Slot] = []

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        has_gradients, keeps_casts = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, _running, "capture", active())
            _running.capture = self
            stack.callback(torch.set_autocast_cache_enabled, keeps_casts)
            torch.set_autocast_cache_enabled(False)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(has_gradients))
            # Models then take the paths that they take under `torch.export`, and `torch.compile` is bypassed.
            stack.enter_context(compiling_state())
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            # Without oneDNN, recurrent layers are made of plain ops.
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            stack.enter_context(enable_python_dispatcher())
            stack.enter_context(self.recorder)
            yield

    def _call_model(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        with Layers(self.tracer, self.snapshot).intercepting(), self.tracer, self.tracer.watcher.watching():
            return self.call.model(*arguments, **keywords)

    def symbolic_arguments(self) -> tuple[list[torch.Tensor | None], tuple[Any, ...]]:
        """Returns a meta tensor for each of the call's tensors if sizes are symbolic, and the call's integers."""
        given = self.call.given
        if not self._symbols:
            return [None] * len(given.tensors), given.skeleton.integers
        numbers, likes = iter(self._symbols.given), list[torch.Tensor | None]()
        with self._symbols.within(""), torch.inference_mode(False):
            for x in given.tensors:
                shape, order = list(itertools.islice(numbers, x.ndim)), memory_order(x) or list(range(x.ndim))
                likes.append(torch.empty_permuted(shape, order, dtype=x.dtype, device="meta"))
        return likes, tuple(numbers)

    def record(self, tracer: Tracer) -> None:
        """Runs the model. It also notes changes within the arguments, such as a language model makes to its cache."""
        call, recorder, self.tracer = self.call, self.recorder, tracer
        inputs = map(Input, call.names(), [True] * len(call.given.tensors), call.weights(self._options))
        likes, integers = self.symbolic_arguments()
        fakes = [
            recorder.new_input(Slot(x, input, (InputKind.ARGUMENT, i), input.is_weight), like=like)
            for i, (x, input, like) in enumerate(zip(call.given.tensors, inputs, likes, strict=True))
        ]
        self.given, self.given_fakes = list(map(recorder.slot_of, fakes)), fakes
        recorder.originals |= zip(map(id, fakes), call.given.tensors, strict=True)
        arguments, keywords = call.given.skeleton._replace(integers=integers).fill(fakes)
        containers = structures.Flattened((arguments, keywords)).containers
        before = list(map(structures.contents, containers))
        with self._tracing():
            result = self._call_model(arguments, keywords)
            changed = {
                i: structures.contents(x) for i, x in enumerate(containers) if structures.has_changed(x, before[i])
            }
            parts = structures.Flattened((result, changed), containers)
            self.skeleton = parts.skeleton
            self.changed_tensors = [recorder.slot_of(x) for x in fakes if storage_key(x) in recorder.written]
            if changed and not self._symbols:
                after = structures.Flattened((arguments, keywords)).skeleton.integers
                pairs = enumerate(zip(integers, after, strict=True)) if len(after) == len(integers) else ()
                self.changed_integers = [number for number, (old, new) in pairs if old != new]
            known = names_by_id(Call(call.model, arguments, keywords).named_arguments(), "") | names_by_id(
                result, "result"
            )
            cached = {id(x) for _, x in named_tensors(_caches_in((result, arguments, keywords)), "")}
            for number, tensor in enumerate(parts.tensors):
                self.add_output(tensor, known.get(id(tensor), f"result.{number}"), id(tensor) in cached)

    def add_output(self, tensor: torch.Tensor, name: str, is_cached: bool = False) -> None:
        # Without the clone, AOTAutograd would return a view of an input directly, and so unrounded.
        fake = self.recorder.fake_of(tensor)
        self.outputs.append(self.recorder.add_clone(fake, new_origin("", "clone", None)))
        self.need_gradients.append(fake.requires_grad and torch.is_grad_enabled())
        self.output_names.append(name)
        self.are_cached.append(is_cached)

    def zeros_like(self, fake: torch.Tensor) -> torch.Tensor:
        with self.tracer.origins.user_op("zeros_like"), self._tracing():
            return torch.zeros_like(fake)

    def take_gradients(self) -> list[tuple[torch.Tensor, Slot | None]]:
        """Returns each real tensor whose `grad` the call has used, with the slot of its new `grad`."""
        recorder, found = self.recorder, []
        for fake in (*self.given_fakes, *(fake for _, fake in recorder.held.values())):
            if id(real := recorder.originals[id(fake)]) in self.tracer.autograd.gradients_seen:
                found.append((real, None if fake.grad is None else recorder.slot_of(fake.grad)))
                fake.grad = None
        return found

    def lost_gradient(self) -> str:
        """Returns the error for a later backward pass that would differ from the model's, or else an empty string."""
        lost, advice = self.tracer.autograd.lost_gradient, "call backward() inside the function given to rp.jit"
        if self.tracer.watcher.has_old_hooks:
            lost = "a hook of register_backward_hook, which sees only the last op of its module"
            advice = "use register_full_backward_hook"
        return lost and f"a backward pass after rp.jit cannot follow {lost}; {advice}"

    def call_nested_jit(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Calls a part of the model that has its own `rp.jit`, and so its own options, on real tensors."""
        if not self.tracer.has_values and not isinstance(self.tracer, UpcastProbe):
            raise Error(
                "the model calls a function made by rp.jit, so it is not a single program; pass the plain model"
            )

        def call(*given: Any, **named: Any) -> Any:
            _running.capture = None
            try:
                return function(given, named)
            finally:
                _running.capture = self

        with unwatched():
            return self.recorder.on_values(call, arguments, keywords)

    def is_pure(self) -> bool:
        """Whether the call drew nothing and had no effects, apart from any fake tensors that the model has kept."""
        tracer = self.tracer
        has_effects = self.recorder.has_drawn or tracer.autograd.gradients_seen or tracer.watcher.has_effects
        return not (has_effects or self.snapshot.has_iterator) and self.snapshot.is_unchanged()

    def survivors(self, may_have_cycles: bool) -> list[FakeTensor]:
        """Returns the fake tensors that the model has kept."""
        for generation in (1, 2)[: 1 + may_have_cycles]:
            if self.recorder.alive():
                gc.collect(generation)
        return self.recorder.alive()

    def restore_arguments(self) -> None:
        """Turns the arguments' fakes into the real arguments, in case the model has kept them."""
        for fake, real in zip(self.given_fakes, self.call.given.tensors, strict=False):
            if isinstance(fake, FakeTensor):
                make_real(fake, real)

    def undo(self) -> None:
        """Restores the model's state. A fake that stays behind, as in an `lru_cache`, gets eager mode's value."""
        self.snapshot.restore()
        if survivors := self.survivors(may_have_cycles=True):
            replay = Replay()
            # If the call failed, its replay may fail too. The later steps then have no values.
            with contextlib.suppress(IndexError, RuntimeError):
                replay.catch_up(at_sizes(self.recorder.steps, self._symbols))
            for fake in survivors:
                if (slot := self.recorder.slot_of(fake)) in replay.values or slot.value is not None:
                    make_real(fake, replay.value_of(slot))
        self.restore_arguments()


def at_sizes(steps: Sequence[Step], symbols: Symbols | None, numbers: Sequence[int] = ()) -> Sequence[Step]:
    """Returns the steps for a call with these numbers; by default, for the traced call."""
    if not symbols:
        return steps

    def fixed(value: Any) -> Any:
        return replace(value, torch.SymInt, lambda size: symbols.value_of(size, numbers))

    return [step._replace(arguments=fixed(step.arguments), keywords=fixed(step.keywords)) for step in expanded(steps)]


def result_of(skeleton: structures.Skeleton, call: Call, tensors: Sequence[torch.Tensor]) -> Any:
    """Builds the model's return value from these tensors, and applies the model's changes to its arguments."""
    result, changed = skeleton.fill(tensors, call.given.containers)
    for number, new in changed.items():
        structures.refill(call.given.containers[number], new)
    return result


class _Muted:
    """A stream that drops what a model prints while its capture is muted."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> Any:
        return len(text) if getattr(active(), "is_muted", False) else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def on_trial(capture: Capture, tracer: Tracer) -> Iterator[None]:
    """Undoes the effects of a recording that is made within the block."""

    def stop() -> None:
        raise LookupError("an iterator cannot be restored")

    capture.is_muted, tracer.watcher.on_next = True, stop
    with contextlib.redirect_stdout(_Muted(sys.stdout)), contextlib.redirect_stderr(_Muted(sys.stderr)):
        try:
            with torch.random.fork_rng([]):
                yield
        finally:
            capture.undo()


def skipping_layers(trial: Callable[[bool], Result]) -> Result:
    """Runs a trial with `Autograd.may_skip_layers`, and again without if the call has a backward pass."""
    with contextlib.suppress(SkippedLayers):
        return trial(True)
    return trial(False)


def _probe(call: Call, options: Mapping[str, Any], may_skip_layers: bool) -> Upcasts:
    replay = Replay()

    def compute(slots: Sequence[Slot]) -> list[torch.Tensor]:
        replay.catch_up(capture.recorder.steps)
        return list(map(replay.value_of, slots))

    capture = Capture(call, options, compute)
    has_narrow = any(x.is_floating_point() and x.itemsize < 4 for x in call.given.tensors)
    probe = UpcastProbe(
        capture.recorder, capture.snapshot, not (has_narrow or capture.recorder.names.has_narrow_tensors())
    )
    probe.autograd.may_skip_layers = may_skip_layers
    # A real error will recur in the real trace. Any other error is where a 16-bit model would stop too.
    with on_trial(capture, probe), contextlib.suppress(Exception):
        capture.record(probe)
    return probe.upcasts()


def find_upcasts(call: Call, options: Mapping[str, Any]) -> Upcasts:
    """Traces the call with an `UpcastProbe`, and undoes its effects."""
    return skipping_layers(functools.partial(_probe, call, options))
