"""The list of ATen ops that a call has recorded. It can become an FX graph or a cache key, or run in eager mode."""

import collections
import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch

from .._native import is_stochastic_format
from .builder import Input
from .origins import Origin, moved, next_number
from .private import expression_of, schema_of, set_grad_enabled_op


class InputKind(enum.IntEnum):
    """A program takes its arguments in this order."""

    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    OTHER = enum.auto()
    ARGUMENT = enum.auto()
    COMPUTED = enum.auto()


# An input's kind, and its place among those of that kind.
SortKey = tuple[InputKind, int]


@dataclass(eq=False)
class Slot:
    """One tensor of the call. It has a value if it was given, or once it has been computed."""

    value: torch.Tensor | None = None
    # For a tensor that no step computes: its description, and its place among the program's arguments.
    input: Input | None = None
    sort_key: SortKey = (InputKind.COMPUTED, 0)
    # Whether it depends on weights and constants alone, and whether a step has read it.
    is_fixed: bool = False
    is_read: bool = False
    # Whether it depends on an optimizer's count of steps alone.
    is_step_count: bool = False


class Step(NamedTuple):
    """One recorded op. Its arguments and results have slots in place of tensors."""

    op: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Any
    origin: Origin
    has_gradients: bool


class Branch(NamedTuple):
    """Steps as a function of `inputs`: a whole graph, or one side of a `torch.cond`."""

    inputs: Sequence[Slot]
    steps: Sequence[Step]
    outputs: Sequence[Slot]


class Function:
    """The steps of a layer, which equal layers share. As a step's op, it takes a list of slots and gives one.

    The steps' origins lie under `path`. A call has the calling layer's path in its own origin.
    """

    def __init__(self, path: str, body: Branch, functional: Branch) -> None:
        """`functional` is the body without changes in place."""
        self.path, self.body, self.functional = path, body, functional
        self.key = path, key_of(*body)
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Function) and self.key == other.key)

    def origins_in(self, call: Step) -> Callable[[Origin], Origin]:
        """Returns a function that gives each origin in the body its counterpart in this call."""
        numbers: dict[int, int] = collections.defaultdict(next_number)
        return lambda origin: origin._replace(
            number=numbers[origin.number], module=moved(origin.module, self.path, call.origin.module)
        )


def expanded(steps: Iterable[Step]) -> list[Step]:
    """Replaces each call of a `Function` by its steps."""
    plain = []
    for call in steps:
        if not isinstance(call.op, Function):
            plain.append(call)
            continue
        inputs, body, outputs = call.op.body
        slots: dict[Slot, Slot] = collections.defaultdict(Slot)
        slots |= zip((*inputs, *outputs), (*call.arguments[0], *call.results), strict=True)
        origin_of = call.op.origins_in(call)
        for step in body:
            arguments, keywords, results = replace(
                (step.arguments, step.keywords, step.results), Slot, slots.__getitem__
            )
            plain.append(Step(step.op, arguments, keywords, results, origin_of(step.origin), step.has_gradients))
    return plain


def is_draw(op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether this call of the op draws random numbers. For attention and `rp.round`, that depends on an argument."""
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    names = [parameter.name for parameter in schema_of(op).arguments]
    given = dict(zip(names, arguments, strict=False)) | dict(keywords)
    if str(op) == "rp.round.default":
        return is_stochastic_format(given["format"])
    return "dropout_p" not in names or bool(given.get("dropout_p"))


def replace(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """Applies `function` to each instance of `kind` within plain lists, tuples and dicts.

    PyTorch's `tree_map` would leave reference cycles behind, which would keep tensors alive.
    """
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list) or type(value) is tuple:
        return (list if isinstance(value, list) else tuple)([replace(x, kind, function) for x in value])
    if isinstance(value, dict):
        return {key: replace(x, kind, function) for key, x in value.items()}
    return value


def find(value: Any, kind: Any) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict) and not isinstance(value, Branch):
        for each in value.values() if isinstance(value, dict) else value:
            yield from find(each, kind)


def inputs_of(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Slot]:
    """Returns the slots that the steps or outputs use but no step computes, in the order of a program's arguments."""
    made = {slot for step in steps for slot in find(step.results, Slot)}
    read = (slot for step in steps for slot in find((step.arguments, step.keywords), Slot))
    return sorted(dict.fromkeys(x for x in (*read, *outputs) if x not in made), key=lambda slot: slot.sort_key)


def sources_of(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[list[int]]:
    """For each output, returns the other outputs that it is computed from. A final clone counts as its operand."""
    read = {slot for step in steps for slot in find((step.arguments, step.keywords), Slot)}
    copies = {step.results: step.arguments[0] for step in steps if step.op is torch.ops.aten.clone.default}
    origins = [slot if slot in read else copies.get(slot, slot) for slot in outputs]
    numbers = {slot: number for number, slot in enumerate(origins)}
    sources: dict[Slot, frozenset[int]] = {}
    for step in steps:
        operands = list(find((step.arguments, step.keywords), Slot))
        found = frozenset[int]().union(*({numbers[x]} if x in numbers else sources.get(x, ()) for x in operands))
        sources |= dict.fromkeys(find(step.results, Slot), found)
    return [sorted(sources.get(slot, ())) for slot in origins]


def reach_of(graph: Branch) -> list[frozenset[int]]:
    """For each output of a graph that changes nothing in place, returns the inputs that it is computed from."""
    masks = {slot: 1 << number for number, slot in enumerate(graph.inputs)}
    for step in graph.steps:
        operands = (masks[slot] for slot in find((step.arguments, step.keywords), Slot))
        masks |= dict.fromkeys(find(step.results, Slot), functools.reduce(operator.or_, operands, 0))
    return [frozenset(i for i in range(len(graph.inputs)) if masks[slot] >> i & 1) for slot in graph.outputs]


def key_of(inputs: Sequence[Slot], steps: Sequence[Step], outputs: Sequence[Slot]) -> Hashable:
    """Returns a key that is equal for two recordings if they give the same graph."""
    numbers = {slot: number for number, slot in enumerate(inputs)}
    origins: dict[int, int] = {}

    def frozen(value: Any) -> Hashable:
        if isinstance(value, Slot):
            return (numbers.setdefault(value, len(numbers)),)
        if isinstance(value, Branch):
            return key_of(*value)
        if isinstance(value, list | tuple):
            return tuple(map(frozen, value))
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return cast(Hashable, expression_of(value))
        # Python treats 1, 1.0 and True as equal, and also both zeros. Their text differs.
        return repr(value) if isinstance(value, int | float | complex) else value

    made = tuple(
        (
            step.op,
            frozen((step.arguments, *step.keywords.items(), step.results)),
            step.has_gradients,
            step.origin[1:],
            origins.setdefault(step.origin.number, len(origins)),
        )
        for step in steps
    )
    return made, frozen(outputs)


def bind_results(results: Any, value: Any, known: dict[Slot, Any], part: Callable[[Any, int], Any]) -> None:
    if isinstance(results, Slot):
        known[results] = value
    elif isinstance(results, list | tuple):
        for number, each in enumerate(results):
            bind_results(each, part(value, number), known, part)


def graph_of(inputs: Sequence[Slot], steps: Sequence[Step], outputs: Sequence[Slot], has_gradients: bool) -> Any:
    """Returns an FX graph, to be called with grad mode set to `has_gradients`. If that is off, it stays off."""
    graph, root = torch.fx.Graph(), torch.nn.Module()
    nodes: dict[Slot, Any] = {slot: graph.placeholder(f"input{number}") for number, slot in enumerate(inputs)}
    mode = has_gradients

    def add(op: Any, arguments: Any, keywords: Any = None) -> Any:
        node = graph.call_function(op, arguments, keywords)
        # PyTorch copies this to every node that it derives from this one, including backward nodes.
        node.meta["custom"] = {"rp": step.origin}
        return node

    def argument(value: Slot | Branch) -> Any:
        if isinstance(value, Slot):
            return nodes[value]
        name, branch = f"branch{len(list(root.children()))}", graph_of(*value, has_gradients=False)
        # The branch's nodes keep their origins only if an interpreter runs them.
        branch.forward = torch.fx.Interpreter(branch).run
        root.add_module(name, branch)
        return graph.get_attr(name)

    for step in expanded(steps):
        if has_gradients and step.has_gradients != mode:
            add(set_grad_enabled_op, (mode := step.has_gradients,))
        node = add(step.op, *replace((step.arguments, step.keywords), Slot | Branch, argument))
        bind_results(step.results, node, nodes, lambda whole, number: add(operator.getitem, (whole, number)))
    if mode != has_gradients:
        add(set_grad_enabled_op, (has_gradients,))
    graph.output(tuple(nodes[slot] for slot in outputs))
    return torch.fx.GraphModule(root, graph)


class Replay:
    """Runs steps in eager mode, on copies of their inputs."""

    def __init__(self, values: dict[Slot, torch.Tensor] | None = None) -> None:
        self.values = values or {}
        self._done = 0

    def value_of(self, slot: Slot) -> torch.Tensor:
        if slot not in self.values:
            assert slot.value is not None
            self.values[slot] = slot.value.detach().clone()
        return self.values[slot]

    def catch_up(self, steps: Sequence[Step]) -> None:
        with torch.no_grad(), torch.random.fork_rng([]):
            for step in expanded(steps[self._done :]):
                if step.op is torch.ops.higher_order.cond:
                    branch = step.arguments[1 if self.value_of(step.arguments[0]) else 2]
                    Replay(self.values).catch_up(branch.steps)
                    result = list(map(self.value_of, branch.outputs))
                else:
                    arguments, keywords = replace((step.arguments, step.keywords), Slot, self.value_of)
                    result = step.op(*arguments, **keywords)
                bind_results(step.results, result, self.values, operator.getitem)
        self._done = len(steps)
