"""Runs a model's Python code once, and records what it computes."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._core.forks import no_fork
from .._native import Error
from . import structures
from .builder import Input
from .models import Call, ModelNames, named_tensors, names_by_id
from .private import FakeTensor, compiling_state, enable_python_dispatcher, make_real
from .recorder import Recorder
from .snapshot import Snapshot
from .steps import InputKind, Replay, Slot
from .tracer import Tracer, unwatched
from .upcasts import UpcastProbe, Upcasts

Compute = Callable[[Sequence[Slot]], Sequence[torch.Tensor]]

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
    kind = getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())
    if isinstance(value, kind):
        return [value]
    if isinstance(value, Mapping):
        named = [x for key, x in value.items() if key in ("cache_params", "mems", "past_key_values")]
        return named + _caches_in(list(value.values()))
    return [x for each in value for x in _caches_in(each)] if isinstance(value, list | tuple) else []


class Capture:
    """Records one call. When the model's Python code needs tensors' values, it calls `compute`."""

    def __init__(self, call: Call, options: Mapping[str, Any], compute: Compute) -> None:
        self.call, self._options = call, options
        self.snapshot = Snapshot()
        self.snapshot.add(call.model, *call.given.skeleton.shared)
        self.recorder = Recorder(ModelNames(call.model, call.given.skeleton.shared), compute)
        self.tracer: Tracer
        # The slots and the fakes of the call's tensors.
        self.given: list[Slot] = []
        self.given_fakes: list[FakeTensor] = []
        # The slots of the results, their names, and whether each is part of a cache.
        self.outputs: list[Slot] = []
        self.output_names: list[str] = []
        self.are_cached: list[bool] = []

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
        with self.tracer, self.tracer.watcher.watching():
            return self.call.model(*arguments, **keywords)

    def record(self, tracer: Tracer) -> None:
        """Runs the model. It also notes changes within the arguments, such as a language model makes to its cache."""
        call, recorder, self.tracer = self.call, self.recorder, tracer
        inputs = map(Input, call.names(), [True] * len(call.given.tensors), call.weights(self._options))
        fakes = [
            recorder.new_input(x, input, (InputKind.ARGUMENT, i))
            for i, (x, input) in enumerate(zip(call.given.tensors, inputs, strict=True))
        ]
        self.given, self.given_fakes = list(map(recorder.slot_of, fakes)), fakes
        recorder.originals |= zip(map(id, fakes), call.given.tensors, strict=True)
        arguments, keywords = call.given.skeleton.fill(fakes)
        containers = structures.Flattened((arguments, keywords)).containers
        before = list(map(structures.contents, containers))
        with self._tracing():
            result = self._call_model(arguments, keywords)
            changed = {
                i: structures.contents(x) for i, x in enumerate(containers) if structures.has_changed(x, before[i])
            }
            parts = structures.Flattened((result, changed), containers)
            self.skeleton = parts.skeleton
            known = names_by_id(Call(call.model, arguments, keywords).named_arguments(), "") | names_by_id(
                result, "result"
            )
            cached = {id(x) for _, x in named_tensors(_caches_in((result, arguments, keywords)), "")}
            for number, tensor in enumerate(parts.tensors):
                self.add_output(tensor, known.get(id(tensor), f"result.{number}"), id(tensor) in cached)

    def add_output(self, tensor: torch.Tensor, name: str, is_cached: bool = False) -> None:
        # Without the clone, AOTAutograd would return a view of an input directly, and so unrounded.
        with self.tracer.origins.user_op("clone"), contextlib.nullcontext() if active() is self else self._tracing():
            self.outputs.append(self.recorder.slot_of(self.recorder.fake_of(tensor).clone()))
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
                replay.catch_up(self.recorder.steps)
            for fake in survivors:
                if (slot := self.recorder.slot_of(fake)) in replay.values or slot.value is not None:
                    make_real(fake, replay.value_of(slot))
        self.restore_arguments()


def result_of(skeleton: structures.Skeleton, call: Call, tensors: Sequence[torch.Tensor]) -> Any:
    """Builds the model's return value from these tensors, and applies the model's changes to its arguments."""
    result, changed = skeleton.fill(tensors, call.given.containers)
    for number, new in changed.items():
        structures.refill(call.given.containers[number], new)
    return result


class _Muted:
    """A stream that drops what a model prints while it is probed."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> Any:
        return len(text) if isinstance(getattr(active(), "tracer", None), UpcastProbe) else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def find_upcasts(call: Call, options: Mapping[str, Any]) -> Upcasts:
    """Traces the call with an `UpcastProbe`, and undoes its effects."""
    replay = Replay()

    def compute(slots: Sequence[Slot]) -> list[torch.Tensor]:
        replay.catch_up(capture.recorder.steps)
        return list(map(replay.value_of, slots))

    def stop() -> None:
        raise LookupError("an iterator cannot be restored")

    capture = Capture(call, options, compute)
    has_narrow = any(x.is_floating_point() and x.itemsize < 4 for x in call.given.tensors)
    probe = UpcastProbe(
        capture.recorder, capture.snapshot, not (has_narrow or capture.recorder.names.has_narrow_tensors())
    )
    probe.watcher.on_next = stop
    with contextlib.redirect_stdout(_Muted(sys.stdout)), contextlib.redirect_stderr(_Muted(sys.stderr)):
        try:
            # A real error will recur in the real trace. Any other error is where a 16-bit model would stop too.
            with contextlib.suppress(Exception), torch.random.fork_rng([]):
                capture.record(probe)
        finally:
            capture.undo()
    return probe.upcasts()
