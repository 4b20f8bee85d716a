"""Runs a model's Python code once, and records what it computes."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensor

from .._forks import no_fork
from .._native import Error
from . import trees
from .guards import Snapshot
from .models import Call, Names, layout_of, named_tensors, names_by_id, overlaps_of
from .program import Input
from .recording import Recorder
from .steps import Replay, Slot
from .tracing import Tracer, unwatched
from .upcasts import Probe, Upcasts

Compute = Callable[[Sequence[Slot]], Sequence[torch.Tensor]]

_lock = threading.RLock()
_running = threading.local()


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """PyTorch's tracing has state for the whole process."""
    with no_fork, _lock:
        yield


def active() -> Any:
    """The capture that this thread is in, or None."""
    return getattr(_running, "capture", None)


def _caches_in(value: Any) -> list[Any]:
    """The parts of a result that `transformers` keeps for the next call."""
    kind = getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())
    if isinstance(value, kind):
        return [value]
    if isinstance(value, Mapping):
        named = [x for key, x in value.items() if key in ("cache_params", "mems", "past_key_values")]
        return named + _caches_in(list(value.values()))
    return [x for each in value for x in _caches_in(each)] if isinstance(value, list | tuple) else []


def make_real(fake: FakeTensor, value: torch.Tensor) -> None:
    """Turns the object itself into a tensor with that value, wherever the model has put it."""
    if getattr(fake, "_is_param", False):
        real = torch.nn.Parameter(value.detach(), fake.requires_grad)
    else:
        real = torch.ops.aten.alias(value) if value.requires_grad else value.detach()
    is_buffer = getattr(fake, "_is_buffer", False)
    fake.__class__, real.__class__ = real.__class__, fake.__class__
    fake.__dict__, real.__dict__ = (
        {"_is_buffer": True, "persistent": fake.persistent} if is_buffer else {},
        fake.__dict__,
    )
    torch._C._swap_tensor_impl(fake, real)


class Guards:
    """Whether a call would be recorded as an earlier one was."""

    def __init__(self, capture: "Capture", inputs: Sequence[Slot]) -> None:
        recorder = capture.recorder
        self._snapshot = capture.snapshot
        numbers = {slot: number for number, slot in enumerate(capture.given)}
        # Each input is one of a call's tensors, by its number, or else one that the model holds.
        self._sources: list[Any] = [numbers.get(slot, slot.value) for slot in inputs]
        self._held = [real for real, _ in recorder.mirrors.values()]
        self._layouts = list(map(layout_of, self._held))
        self._settings = recorder.settings if recorder.has_read_settings else []
        self._overlaps = overlaps_of(self.values(capture.call)) if recorder.written else None

    def values(self, call: Call) -> list[torch.Tensor]:
        return [call.given.tensors[source] if isinstance(source, int) else source for source in self._sources]

    def hold(self, call: Call) -> bool:
        return (
            self._snapshot.holds()
            and list(map(layout_of, self._held)) == self._layouts
            and all(torch.equal(now, before) for now, before in self._settings)
            and (self._overlaps is None or self._overlaps == overlaps_of(self.values(call)))
        )


class Capture:
    """One call. `compute` is asked for the values that its Python code needs."""

    def __init__(self, call: Call, options: Mapping[str, Any], compute: Compute) -> None:
        self.call, self._options = call, options
        self.snapshot = Snapshot()
        self.snapshot.add(call.model, *call.given.skeleton.shared)
        self.recorder = Recorder(Names(call.model, call.given.skeleton.shared), compute)
        self.tracer: Tracer
        # The slots of the given tensors; and those of the results, with their names and whether each is of a cache.
        self.given: list[Slot] = []
        self.given_fakes: list[FakeTensor] = []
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
            # Models then take the paths that they take under `torch.export`, and a compiled part is traced too.
            stack.enter_context(_compiling_state_context())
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
        """Also notes what the model changes within its arguments, as a language model does to its cache."""
        call, recorder, self.tracer = self.call, self.recorder, tracer
        inputs = map(Input, call.names(), [True] * len(call.given.tensors), call.weights(self._options))
        fakes = [
            recorder.stand_in(x, input, (3, i))
            for i, (x, input) in enumerate(zip(call.given.tensors, inputs, strict=True))
        ]
        self.given, self.given_fakes = list(map(recorder.slot_of, fakes)), fakes
        recorder.originals |= zip(map(id, fakes), call.given.tensors, strict=True)
        arguments, keywords = call.given.skeleton.fill(fakes)
        containers = trees.Parts((arguments, keywords)).containers
        before = list(map(trees.contents, containers))
        with self._tracing():
            result = self._call_model(arguments, keywords)
            changed = {i: trees.contents(x) for i, x in enumerate(containers) if trees.has_changed(x, before[i])}
            parts = trees.Parts((result, changed), containers)
            self.skeleton = parts.skeleton
            known = names_by_id(Call(call.model, arguments, keywords)._named_arguments(), "") | names_by_id(
                result, "result"
            )
            cached = {id(x) for _, x in named_tensors(_caches_in((result, arguments, keywords)), "")}
            for number, tensor in enumerate(parts.tensors):
                self.add_output(tensor, known.get(id(tensor), f"result.{number}"), id(tensor) in cached)

    def add_output(self, tensor: torch.Tensor, name: str, is_cached: bool = False) -> None:
        # AOTAutograd would give a view of an input without running the program, and so unrounded.
        with self.tracer.making("clone"), contextlib.nullcontext() if active() is self else self._tracing():
            self.outputs.append(self.recorder.slot_of(self.recorder.fake_of(tensor).clone()))
        self.output_names.append(name)
        self.are_cached.append(is_cached)

    def zeros_like(self, fake: torch.Tensor) -> torch.Tensor:
        with self.tracer.making("zeros_like"), self._tracing():
            return torch.zeros_like(fake)

    def take_gradients(self) -> list[tuple[torch.Tensor, Slot | None]]:
        """Each real tensor whose `grad` the call has used, and what that is now."""
        recorder, found = self.recorder, []
        for fake in (*self.given_fakes, *(fake for _, fake in recorder.mirrors.values())):
            if id(real := recorder.originals[id(fake)]) in self.tracer.autograd.gradients_seen:
                found.append((real, None if fake.grad is None else recorder.slot_of(fake.grad)))
                fake.grad = None
        return found

    def lost_gradient(self) -> str:
        """Why a backward pass after the call would not be the model's, if so."""
        lost, advice = self.tracer.autograd.lost_gradient, "call backward() within the function"
        if self.tracer.watcher.has_old_hooks:
            lost = "a hook of register_backward_hook, which sees one op of its module"
            advice = "use register_full_backward_hook"
        return lost and f"a backward pass after rp.jit cannot follow {lost}; {advice}"

    def call_outside(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """For a part of the model that is itself given to `rp.jit`, with options of its own."""

        if not self.tracer.runs and not isinstance(self.tracer, Probe):
            raise Error("the model calls a function of rp.jit, so it is no single program; give the plain model")

        def call(*given: Any, **named: Any) -> Any:
            _running.capture = None
            try:
                return function(given, named)
            finally:
                _running.capture = self

        with unwatched():
            return self.recorder.on_values(call, arguments, keywords)

    def survivors(self, may_have_cycles: bool) -> list[FakeTensor]:
        """The fake tensors that the model has kept."""
        for generation in (1, 2)[: 1 + may_have_cycles]:
            if self.recorder.alive():
                gc.collect(generation)
        return self.recorder.alive()

    def give_arguments_back(self) -> None:
        """The model may have kept the fake tensors that stood for them."""
        for fake, real in zip(self.given_fakes, self.call.given.tensors, strict=False):
            if isinstance(fake, FakeTensor):
                make_real(fake, real)

    def undo(self) -> None:
        """Puts the model back as it was. What cannot be, such as an `lru_cache`, gets eager mode's values."""
        self.snapshot.restore()
        if survivors := self.survivors(may_have_cycles=True):
            replay = Replay()
            # A call that has failed may fail here too, and then it has given nothing that follows.
            with contextlib.suppress(IndexError, RuntimeError):
                replay.catch_up(self.recorder.steps)
            for fake in survivors:
                if (slot := self.recorder.slot_of(fake)) in replay.values or slot.value is not None:
                    make_real(fake, replay.value_of(slot))
        self.give_arguments_back()


def result_of(skeleton: trees.Skeleton, call: Call, tensors: Sequence[torch.Tensor]) -> Any:
    """What the model returns. The changes within its arguments are made too."""
    result, changed = skeleton.fill(tensors, call.given.containers)
    for number, new in changed.items():
        trees.refill(call.given.containers[number], new)
    return result


class _Muted:
    """A stream that drops what a model prints while it is probed."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> Any:
        return len(text) if isinstance(getattr(active(), "tracer", None), Probe) else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def find_upcasts(call: Call, options: Mapping[str, Any]) -> Upcasts:
    replay = Replay()

    def compute(slots: Sequence[Slot]) -> list[torch.Tensor]:
        replay.catch_up(capture.recorder.steps)
        return list(map(replay.value_of, slots))

    def stop() -> None:
        raise LookupError("an iterator cannot be put back")

    capture = Capture(call, options, compute)
    has_narrow = any(x.is_floating_point() and x.itemsize < 4 for x in call.given.tensors)
    probe = Probe(capture.recorder, capture.snapshot, not (has_narrow or capture.recorder.names.has_narrow_tensors()))
    probe.watcher.on_next = stop
    with contextlib.redirect_stdout(_Muted(sys.stdout)), contextlib.redirect_stderr(_Muted(sys.stderr)):
        try:
            # An error of the model's own comes again in the real trace. Any other ends what a narrower model would do.
            with contextlib.suppress(Exception), torch.random.fork_rng([]):
                capture.record(probe)
        finally:
            capture.undo()
    return probe.upcasts()
