"""Lowers a graph of functional ATen ops: by rp's rules where there are some, and else by PyTorch's decompositions."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .moves import flatten, inverse, reshape, transpose
from .origins import origin_of
from .program import Input, Program, Result
from .regions import reduce
from .rules.linalg import NOT_DEFINITE, SINGULAR
from .rules.table import Call, Rule, find_rule
from .values import Value, apply, broadcast, choose, convert, full, select, type_of

DEPENDS_ON_DATA = "is not supported, since it gives a shape or a Python number that depends on data"
# These check what tracing has settled, or leave a mark for other compilers.
_IGNORED = {"_assert_scalar", "_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"}
# Tokens order the checks of `torch.linalg`, as the graph does anyway.
_IGNORED |= {"_make_token", "_sink_tokens"}


class Feed(NamedTuple):
    """An argument of the program: how a call's inputs give it, and its dimensions in the order of memory."""

    name: str
    get: Callable[[Sequence[Any]], torch.Tensor]
    order: list[int] | None


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """None unless the tensor is dense in an order other than the usual."""
    if tensor.is_contiguous() or not is_dense(tensor):
        return None
    return sorted(range(tensor.ndim), key=lambda dim: -tensor.stride(dim))


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Lowering(TorchDispatchMode):  # type: ignore[misc]
    """Runs ops on tensors without data, and emits each. As a mode, it sees the ops of decompositions too."""

    def __init__(self, program: Program, keeps_layouts: bool) -> None:
        """With `keeps_layouts`, an argument is in the order of its memory, and so is never copied."""
        super().__init__()
        self.program, self._keeps_layouts = program, keeps_layouts
        # For each failure, a boolean that is true at it, and its message.
        self.checks: list[tuple[Result, str]] = []
        self.feeds: list[Feed] = []
        self.failures: list[Exception] = []
        # The number of the first of those that a run meets, from 1.
        self.status: Value | None = None
        self._fakes = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True, static_shapes=True)
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}
        self._sharers: dict[int, list[torch.Tensor]] = {}
        self._names: set[str] = set()
        self._decomposing: list[Any] = []
        self._conditions: list[Value] = []

    def _bind(self, tensor: torch.Tensor, value: Value) -> None:
        if id(tensor) not in self._values:
            self._sharers.setdefault(storage_key(tensor), []).append(tensor)
        self._values[id(tensor)] = tensor, value

    def value_of(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._values:
            self._bind(
                tensor, self._argument(tensor, Input(f"constant{len(self.feeds)}", is_weight=True), lambda _: tensor)
            )
        return self._values[id(tensor)][1]

    def _argument(self, like: torch.Tensor, input: Input, get: Callable[..., torch.Tensor]) -> Value:
        # An export's arrays go by their names.
        while input.name in self._names:
            input = input._replace(name=input.name + "_")
        self._names.add(input.name)
        order = memory_order(like) if self._keeps_layouts else None
        shape = tuple(like.shape[dim] for dim in order or range(like.ndim))
        self.feeds.append(Feed(input.name, get, order))
        stored = Value(shape, like.dtype, self.program.argument(type_of(shape, like.dtype), input))
        if order is None:
            return stored
        stored.result.op.marks += ("transposed",) * input.is_site
        value = transpose(stored, inverse(order))
        value.result.op.origin = stored.result.op.origin
        return value

    def argument(self, tensor: torch.Tensor, number: int, input: Input) -> torch.Tensor:
        """A stand-in for the input of this number."""
        like = (
            torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype) if tensor.is_inference() else tensor
        )
        fake = self._fakes.from_tensor(like.detach())
        self._bind(fake, self._argument(fake, input, operator.itemgetter(number)))
        return fake

    def draw(self, sample: Callable[[], torch.Tensor], like: torch.Tensor) -> Value:
        return self._argument(like, Input(f"random{len(self.feeds)}"), lambda _: sample())

    def require(self, holds: Value, error: type[Exception], message: str) -> None:
        self.failures.append(error(self.program.origin.describe(f"{self.program.origin.op}: {message}")))
        broken = reshape(reduce("or", functools.reduce(operator.and_, self._conditions, ~holds), range(holds.rank)), ())
        self.checks.append((broken.result, str(self.failures[-1])))
        earlier = self.status or full((), 0, torch.int32)
        self.status = select(earlier.eq(0) & broken, len(self.failures), earlier)

    def storage_of(self, tensor: torch.Tensor, first: int, last: int) -> tuple[Value, int]:
        for other in (tensor, *self._sharers[storage_key(tensor)]):
            start = other.storage_offset()
            if other.dtype == tensor.dtype and is_dense(other) and start <= first and last < start + other.numel():
                return flatten(transpose(self.value_of(other), memory_order(other) or ())), start
        raise NotImplementedError("is not supported on memory that lies outside the program's tensors")

    def run(self, graph_module: Any, inputs: Iterable[Any]) -> list[Any]:
        """The graph's outputs, given stand-ins for its inputs."""
        nodes: dict[Any, Any] = dict(zip(graph_module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph_module.graph.nodes:
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), nodes.__getitem__)
            if node.op == "get_attr":
                nodes[node] = operator.attrgetter(node.target)(graph_module)
            elif node.op == "call_function":
                self.program.origin = origin_of(node)
                nodes[node] = self._call(node.target, arguments, keywords)
        return list(tree_leaves(arguments[0]))

    def _call(self, target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if target is torch.ops.higher_order.cond:
            return self._choose(*arguments)
        if target is torch.ops.higher_order.with_effects:
            return None, self._call(arguments[1], arguments[2:], keywords)
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise self.program.origin.refuse(target.name())
        if not isinstance(target, torch._ops.OpOverload):
            return target(*arguments, **keywords)
        try:
            return self._lower(target, arguments, keywords)
        except NotImplementedError as error:
            raise self.program.origin.refuse(target, str(error)) from None
        except (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException):
            raise self.program.origin.refuse(target, DEPENDS_ON_DATA) from None

    def _choose(self, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> list[Any]:
        """Both branches run, but only the one that is taken can fail."""
        if not isinstance(condition, torch.Tensor):
            return self.run(first if condition else second, operands)
        taken, branches = reshape(convert(self.value_of(condition), torch.bool), ()), []
        origin = self.program.origin
        for branch, holds in ((first, taken), (second, ~taken)):
            self._conditions.append(holds)
            with self.program.marking("speculative"):
                branches.append(self.run(branch, operands))
            self._conditions.pop()
        self.program.origin = origin
        results = tree_map_only(torch.Tensor, torch.empty_like, branches[0])
        for result, x, y in zip(results, *branches, strict=True):
            if isinstance(result, torch.Tensor):
                self._bind(result, choose(taken, self.value_of(x), self.value_of(y)))
        return list(results)

    def __torch_dispatch__(self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._lower(op, args, kwargs or {})

    def _lower(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if op._opname in _IGNORED:
            return None
        if op._opname == "_assert_async":
            message = arguments[1] if len(arguments) > 1 else "the assertion failed"
            return self.require(convert(self.value_of(arguments[0]), torch.bool), RuntimeError, message)
        if op._opname == "_linalg_check_errors":
            why = NOT_DEFINITE if "cholesky" in arguments[1] else SINGULAR
            return self.require(self.value_of(arguments[0]).eq(0), torch.linalg.LinAlgError, why)
        if op._schema.is_mutable:
            return self._update(op, arguments, keywords)
        with self._fakes:
            result = op(*_with_new_lists(arguments), **keywords)
        results = tree_leaves(result)
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        if not any(tensor.numel() for tensor in tensors):
            values: Any = [0] * len(results)
        elif rule := find_rule(op):
            values = self._apply(rule, op, arguments, keywords, results)
        else:
            parts = tree_leaves(self._decompose(op, arguments, keywords))
            values = tree_map_only(torch.Tensor, self.value_of, parts)
        for tensor, value in zip(results, values, strict=True):
            if isinstance(tensor, torch.Tensor):
                value = _fitted(value, tensor)
                # A cast that does nothing here is a site, since a narrower model would round there.
                is_site = self.program.origin.is_cast and op._opname == "view" and tensor.is_floating_point()
                self._bind(tensor, apply("convert", value) if is_site else value)
        return result

    def _apply(self, rule: Rule, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], results: Any) -> Any:
        given = {
            parameter.name: arguments[i]
            if i < len(arguments)
            else keywords.get(parameter.name, parameter.default_value)
            for i, parameter in enumerate(op._schema.arguments)
        }
        operands = tree_map_only(torch.Tensor, self.value_of, list(given.values()))
        values = rule(Call(self, op, given, results), *operands)
        return values if isinstance(values, list | tuple) else [values]

    def _decompose(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        # A decomposition may come back to its op with simpler arguments. One that keeps doing so has no end.
        if self._decomposing.count(op) < 2:
            self._decomposing.append(op)
            # A primitive of the decompositions has an implementation in ATen's ops.
            function = getattr(op, "impl_aten", None) or decomposition_table.get(op) or op.decompose
            with self:
                result = function(*_with_new_lists(arguments), **keywords)
            self._decomposing.pop()
            if result is not NotImplemented:
                return result
        raise NotImplementedError("is not supported")

    def _update(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """A decomposition may change a tensor of its own in place."""
        target, twin = arguments[0], getattr(torch.ops.aten, op._opname.removesuffix("_"), None)
        if not self._decomposing or not op._opname.endswith("_") or len(self._sharers[storage_key(target)]) > 1:
            raise NotImplementedError("is not supported")
        result = self._lower(getattr(twin, op._overloadname), arguments, keywords)
        self._bind(target, _fitted(self.value_of(result), target))
        return target


def _with_new_lists(arguments: Sequence[Any]) -> list[Any]:
    """Some decompositions change a list that they are given."""
    return [list(each) if isinstance(each, list) else each for each in arguments]


def _fitted(result: Any, tensor: torch.Tensor) -> Value:
    shape = tuple(tensor.shape)
    if tensor.numel() == 0:
        return full(shape, 0, tensor.dtype)
    value = convert(result, tensor.dtype)
    return reshape(value, shape) if value.count == tensor.numel() else broadcast(value, shape)
