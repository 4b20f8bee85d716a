"""Lowers a graph of functional ATen ops to rp ops. An op without a rule is lowered by PyTorch's decomposition."""

import collections
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .builder import NO_USER_OP, Builder, Callee, Check, Input, SsaValue
from .functional import assign
from .origins import Origin, next_number, origin_of
from .private import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    HigherOrderOperator,
    OpOverload,
    TorchDispatchMode,
    decomposition_table,
    hint_of,
    is_dense,
    op_name,
    overload_name,
    schema_of,
    storage_key,
    tree_leaves,
    tree_map_only,
)
from .region_ops import reduce, scan
from .rules.linalg import NOT_DEFINITE, SINGULAR
from .rules.table import Call, Rule, find_rule
from .scans import BODIES
from .shape_ops import flatten, inverse, reshape, transpose
from .sizes import as_size, as_sizes
from .steps import Branch, Function, Slot, Step, bind_results, replace
from .values import Value, apply, broadcast, choose, convert, full, select, type_of

DEPENDS_ON_DATA = "is not supported, because it gives a shape or a Python number that depends on data"
# These ops check facts that tracing has already established, or are hints for other compilers.
_IGNORED = {"_assert_scalar", "_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"}
# Tokens order the checks of `torch.linalg`, as the graph does anyway.
_IGNORED |= {"_make_token", "_sink_tokens"}


class ProgramArgument(NamedTuple):
    """An argument of the program."""

    name: str
    # Takes the graph's inputs, and returns the tensor to pass.
    get: Callable[[Sequence[Any]], torch.Tensor]
    # The tensor's `memory_order`. The program takes the tensor with its dimensions in that order.
    order: list[int] | None


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """Returns the dimensions from the largest stride to the smallest, if the tensor is dense but not row-major."""
    if tensor.is_contiguous() or not is_dense(tensor):
        return None
    return sorted(range(tensor.ndim), key=lambda dim: -hint_of(tensor.stride(dim)))


class _Requirement(NamedTuple):
    is_broken: Value
    error: type[Exception]
    message: str
    origin: Origin


class _LoweredFunction(NamedTuple):
    """The callee returns the results, and then the flag of each requirement."""

    callee: Callee
    results: Sequence[tuple[torch.Tensor, Value]]
    requirements: Sequence[_Requirement]


class Lowering(TorchDispatchMode):  # type: ignore[misc]
    """Runs ATen ops on fake tensors, and emits rp ops for each. It is a mode, so that it sees decompositions' ops."""

    def __init__(self, builder: Builder, keeps_layouts: bool, environment: Any = None) -> None:
        """With `keeps_layouts`, the program takes each argument in its `memory_order`, so that it needs no copy.

        `environment` is the `ShapeEnv` of any symbolic sizes.
        """
        super().__init__()
        self.builder, self._keeps_layouts = builder, keeps_layouts
        self.arguments: list[ProgramArgument] = []
        self._requirements: list[_Requirement] = []
        self._functions: dict[int, _LoweredFunction] = {}
        self._fakes = FakeTensorMode(allow_non_fake_inputs=True, static_shapes=True, shape_env=environment)
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}
        self._by_storage: dict[int, list[torch.Tensor]] = {}
        self._names: set[str] = set()
        self._decomposing: list[Any] = []
        self._conditions: list[Value] = []

    def _bind(self, tensor: torch.Tensor, value: Value) -> None:
        if id(tensor) not in self._values:
            self._by_storage.setdefault(storage_key(tensor), []).append(tensor)
        self._values[id(tensor)] = tensor, value

    def value_of(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._values:
            self._bind(
                tensor,
                self._argument(tensor, Input(f"constant{len(self.arguments)}", is_weight=True), lambda _: tensor),
            )
        return self._values[id(tensor)][1]

    def _argument(self, like: torch.Tensor, input: Input, get: Callable[..., torch.Tensor]) -> Value:
        # An export stores its arrays by name, so the names must differ.
        while input.name in self._names:
            input = input._replace(name=input.name + "_")
        self._names.add(input.name)
        order = memory_order(like) if self._keeps_layouts else None
        shape = as_sizes(like.shape[dim] for dim in order or range(like.ndim))
        self.arguments.append(ProgramArgument(input.name, get, order))
        stored = Value(shape, like.dtype, self.builder.argument(type_of(shape, like.dtype), input, order is not None))
        if order is None:
            return stored
        # The transpose gives the argument as the user knows it, so it takes the argument's name.
        origin = self.builder.origin
        self.builder.origin = origin._replace(number=NO_USER_OP, module="", op=input.name, line=None)
        value = transpose(stored, inverse(order))
        self.builder.origin = origin
        return value

    def _fake_like(self, tensor: torch.Tensor) -> torch.Tensor:
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        return FakeTensor(self._fakes, meta, torch.device("cpu"))

    def argument(self, tensor: torch.Tensor, number: int, input: Input, may_share: bool) -> torch.Tensor:
        """Adds the graph's input of this number as an argument, and returns a fake tensor for it.

        With `may_share`, the fake lies in its storage as the tensor does, which is slower to arrange.
        """
        is_exact = may_share and not tensor.is_inference()
        fake = self._fakes.from_tensor(tensor.detach()) if is_exact else self._fake_like(tensor)
        self._bind(fake, self._argument(fake, input, operator.itemgetter(number)))
        return fake

    def draw(self, sample: Callable[[], torch.Tensor], like: torch.Tensor) -> Value:
        return self._argument(like, Input(f"random{len(self.arguments)}"), lambda _: sample())

    def require(self, holds: Value, error: type[Exception], message: str) -> None:
        broken = reshape(reduce("or", functools.reduce(operator.and_, self._conditions, ~holds), range(holds.rank)), ())
        self._requirements.append(_Requirement(broken, error, message, self.builder.origin))

    def finish_checks(self) -> tuple[list[Check], list[Exception], Value | None]:
        """Returns the requirements on the inputs, the exception to raise for each, and the program's status.

        That is the number of the first check that fails, counted from 1, or else 0.
        """
        checks, failures, status = [], [], None
        for broken, error, message, origin in self._requirements:
            self.builder.origin = origin
            failures.append(error(self.builder.origin.describe(f"{self.builder.origin.op}: {message}")))
            checks.append(Check(broken.ssa, str(failures[-1])))
            earlier = status or full((), 0, torch.int32)
            status = select(earlier.eq(0) & broken, len(failures), earlier)
        return checks, failures, status

    def storage_of(self, tensor: torch.Tensor, first: int, last: int) -> tuple[Value, int]:
        for other in (tensor, *self._by_storage[storage_key(tensor)]):
            start = other.storage_offset()
            if other.dtype == tensor.dtype and is_dense(other) and start <= first and last < start + other.numel():
                return flatten(transpose(self.value_of(other), memory_order(other) or ())), start
        raise NotImplementedError("is not supported on memory that lies outside the program's tensors")

    def run(self, graph_module: Any, inputs: Iterable[Any]) -> list[Any]:
        """Emits the ops of an FX graph or a `Branch`. It takes and returns fake tensors."""
        if isinstance(graph_module, Branch):
            return self._run_steps(graph_module, inputs)
        nodes: dict[Any, Any] = dict(zip(graph_module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph_module.graph.nodes:
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), nodes.__getitem__)
            if node.op == "get_attr":
                nodes[node] = operator.attrgetter(node.target)(graph_module)
            elif node.op == "call_function":
                self.builder.origin = origin_of(node)
                nodes[node] = self._call(node.target, arguments, keywords)
        return list(tree_leaves(arguments[0]))

    def _run_steps(self, graph: Branch, inputs: Iterable[Any]) -> list[Any]:
        known: dict[Slot, Any] = dict(zip(graph.inputs, inputs, strict=True))
        for step in graph.steps:
            arguments, keywords = replace((step.arguments, step.keywords), Slot, known.__getitem__)
            self.builder.origin = step.origin
            is_call = isinstance(step.op, Function)
            result = self._call_function(step, *arguments) if is_call else self._call(step.op, arguments, keywords)
            bind_results(step.results, result, known, operator.getitem)
        return [known[slot] for slot in graph.outputs]

    def _lower_function(self, function: Function, examples: Sequence[torch.Tensor]) -> _LoweredFunction:
        inputs, first = list(map(self._fake_like, examples)), len(self._requirements)
        results: list[torch.Tensor] = []
        for fake, value in zip(inputs, map(self.value_of, examples), strict=True):
            self._bind(fake, Value(value.shape, value.dtype, self.builder.parameter(value.ssa.type)))

        def emit() -> list[SsaValue]:
            results.extend(self.run(function.functional, inputs))
            return [*(self.value_of(x).ssa for x in results), *(x.is_broken.ssa for x in self._requirements[first:])]

        callee = self.builder.function(function.path, [self.value_of(fake).ssa for fake in inputs], emit)
        requirements, self._requirements[first:] = self._requirements[first:], []
        return _LoweredFunction(callee, [(x, self.value_of(x)) for x in results], requirements)

    def _call_function(self, call: Step, arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Lowers the function's body at its first call."""
        function = call.op
        if id(function) not in self._functions:
            self._functions[id(function)] = self._lower_function(function, arguments)
        callee, results, requirements = self._functions[id(function)]
        self.builder.origin, origin_in_call = call.origin, function.origins_in(call)
        returned = self.builder.call(callee, [self.value_of(x).ssa for x in arguments])
        fakes = [self._fake_like(like) for like, _ in results]
        for fake, (_, value), ssa in zip(fakes, results, returned, strict=False):
            self._bind(fake, Value(value.shape, value.dtype, ssa))
        for (broken, error, message, origin), ssa in zip(requirements, returned[len(results) :], strict=True):
            flag = Value(broken.shape, broken.dtype, ssa)
            self._requirements.append(_Requirement(flag, error, message, origin_in_call(origin)))
        return fakes

    def _call(self, target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if target is assign:
            result = self._fake_like(arguments[0])
            self._bind(result, _fitted(self.value_of(arguments[1]), result))
            return result
        if target is torch.ops.aten.clone.default and not keywords and is_dense(arguments[0]):
            # A deep model clones hundreds of outputs, and a fake tensor's dispatch is slow.
            return self._call(assign, (arguments[0], arguments[0]), {})
        if target is torch.ops.higher_order.cond:
            return self._lower_cond(*arguments)
        if target is torch.ops.higher_order.with_effects:
            return None, self._call(arguments[1], arguments[2:], keywords)
        if isinstance(target, HigherOrderOperator):
            raise self.builder.origin.refuse(target.name())
        if not isinstance(target, OpOverload):
            return target(*arguments, **keywords)
        try:
            return self._lower(target, arguments, keywords)
        except NotImplementedError as error:
            raise self.builder.origin.refuse(target, str(error)) from None
        except (DataDependentOutputException, DynamicOutputShapeException):
            raise self.builder.origin.refuse(target, DEPENDS_ON_DATA) from None

    def _lower_cond(self, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> list[Any]:
        """Lowers `torch.cond`. Both branches run, but only the checks of the branch that is taken can fail."""
        if not isinstance(condition, torch.Tensor):
            return self.run(first if condition else second, operands)
        taken, branches = reshape(convert(self.value_of(condition), torch.bool), ()), []
        origin = self.builder.origin
        for branch, holds in ((first, taken), (second, ~taken)):
            self._conditions.append(holds)
            with self.builder.marking("speculative"):
                branches.append(self.run(branch, operands))
            self._conditions.pop()
        self.builder.origin = origin
        results = tree_map_only(torch.Tensor, torch.empty_like, branches[0])
        for result, x, y in zip(results, *branches, strict=True):
            if isinstance(result, torch.Tensor):
                self._bind(result, choose(taken, self.value_of(x), self.value_of(y)))
        return list(results)

    def _lower_scan(self, sequences: Sequence[torch.Tensor], dim: int, number: int) -> list[Value]:
        origin, body = self.builder.origin, BODIES[number]
        numbers: dict[int, int] = collections.defaultdict(next_number)
        # The scan may have been recorded in an equal layer.
        steps = [
            step._replace(origin=step.origin._replace(number=numbers[step.origin.number], module=origin.module))
            for step in body.steps
        ]

        def combine(values: Sequence[Value]) -> list[Value]:
            with self._fakes:
                elements = [x.select(dim, 0) for x in (*sequences, *sequences)]
            fakes = list(map(self._fake_like, elements))
            for fake, value in zip(fakes, values, strict=True):
                self._bind(fake, _fitted(value, fake))
            results = list(map(self.value_of, self.run(body._replace(steps=steps), fakes)))
            self.builder.origin = origin
            return results

        return scan(combine, list(map(self.value_of, sequences)), dim)

    def __torch_dispatch__(self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._lower(op, args, kwargs or {})

    def _lower(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if op_name(op) in _IGNORED:
            return None
        if op_name(op) == "_assert_async":
            message = arguments[1] if len(arguments) > 1 else "the assertion failed"
            return self.require(convert(self.value_of(arguments[0]), torch.bool), RuntimeError, message)
        if op_name(op) == "_linalg_check_errors":
            why = NOT_DEFINITE if "cholesky" in arguments[1] else SINGULAR
            return self.require(self.value_of(arguments[0]).eq(0), torch.linalg.LinAlgError, why)
        if schema_of(op).is_mutable:
            return self._lower_in_place(op, arguments, keywords)
        with self._fakes:
            result = op(*_with_new_lists(arguments), **keywords)
        results = tree_leaves(result)
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        if not any(tensor.numel() for tensor in tensors):
            values: Any = [0] * len(results)
        elif op is torch.ops.rp.scan.default:
            values = self._lower_scan(*arguments)
        elif rule := find_rule(op):
            values = self._apply(rule, op, arguments, keywords, results)
        else:
            parts = tree_leaves(self._decompose(op, arguments, keywords))
            values = tree_map_only(torch.Tensor, self.value_of, parts)
        for tensor, value in zip(results, values, strict=True):
            if isinstance(tensor, torch.Tensor):
                value = _fitted(value, tensor)
                # A cast that changes nothing in f32 is still a site, because a narrower model would round there.
                is_site = self.builder.origin.is_cast and op_name(op) == "view" and tensor.is_floating_point()
                self._bind(tensor, apply("convert", value) if is_site else value)
        return result

    def _apply(self, rule: Rule, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], results: Any) -> Any:
        given = {
            parameter.name: arguments[i]
            if i < len(arguments)
            else keywords.get(parameter.name, parameter.default_value)
            for i, parameter in enumerate(schema_of(op).arguments)
        }
        operands = tree_map_only(torch.Tensor, self.value_of, list(given.values()))
        operands = replace(operands, torch.SymInt | torch.SymFloat | torch.SymBool, as_size)
        values = rule(Call(self, op, given, results), *operands)
        return values if isinstance(values, list | tuple) else [values]

    def _decompose(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        # A decomposition may come back to its op with simpler arguments. A third time means a loop.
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

    def _lower_in_place(self, op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Lowers an in-place op, which a decomposition may apply to a tensor that it has created."""
        target, functional = arguments[0], getattr(torch.ops.aten, op_name(op).removesuffix("_"), None)
        if not self._decomposing or not op_name(op).endswith("_") or len(self._by_storage[storage_key(target)]) > 1:
            raise NotImplementedError("is not supported")
        result = self._lower(getattr(functional, overload_name(op)), arguments, keywords)
        self._bind(target, _fitted(self.value_of(result), target))
        return target


def _with_new_lists(arguments: Sequence[Any]) -> list[Any]:
    """Some decompositions change a list that they are given."""
    return [list(each) if isinstance(each, list) else each for each in arguments]


def _fitted(result: Any, tensor: torch.Tensor) -> Value:
    """Gives a rule's result the shape and dtype of the op's own result."""
    shape = as_sizes(tensor.shape)
    if 0 in shape:
        return full(shape, 0, tensor.dtype)
    value = convert(result, tensor.dtype)
    return reshape(value, shape) if value.count == math.prod(shape) else broadcast(value, shape)
