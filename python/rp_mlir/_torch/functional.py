"""Rewrites recorded steps so that none changes a tensor in place. AOTAutograd does that for any graph, but slowly."""

from collections.abc import Sequence
from typing import Any

import torch

from .private import OpOverload, op_name, overload_name, schema_of
from .shape_ops import inverse
from .steps import Branch, Function, Slot, Step, expanded, find, is_draw, replace

aten = torch.ops.aten
# These views keep the order of the elements.
_RESHAPES = {"_unsafe_view", "alias", "detach", "squeeze", "unsqueeze", "view"}


def assign(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """As a step's op: the elements of `new`, with the shape, strides and dtype of `old`."""
    return torch.empty_strided(old.shape, old.stride(), dtype=old.dtype).copy_(new.reshape(old.shape))


class _Unsupported(Exception):
    pass


def _functional_twin(op: Any) -> Any:
    """Returns `aten.add.Tensor` for `aten.add_.Tensor`."""
    parameters = schema_of(op).arguments
    twin = getattr(getattr(aten, op_name(op).removesuffix("_"), None), overload_name(op), op)
    if (
        schema_of(twin).is_mutable
        or {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded} & {*op.tags}
        or [x.name for x in schema_of(twin).arguments] != [x.name for x in parameters]
        or any(x.alias_info and x.alias_info.is_write for x in parameters[1:])
        or not isinstance(parameters[0].type, torch.TensorType)
    ):
        raise _Unsupported
    return twin


def _is_opaque(op: Any) -> bool:
    """Whether the op may have effects or aliases that a `_Rewriter` cannot follow."""
    if not isinstance(op, OpOverload) or "as_strided" in op_name(op):
        return True
    return op.namespace != "aten" and (schema_of(op).is_mutable or not schema_of(op).returns)


class _Rewriter:
    def __init__(self, inputs: Sequence[Slot]) -> None:
        self.steps: list[Step] = []
        # The slots whose memory is not the graph's own, the step that made each view, and each base's views.
        self._foreign = set(inputs)
        self._views: dict[Slot, Step] = {}
        self._children: dict[Slot, list[Slot]] = {}
        # The slot that now holds each changed tensor's value. It is None for a view whose base has changed since.
        self._current: dict[Slot, Slot | None] = {}

    def read(self, slot: Slot, user: Step) -> Slot:
        if self._current.get(slot, slot) is None:
            view = self._views[slot]
            fresh = replace(view.results, Slot, lambda _: Slot())
            self.steps.append(self._reading(view, user)._replace(results=fresh, origin=user.origin))
            self._current |= zip(find(view.results, Slot), find(fresh, Slot), strict=True)
        return self._current.get(slot) or slot

    def _reading(self, step: Step, user: Step) -> Step:
        if not self._current:
            return step
        arguments, keywords = replace((step.arguments, step.keywords), Slot, lambda slot: self.read(slot, user))
        return step._replace(arguments=arguments, keywords=keywords)

    def _emit(self, op: Any, arguments: Sequence[Any], like: Step, keywords: Any = None) -> Slot:
        self.steps.append(like._replace(op=op, arguments=tuple(arguments), keywords=keywords or {}, results=Slot()))
        return self.steps[-1].results  # type: ignore[no-any-return]

    def add(self, step: Step) -> None:
        op = step.op
        if isinstance(op, Function):
            self._foreign.update(step.results)
        elif _is_opaque(op):
            raise _Unsupported
        elif schema_of(op).is_mutable:
            now = self._reading(step, step)
            return self._write(
                step.arguments[0], self._emit(_functional_twin(op), now.arguments, step, now.keywords), step
            )
        elif op.is_view or op_name(op) in _RESHAPES:
            for view in find(step.results, Slot):
                self._views[view] = step
                self._children.setdefault(step.arguments[0], []).append(view)
        self.steps.append(self._reading(step, step))

    def _write(self, target: Slot, value: Slot, step: Step) -> None:
        """Gives the target this value, and changes the tensor that it is a view of to match."""
        if target in self._foreign:
            raise _Unsupported
        value = self._emit(assign, (self.read(target, step), value), step)
        if view := self._views.get(target):
            self._write(view.arguments[0], self._undo_view(view, value, step), step)
        stale = list(self._children.get(target, ()))
        for slot in stale:
            self._current[slot] = None
            stale += self._children.get(slot, ())
        self._current[target] = value

    def _undo_view(self, view: Step, value: Slot, step: Step) -> Slot:
        """Returns the new elements of a view's base, if the view has this value."""
        name, (base, *rest) = op_name(view.op), view.arguments
        if name in _RESHAPES and overload_name(view.op) != "dtype":
            return value
        if name in ("slice", "select"):
            scatter = getattr(aten, name + "_scatter").default
            return self._emit(scatter, (self.read(base, step), value, *rest), step, view.keywords)
        if name in ("t", "transpose"):
            return self._emit(view.op, (value, *rest), step)
        if name == "permute":
            return self._emit(view.op, (value, inverse([dim % len(rest[0]) for dim in rest[0]])), step)
        raise _Unsupported


def _without_dead_steps(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Step]:
    """Keeps the checks, and the draws, which advance the generator."""
    needed, kept = set(outputs), []
    for step in reversed(steps):
        results = list(find(step.results, Slot))
        is_function = isinstance(step.op, Function)
        if is_function or not results or not needed.isdisjoint(results) or is_draw(*step[:3]):
            kept.append(step)
            needed.update(find((step.arguments, step.keywords), Slot))
    return kept[::-1]


def without_mutation(graph: Branch, changed: Sequence[Slot] = ()) -> Branch | None:
    """Returns an equal graph that changes nothing in place, or None if that needs AOTAutograd.

    The graph may change the inputs in `changed`, if they share no memory. Their new values follow its outputs.
    """
    rewriter = _Rewriter([slot for slot in graph.inputs if slot not in changed])
    try:
        for step in graph.steps:
            rewriter.add(step)
    except _Unsupported:
        has_calls = any(isinstance(step.op, Function) for step in graph.steps)
        return without_mutation(graph._replace(steps=expanded(graph.steps)), changed) if has_calls else None
    outputs = [rewriter.read(slot, graph.steps[-1]) if graph.steps else slot for slot in (*graph.outputs, *changed)]
    return Branch(graph.inputs, _without_dead_steps(rewriter.steps, outputs), outputs)


def as_plain_graph(graph: Branch, changed: Sequence[Slot] = ()) -> Branch | None:
    """Like `without_mutation`, for a graph whose outputs must each have memory of their own."""
    copies = {step.results for step in graph.steps if step.op is aten.clone.default}
    return without_mutation(graph, changed) if len(copies.intersection(graph.outputs)) == len(graph.outputs) else None
