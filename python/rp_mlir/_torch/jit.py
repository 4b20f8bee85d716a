"""`rp.jit` of a PyTorch model.

A call is recorded, and then run. If its Python code needed no tensor's values and changed nothing, later calls skip
that code for as long as its guards match. Otherwise the code runs at each call, and only the compiled pieces are kept.
A call of the first kind that comes at a second size is compiled for a range of sizes.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._core.cache import KEPT_PROGRAMS, LruCache
from .._core.compiled import ResidentPrograms
from .._core.options import Options, as_flags, without_weights
from . import structures
from .aot import GraphSignature, PieceCompiler
from .builder import Input, allows_tf32
from .cache_codes import revealed
from .capture import Capture, active, exclusively, find_upcasts, result_of
from .exported import callable_of
from .guards import Guards
from .models import Call, layout_of, overlaps_of
from .pieces import Piece, compile_piece
from .private import make_real, storage_key
from .range_call import RangeResult, Setup
from .ranges import Ranges, family_key
from .steps import Branch, Slot, Step, expanded, inputs_of, key_of
from .undisturbed import checked, undisturbed
from .upcasts import UpcastMarker, Upcasts


class _CachedCall(NamedTuple):
    """All that is needed to repeat a call without running the model's Python code."""

    guards: Guards
    piece: Piece
    skeleton: structures.Skeleton


class Jitted:
    """Runs a model on rp.

    With `is_generating`, the sizes will change at each call, and a cache may grow in place. With `is_part`, the
    model is part of a larger one, so a selection of sites need not match in it. Without `has_ranges`, each shape is
    compiled.
    """

    def __init__(
        self,
        model: Any,
        options: Options,
        residents: ResidentPrograms | None = None,
        is_generating: bool = False,
        is_part: bool = False,
        has_ranges: bool = True,
    ) -> None:
        self.model, self.options, self.is_part = callable_of(model), options, is_part
        self.residents = residents or ResidentPrograms()
        self.pieces: LruCache[Piece] = LruCache(KEPT_PROGRAMS)
        self._ranges = Ranges(Setup(options, self.residents, is_generating, is_part), has_ranges)
        # The sequences of pieces for which `_check_sites` has passed.
        self.checked: LruCache[bool] = LruCache(KEPT_PROGRAMS)
        self._cached_calls: LruCache[_CachedCall] = LruCache(KEPT_PROGRAMS)
        self._upcasts: LruCache[Upcasts] = LruCache(KEPT_PROGRAMS)

    def __call__(
        self,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        on_range: Callable[[Call, Hashable, RangeResult], None] | None = None,
    ) -> Any:
        """`on_range` is told if a range that was already compiled serves the call. It also gets the call's family."""
        if outer := active():
            return outer.call_nested_jit(self, arguments, keywords)
        call = Call(self.model, arguments, keywords)
        key = call.key()
        cached = self._cached_calls.find(key)
        if cached and cached.guards.matches(call.given.tensors):
            # Only a range is known to leave the model as it is.
            checked().clear()
            return result_of(cached.skeleton, call, cached.piece(cached.guards.values(call.given.tensors)))
        family = family_key(call)
        if found := self._ranges.run(call, family):
            if on_range:
                on_range(call, family, found)
            return found.value
        checked().clear()
        with exclusively(), undisturbed(False):
            # Tracing may read values.
            for x in call.given.tensors:
                revealed(x)
            compiled = self.residents.compilations
            upcasts = functools.cache(lambda: self._find_upcasts(call, key, is_changed=cached is not None))
            found = self._ranges.compile_and_run(call, upcasts)
            result = found.value if found else self._record(call, key, upcasts())
        if self.residents.compilations > compiled:
            # What tracing and compiling have freed can be a fifth of a small quantized model's memory.
            _native.release_free_memory()
        return result

    def _find_upcasts(self, call: Call, key: Hashable, is_changed: bool) -> Upcasts:
        if not (self.options.get("round") or self.options.get("recipe")):
            return Upcasts()
        return (None if is_changed else self._upcasts.find(key)) or self._upcasts.put(
            key, find_upcasts(call, self.options)
        )

    def _record(self, call: Call, key: Hashable, upcasts: Upcasts) -> Any:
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
        self._ranges.note_exact_call(call, is_pure=cached is not None)
        # The recorder is in a cycle, and may not be collected for a long time.
        capture.recorder.steps.clear()
        return result_of(capture.skeleton, call, results)


class _RecordedCall:
    """One call that is being recorded. Whenever its Python code needs a value, the steps so far run as a piece."""

    def __init__(self, jitted: Jitted, call: Call) -> None:
        self._jitted = jitted
        self.capture = Capture(call, jitted.options, self._compute)
        self._done = 0
        self._pieces: list[Piece] = []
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

    def _run(self, shown: list[Slot], names: list[str], hidden: list[Slot], is_last: bool) -> tuple[Piece, list[Slot]]:
        """Runs the new steps as a piece. The model can see the `shown` results, and only autograd the `hidden` ones."""
        capture, jitted, recorder = self.capture, self._jitted, self.capture.recorder
        steps, self._done = recorder.steps[self._done :], len(recorder.steps)
        copies = [Slot() for _ in hidden]
        for slot, copy in zip(hidden, copies, strict=True):
            steps.append(Step(torch.ops.aten.detach.default, (slot,), {}, copy, steps[-1].origin, False))
        outputs = shown + copies
        inputs = inputs_of(steps, outputs)
        values = [slot.value for slot in inputs if slot.value is not None]
        held = recorder.held_slots.values()
        given = {storage_key(x.value): x.input for x in (*capture.given, *held) if x.input and x.value is not None}
        earlier = recorder.steps[: len(recorder.steps) - len(steps) + len(hidden)]
        signature = GraphSignature(
            capture.call.name,
            tuple(self._input_of(slot, given) for slot in inputs),
            (*names, *[""] * len(hidden)),
            bool(self._pieces) or not is_last or jitted.is_part,
            _vocabularies_in(earlier),
            capture.lost_gradient(),
        )
        has_gradients = any(step.has_gradients for step in steps)
        if is_last and len(outputs) == len(capture.outputs) and not any(capture.need_gradients):
            has_gradients &= any(x.requires_grad for x in values)

        def compile() -> Piece:
            compiler = PieceCompiler(signature, without_weights(jitted.options), jitted.residents)
            roots, graph = capture.tracer.autograd.backward_roots, Branch(inputs, steps, outputs)
            return compile_piece(compiler, graph, values, has_gradients, roots, shown if is_last else ())

        layouts = tuple(map(layout_of, values)), bool(recorder.written) and overlaps_of(values), allows_tf32()
        piece = jitted.pieces.get((key_of(inputs, steps, outputs), signature, layouts, is_last, has_gradients), compile)
        for slot, value in zip(shown + hidden, piece(values), strict=True):
            slot.value = value
        self._pieces.append(piece)
        return piece, inputs

    def finish(self) -> tuple[list[torch.Tensor], _CachedCall | None]:
        """Runs the last piece. Returns the results, and a way to repeat the call if it was free of effects."""
        capture, recorder = self.capture, self.capture.recorder
        is_pure = not self._needs_values and capture.is_pure()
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
        if compilers[-1].signature.is_piece and not jitted.is_part and not jitted.checked.find(compilers):
            flags = as_flags(without_weights(jitted.options), _native.PROGRAM_OPTIONS)
            texts = [compiler.forward_text for compiler in compilers if compiler.forward_text]
            _native.check_pieces(texts, self.capture.call.name, flags)
            jitted.checked.put(compilers, True)


def _vocabularies_in(steps: Sequence[Step]) -> tuple[int, ...]:
    """Returns the number of rows of each embedding table that is read at indices that depend on the data."""
    steps = expanded(steps)
    lookups = (step.arguments for step in steps if step.op is torch.ops.aten.embedding.default)
    tables = [table for table, places, *_ in lookups if not places.is_fixed]
    decoded = (step.arguments[1][0] for step in steps if str(step.op) == "rp.decode.default" and step.results in tables)
    return *(len(table.value) for table in tables if table.value is not None), *decoded
