"""`rp.jit` of a PyTorch model.

A call is recorded, and then run. If its Python code needed no tensor's values and changed nothing, later calls skip
that code for as long as its guards match. Otherwise the code runs at each call, and only the compiled pieces are kept.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._core.cache import KEPT_PROGRAMS, LruCache
from .._core.compiled import ResidentPrograms
from .._core.options import Options, as_flags, without_weights
from . import autograd_nodes, structures
from .aot import GraphSignature, PieceCompiler
from .builder import Input, allows_tf32
from .capture import Capture, active, exclusively, find_upcasts, result_of
from .exported import callable_of
from .guards import Guards
from .models import Call, layout_of, overlaps_of
from .private import make_real, storage_key
from .steps import Slot, Step, graph_of, inputs_of, key_of, sources_of
from .upcasts import UpcastMarker, Upcasts


class _Piece(NamedTuple):
    """The compiled ops between two points at which the model's Python code needs values. Often that is all ops."""

    compiler: PieceCompiler
    function: Callable[..., Any]
    has_gradients: bool
    # For each result, the others that it is computed from.
    sources: Sequence[Sequence[int]]

    def __call__(self, values: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        with torch.set_grad_enabled(self.has_gradients):
            results: Sequence[torch.Tensor] = self.function(*values)
        if self.has_gradients:
            autograd_nodes.refuse_second_derivative(values, results)
            return autograd_nodes.refuse_source_gradients(results, self.sources)
        return results


class _CachedCall(NamedTuple):
    """All that is needed to repeat a call without running the model's Python code."""

    guards: Guards
    piece: _Piece
    skeleton: structures.Skeleton


class Jitted:
    """Runs a model on rp."""

    def __init__(self, model: Any, options: Options) -> None:
        self.model, self.options = callable_of(model), options
        self.residents = ResidentPrograms()
        self.pieces: LruCache[_Piece] = LruCache(KEPT_PROGRAMS)
        self.compiled_pieces = 0
        # The sequences of pieces for which `_check_sites` has passed.
        self.checked: LruCache[bool] = LruCache(KEPT_PROGRAMS)
        self._cached_calls: LruCache[_CachedCall] = LruCache(KEPT_PROGRAMS)
        self._upcasts: LruCache[Upcasts] = LruCache(KEPT_PROGRAMS)

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if outer := active():
            return outer.call_nested_jit(self, arguments, keywords)
        call = Call(self.model, arguments, keywords)
        key = call.key()
        cached = self._cached_calls.find(key)
        if cached and cached.guards.matches(call):
            return result_of(cached.skeleton, call, cached.piece(cached.guards.values(call)))
        with exclusively():
            compiled = self.compiled_pieces
            result = self._record(call, key, is_changed=cached is not None)
        if self.compiled_pieces > compiled:
            # What tracing and compiling have freed can be a fifth of a small quantized model's memory.
            _native.release_free_memory()
        return result

    def _record(self, call: Call, key: Hashable, is_changed: bool) -> Any:
        upcasts = Upcasts()
        if self.options.get("round") or self.options.get("recipe"):
            found = None if is_changed else self._upcasts.find(key)
            upcasts = found or self._upcasts.put(key, find_upcasts(call, self.options))
        run = _RecordedCall(self, call)
        capture = run.capture
        try:
            capture.record(UpcastMarker(capture.recorder, capture.snapshot, True, upcasts))
            results, cached = run.finish()
        except BaseException:
            capture.undo()
            raise
        if cached:
            self._cached_calls.put(key, cached)
        else:
            self._cached_calls.drop(key)
        # The recorder is in a cycle, and may not be collected for a long time.
        capture.recorder.steps.clear()
        return result_of(capture.skeleton, call, results)


class _RecordedCall:
    """One call that is being recorded. Whenever its Python code needs a value, the steps so far run as a piece."""

    def __init__(self, jitted: Jitted, call: Call) -> None:
        self._jitted = jitted
        self.capture = Capture(call, jitted.options, self._compute)
        self._done = 0
        self._pieces: list[_Piece] = []
        self._needs_values = False

    def _compute(self, slots: Sequence[Slot]) -> list[torch.Tensor]:
        recorder = self.capture.recorder
        self._needs_values = True
        if self._done < len(recorder.steps) and (recorder.written or any(slot.value is None for slot in slots)):
            seen = dict.fromkeys(map(recorder.slot_of, self.capture.survivors(may_have_cycles=False)))
            # A backward pass may yet follow within the call.
            saved = dict.fromkeys(slot for x in recorder.saved if (slot := recorder.slot_of(x)) not in seen)
            shown = [slot for slot in dict.fromkeys((*slots, *seen)) if slot.value is None]
            hidden = [slot for slot in saved if slot.value is None and slot not in shown]
            self._run(shown, [f"value.{i}" for i in range(len(shown))], hidden, is_last=False)
        return [slot.value for slot in slots if slot.value is not None]

    def _input_of(self, slot: Slot, given: Mapping[int, Input]) -> Input:
        """A view of an input is a site like that input. Any other value was rounded by the piece that computed it."""
        assert slot.value is not None
        return slot.input or given.get(storage_key(slot.value)) or Input("value", False, slot.is_fixed)

    def _run(self, shown: list[Slot], names: list[str], hidden: list[Slot], is_last: bool) -> tuple[_Piece, list[Slot]]:
        """Runs the new steps as a piece. The model can see the `shown` results, and only autograd the `hidden` ones."""
        capture, jitted, recorder = self.capture, self._jitted, self.capture.recorder
        steps, self._done = recorder.steps[self._done :], len(recorder.steps)
        copies = [Slot() for _ in hidden]
        for slot, copy in zip(hidden, copies, strict=True):
            steps.append(Step(torch.ops.aten.detach.default, (slot,), {}, copy, steps[-1].origin, False))
        outputs = shown + copies
        inputs = inputs_of(steps, outputs)
        values = [slot.value for slot in inputs if slot.value is not None]
        held = (recorder.slot_of(fake) for _, fake in recorder.held.values())
        given = {storage_key(x.value): x.input for x in (*capture.given, *held) if x.input and x.value is not None}
        earlier = recorder.steps[: len(recorder.steps) - len(steps) + len(hidden)]
        signature = GraphSignature(
            capture.call.name,
            tuple(self._input_of(slot, given) for slot in inputs),
            (*names, *[""] * len(hidden)),
            bool(self._pieces) or not is_last,
            _vocabularies_in(earlier),
            capture.lost_gradient(),
        )
        has_gradients = any(step.has_gradients for step in steps)

        def compile() -> _Piece:
            jitted.compiled_pieces += 1
            compiler = PieceCompiler(signature, without_weights(jitted.options), jitted.residents)
            graph = graph_of(inputs, steps, outputs, has_gradients)
            return _Piece(
                compiler,
                compiler.compile(graph, values, has_gradients, capture.tracer.autograd.backward_roots),
                has_gradients,
                sources_of(steps, shown) if is_last and has_gradients else (),
            )

        layouts = tuple(map(layout_of, values)), bool(recorder.written) and overlaps_of(values), allows_tf32()
        piece = jitted.pieces.get((key_of(inputs, steps, outputs), signature, layouts, is_last), compile)
        for slot, value in zip(shown + hidden, piece(values), strict=True):
            slot.value = value
        self._pieces.append(piece)
        return piece, inputs

    def finish(self) -> tuple[list[torch.Tensor], _CachedCall | None]:
        """Runs the last piece. Returns the results, and a way to repeat the call if it was free of effects."""
        capture, recorder, tracer = self.capture, self.capture.recorder, self.capture.tracer
        is_pure = not (
            self._needs_values or recorder.has_drawn or tracer.autograd.gradients_seen or tracer.watcher.has_effects
        )
        is_pure = is_pure and not capture.snapshot.has_iterator and capture.snapshot.is_unchanged()
        grads = capture.take_gradients()
        survivors = capture.survivors(may_have_cycles=is_pure)
        kept = [slot for x in survivors if (slot := recorder.slot_of(x)).value is None]
        kept += [slot for _, slot in grads if slot and slot.value is None]
        kept = list(dict.fromkeys(kept))
        names = capture.output_names + [f"kept.{i}" for i in range(len(kept))]
        with torch.autocast("cpu", enabled=False):
            piece, inputs = self._run(capture.outputs + kept, names, [], is_last=True)
        self._check_sites()
        for real, gradient in grads:
            real.grad = None if gradient is None else gradient.value
        while survivors:
            fake = survivors.pop(0)
            make_real(fake, recorder.slot_of(fake).value)
            is_pure = False
        capture.restore_arguments()
        results = [slot.value for slot in capture.outputs if slot.value is not None]
        return results, _CachedCall(Guards(capture, inputs), piece, capture.skeleton) if is_pure else None

    def _check_sites(self) -> None:
        """Checks that each selection of sites matches something in at least one piece."""
        jitted, compilers = self._jitted, tuple(piece.compiler for piece in self._pieces)
        if compilers[-1].signature.is_piece and not jitted.checked.find(compilers):
            flags = as_flags(without_weights(jitted.options), _native.PROGRAM_OPTIONS)
            texts = [compiler.forward_text for compiler in compilers if compiler.forward_text]
            _native.check_pieces(texts, self.capture.call.name, flags)
            jitted.checked.put(compilers, True)


def _vocabularies_in(steps: Sequence[Step]) -> tuple[int, ...]:
    """Returns the number of rows of each embedding table that is read at indices that depend on the data."""
    lookups = (step.arguments for step in steps if step.op is torch.ops.aten.embedding.default)
    tables = [table for table, places, *_ in lookups if not places.is_fixed]
    decoded = (step.arguments[1][0] for step in steps if str(step.op) == "rp.decode.default" and step.results in tables)
    return *(len(table.value) for table in tables if table.value is not None), *decoded
