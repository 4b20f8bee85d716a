"""The front end's uses of private interfaces. scripts/check-releases tests them on several releases of PyTorch."""

import contextlib
import copy
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

# Private functions and classes, under the names by which the other modules import them from here. Each is looked up
# when it is first imported, because some take seconds to load, and code that only converts tensors needs few of them.
ALIASES = {
    # Fake tensors, and the interception of ops.
    "DataDependentOutputException": "torch._subclasses.fake_tensor:DataDependentOutputException",
    "DynamicOutputShapeException": "torch._subclasses.fake_tensor:DynamicOutputShapeException",
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OpOverload": "torch._ops:OpOverload",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "compiling_state": "torch._export.utils:_compiling_state_context",
    "decomposition_table": "torch._decomp:decomposition_table",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "no_dispatch_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "no_torch_function": "torch._C:DisableTorchFunction",
    # Symbolic sizes.
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "DimDynamic": "torch.fx.experimental.symbolic_shapes:DimDynamic",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "ShapeEnv": "torch.fx.experimental.symbolic_shapes:ShapeEnv",
    "SYMPY_INTERP": "torch.fx.experimental.symbolic_shapes:SYMPY_INTERP",
    # Layouts.
    "is_dense": "torch._prims_common:is_non_overlapping_and_dense_or_false",
    "suggest_memory_format": "torch._prims_common:suggest_memory_format",
    # Autograd and torch.func.
    "are_functorch_transforms_active": "torch._C:_are_functorch_transforms_active",
    "current_autograd_node": "torch._C:_current_autograd_node",
    "is_functorch_wrapped_tensor": "torch._C:_functorch.is_functorch_wrapped_tensor",
    "next_sequence_number": "torch._C:_autograd._get_sequence_nr",
    "set_grad_enabled_op": "torch._C:_set_grad_enabled",
    "will_run_backward_node": "torch._C:_will_engine_execute_node",
    # AOTAutograd.
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "default_partition": "torch._functorch.partitioners:default_partition",
    "make_boxed_func": "torch._functorch.aot_autograd:make_boxed_func",
    "patch_aot_config": "torch._functorch.config:patch",
    # Pytrees.
    "is_equivalent_spec": "torch.export._tree_utils:is_equivalent",
    "reorder_kwargs": "torch.export._tree_utils:reorder_kwargs",
    "tree_flatten": "torch.utils._pytree:tree_flatten",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map_only": "torch.utils._pytree:tree_map_only",
    "tree_unflatten": "torch.utils._pytree:tree_unflatten",
}


def __getattr__(name: str) -> Any:
    if name not in ALIASES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(ALIASES[name])


def op_name(op: Any) -> str:
    """Returns "add" for `aten.add.Tensor`, and "" for anything that is not an op."""
    name: str = getattr(op, "_opname", "")
    return name


def overload_name(op: Any) -> str:
    """Returns "Tensor" for `aten.add.Tensor`."""
    name: str = op._overloadname
    return name


def schema_of(op: Any) -> Any:
    return op._schema


# The modules that compute with symbolic sizes. They log what they do.
SYMBOLIC_MODULES = "torch.fx.experimental.sym_node", "torch.fx.experimental.symbolic_shapes"


def expression_of(size: torch.SymInt) -> Any:
    """Returns the SymPy expression of a symbolic size."""
    return size.node.expr


def hint_of(size: Any) -> int:
    """Returns the value that a size has while it is traced, without making the trace depend on it."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def storage_key(tensor: torch.Tensor) -> int:
    """Returns a number that is equal for tensors that share their storage, even if they have no data."""
    return int(tensor.untyped_storage()._cdata)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor that a view keeps alive, or else the tensor itself."""
    return tensor if tensor._base is None else tensor._base


def version_of(tensor: torch.Tensor) -> int:
    """Returns a counter that grows with each change in place."""
    return int(tensor._version)


def backward_hooks_of(tensor: torch.Tensor) -> list[Any]:
    return list((tensor._backward_hooks or {}).values())


def has_python_dispatch(tensor: torch.Tensor) -> bool:
    """Whether the tensor's class defines `__torch_dispatch__`."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def copy_lazy_signs(source: torch.Tensor, target: torch.Tensor) -> None:
    """Copies the flags that say that a tensor is conjugated or negated."""
    torch._C._set_conj(target, source.is_conj())
    torch._C._set_neg(target, source.is_neg())


def make_real(fake: torch.Tensor, value: torch.Tensor) -> None:
    """Turns the fake tensor object itself into a real tensor with this value, so every reference to it sees that."""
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


def dispatch_keys() -> tuple[Any, Any]:
    """Returns the dispatch keys that this thread now includes and excludes."""
    return torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


@contextlib.contextmanager
def plain_dispatch(keys: tuple[Any, Any]) -> Iterator[None]:
    """Suspends all modes, saved-tensor hooks and `torch.func` transforms, and uses these `dispatch_keys`."""
    with contextlib.ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.callback(torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack())
        while hooks := torch._C._autograd._top_saved_tensors_default_hooks(True):
            torch._C._autograd._pop_saved_tensors_default_hooks()
            stack.callback(torch._C._autograd._push_saved_tensors_default_hooks, *hooks)
        stack.enter_context(torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack())
        stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
        stack.enter_context(torch._dispatch.python.no_python_dispatcher())
        stack.enter_context(torch._C._ForceDispatchKeyGuard(*keys))
        yield


def call_without_function_mode(kind: type, function: Callable[..., Any], *arguments: Any) -> Any:
    """Suspends the innermost `TorchFunctionMode` during the call, if it is of this kind."""
    if not isinstance(torch.overrides._get_current_function_mode(), kind):
        return function(*arguments)
    mode = torch._C._pop_torch_function_stack()
    try:
        return function(*arguments)
    finally:
        torch._C._push_on_torch_function_stack(mode)


# It has the function `associative_scan`.
ASSOCIATIVE_SCAN_MODULE = "torch._higher_order_ops.associative_scan"


def sequence_number_of(node: Any) -> int:
    """Autograd numbers its nodes in the order in which it creates them."""
    return int(node._sequence_nr())


def is_autograd_function(value: object) -> bool:
    return hasattr(value, "_backward_cls")


def context_class_of(function: Any) -> Any:
    """Returns the class of an `autograd.Function`'s `ctx`, which is also that of its results' `grad_fn`."""
    return function._backward_cls


# The code that runs for each call of a module.
MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__
# The method that runs only for a module that has a hook from `register_backward_hook`.
OLD_BACKWARD_HOOK_METHOD = "_maybe_warn_non_full_backward_hook"


# A module's call goes to this attribute instead, unless it is None.
MODULE_CALL_OVERRIDE = "_compiled_call_impl"


def call_module(module: Any, *arguments: Any, **keywords: Any) -> Any:
    """Calls the module and its hooks, whatever its `MODULE_CALL_OVERRIDE`."""
    return module._call_impl(*arguments, **keywords)


def without_hooks(module: Any) -> Any:
    """Returns a shallow copy of the module that runs none of its own forward hooks."""
    twin = copy.copy(module)
    vars(twin).update(_forward_hooks={}, _forward_pre_hooks={}, _backward_hooks={}, _backward_pre_hooks={})
    vars(twin).pop(MODULE_CALL_OVERRIDE, None)
    return twin


def add_keyword_hook(module: Any, hook: Any) -> None:
    """Adds a forward pre-hook that takes keywords, under one key in all modules, so that equal layers stay equal."""
    module._forward_pre_hooks[hook.__qualname__] = hook
    module._forward_pre_hooks_with_kwargs[hook.__qualname__] = True


def intercept_loop(model: Any, replace: Callable[[Any, Any, Any], None]) -> None:
    """Calls `replace` just before the loop of transformers' `generate` starts.

    It gets the configuration, and the lists of logits processors and of stopping criteria, which it may change.
    """
    make_processors, make_criteria, made = model._get_logits_processor, model._get_stopping_criteria, []

    def processors(**keywords: Any) -> Any:
        made.append(make_processors(**keywords))
        return made[-1]

    def criteria(generation_config: Any, **keywords: Any) -> Any:
        found = make_criteria(generation_config, **keywords)
        replace(generation_config, made.pop(), found)
        return found

    vars(model).update(_get_logits_processor=processors, _get_stopping_criteria=criteria)


def padding_token_of(generation_config: Any) -> int:
    """Returns the token that `generate` writes after a text has ended."""
    return int(generation_config._pad_token_tensor)


def parameters_of(module: Any) -> dict[str, Any]:
    """Returns the module's own table of parameters. Unlike `named_parameters`, it keeps tied ones."""
    table: dict[str, Any] = module._parameters
    return table


def buffers_of(module: Any) -> dict[str, Any]:
    table: dict[str, Any] = module._buffers
    return table


def share_state(source: Any, target: Any) -> None:
    """Gives the module `target` the very tables of submodules, parameters and buffers that `source` has."""
    target._modules, target._parameters, target._buffers = source._modules, source._parameters, source._buffers


def tree_specs_of(module: Any) -> tuple[Any, Any]:
    """Returns the structures of the arguments and of the results of an exported program's module."""
    return module._in_spec, module._out_spec


def mark_as_boxed(function: Any) -> None:
    """Tells AOTAutograd to call the function with one list of all the arguments."""
    function._boxed_call = True


class AotOutput(NamedTuple):
    """What AOTAutograd says about one output of a graph. Each number is an index in the graph that it was given."""

    # The result that this output is.
    result: int | None
    # The input whose new value this output is, or whose gradient.
    updated_input: int | None
    gradient_of: int | None
    # Whether it is only saved for the backward pass.
    is_saved: bool


def aot_outputs(graph_module: Any) -> list[AotOutput]:
    def describe(note: Any) -> AotOutput:
        updated, gradient = (getattr(getattr(note, field, None), "idx", None) for field in ("mutated_input", "grad_of"))
        kind = type(note).__name__
        return AotOutput(note.idx if kind == "PlainAOTOutput" else None, updated, gradient, "Saved" in kind)

    # AOTAutograd also describes the tokens that order checks, although the graph does not return them.
    notes = graph_module.graph.output_node().meta["desc"]
    return [describe(note) for note in notes if "Token" not in type(note).__name__]


def aot_inputs(graph_module: Any) -> list[int | None]:
    """For each input of one of AOTAutograd's graphs, returns its index in the graph that AOTAutograd was given."""
    return [getattr(node.meta.get("desc"), "idx", None) for node in graph_module.graph.find_nodes(op="placeholder")]
