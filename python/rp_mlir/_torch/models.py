"""Finds and names the tensors that a model holds, and those that a call gives it."""

import functools
import inspect
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .._core.argnums import signature_of, weight_arguments
from .._native import Error
from .builder import allows_tf32
from .private import buffers_of, has_python_dispatch, parameters_of
from .steps import InputKind, SortKey
from .stored import StoredTensors, is_foreign
from .structures import SYMBOLIC_NUMBERS, Flattened


def _variables_of(first: Any) -> dict[str, Any]:
    """Returns the globals and closure variables that a function reads, or that its callees in the same file read."""
    functions = [first]
    found: dict[str, Any] = {}
    for function in functions:
        variables = inspect.getclosurevars(function)
        own = {**variables.globals, **variables.nonlocals}
        found = own | found
        callees = (x for x in own.values() if inspect.isfunction(x) and x.__globals__ is first.__globals__)
        functions += [callee for callee in callees if callee not in functions]
    return found


def _held_by(function: Any) -> dict[str, Any]:
    """Returns the values that a callable reaches by name. A module, or a method's module, has the empty name."""
    if isinstance(function, torch.nn.Module):
        return {"": function}
    if isinstance(function, functools.partial):
        return {**{str(i): x for i, x in enumerate(function.args)}, **function.keywords, **_held_by(function.func)}
    if inspect.ismethod(function):
        return _held_by(function.__self__)
    if inspect.isfunction(function):
        return _variables_of(function)
    return dict(getattr(function, "__dict__", {}))


def checkpoint_layout(model: Any, arguments: Sequence[torch.Tensor]) -> tuple[list[int], int]:
    """Returns `Lowered.checkpoint_layout`. As in safetensors, tensors that are the same memory are saved once."""

    def key_of(x: torch.Tensor) -> Hashable:
        return x.data_ptr(), x.shape, x.stride(), x.dtype

    def sizes_of(tensors: Iterable[Any]) -> dict[Hashable, int]:
        dense = (x for x in tensors if torch.is_tensor(x) and x.layout == torch.strided and not is_lazy(x))
        return {key_of(x): x.nbytes for x in dense}

    # A function may hold a module only for its structure, as one that uses `functional_call` does.
    read = set(map(key_of, arguments))
    held = (x for x in _held_by(model).values() if isinstance(x, torch.nn.Module))
    modules = [x for x in held if read & sizes_of((*x.parameters(), *x.buffers())).keys()]
    buffers = sizes_of(x for module in modules for x in module.buffers())
    listed = sizes_of(x for module in modules for x in module.state_dict(keep_vars=True).values())
    saved = sizes_of(x for module in modules for x in module.parameters())
    saved |= {key: size for key, size in buffers.items() if key in listed}
    first: dict[Hashable, int] = dict.fromkeys(buffers.keys() - saved.keys(), -1)
    holders = [first.setdefault(key_of(x), number) for number, x in enumerate(arguments)]
    return holders, sum(size for key, size in saved.items() if key not in first)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def named_tensors(value: Any, path: str, within: tuple[int, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor in a structure, with its dotted path."""
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    if isinstance(value, Mapping):
        entries: Any = value.items()
    elif isinstance(value, list | tuple):
        entries = zip(value._fields, value, strict=True) if hasattr(value, "_fields") else enumerate(value)
    else:
        is_opaque = callable(value) or inspect.ismodule(value) or isinstance(value, SYMBOLIC_NUMBERS)
        entries = () if is_opaque else getattr(value, "__dict__", {}).items()
    for key, entry in entries if id(value) not in within else ():
        yield from named_tensors(entry, join(path, ".".join(re.findall(r"\w+", str(key)))), (*within, id(value)))


def names_by_id(value: Any, path: str) -> dict[int, str]:
    return {id(tensor): name for name, tensor in reversed(list(named_tensors(value, path)))}


def check_plain(tensor: torch.Tensor, name: str) -> None:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Error(f"{name} must be a dense tensor on the CPU, but is {tensor.layout} on {tensor.device}")
    if has_python_dispatch(tensor):
        raise Error(f"{name} must be a plain tensor, but is a {type(tensor).__name__}")


def layout_of(tensor: torch.Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad, tensor.is_cpu, tensor.is_conj()


def overlaps_of(tensors: Sequence[torch.Tensor]) -> tuple[tuple[tuple[int, int], ...], ...]:
    """Returns the groups of tensors that share storage, with each tensor's number and offset."""
    sharers: dict[int, list[tuple[int, int]]] = {}
    for number, x in enumerate(tensors):
        if x.numel():
            sharers.setdefault(x.untyped_storage().data_ptr(), []).append((number, x.storage_offset()))
    return tuple(tuple(group) for group in sharers.values() if len(group) > 1)


def numbers_of(tensors: Sequence[torch.Tensor], integers: Sequence[int]) -> tuple[int, ...]:
    """Returns the sizes of all a call's tensors, and then its integers."""
    return *itertools.chain.from_iterable([x.shape for x in tensors]), *integers


def current_modes() -> Hashable:
    """Returns PyTorch's global settings that change what a model computes."""
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return (
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        autocast,
        allows_tf32(),
        torch.backends.cuda.flash_sdp_enabled(),
    )


class ModelNames:
    """The paths of a model's modules and tensors."""

    def __init__(self, model: Any, shared: Sequence[Any]) -> None:
        held = _held_by(model) | {f"module{i}": x for i, x in enumerate(shared) if isinstance(x, torch.nn.Module)}
        self._modules: dict[int, tuple[str, Any]] = {}
        self._tensors: dict[int, tuple[str, SortKey, torch.Tensor]] = {}
        self._tied: set[int] = set()
        # The module that holds each tensor which is still as a checkpoint stores it, by the tensor's `id`.
        self.stored: dict[int, StoredTensors] = {}
        # The modules that ran though the model does not hold them, and each module's path under each of its callers.
        self._unheld: set[int] = set()
        self._paths: dict[tuple[str, int, int], str] = {}
        for name, value in held.items():
            if isinstance(value, torch.nn.Module):
                self._add(value, name)
            elif isinstance(value, torch.Tensor):
                self._tensors.setdefault(id(value), (name, (InputKind.OTHER, len(self._tensors)), value))
        # The `id`s of the optimizers' step counters, which stay in f32 whatever the model's dtype.
        self.step_counts: set[int] = set()
        for name, value in held.items():
            for weight, state in value.state.items() if isinstance(value, torch.optim.Optimizer) else ():
                for path, x in named_tensors(state, f"{name}.{self.of_tensor(weight)[0]}"):
                    self._tensors.setdefault(id(x), (path, (InputKind.OTHER, len(self._tensors)), x))
                self.step_counts.add(id(state.get("step")))
        # A compressed-tensors config names layers from the root module, so it needs the model to be one.
        self._is_module = isinstance(held.get(""), torch.nn.Module)

    def _add(self, root: Any, prefix: str) -> None:
        for path, module in root.named_modules(prefix=prefix):
            self._modules.setdefault(id(module), (path, module))
            if is_foreign(module):
                raise Error(
                    f"{path or type(module).__name__} is quantized by another package. Give rp that module itself, "
                    "and not a function that uses it, or open its checkpoint with rp.load"
                )
            if isinstance(module, StoredTensors):
                self.stored |= dict.fromkeys(map(id, module.buffers()), module)
            buffers = [(InputKind.BUFFER, table) for table in (buffers_of(module), vars(module))]
            for kind, table in ((InputKind.PARAMETER, parameters_of(module)), *buffers):
                for name, x in table.items():
                    if isinstance(x, torch.Tensor) and id(x) in self._tensors:
                        self._tied.add(id(x))
                    elif isinstance(x, torch.Tensor):
                        self._tensors[id(x)] = join(path, name), (kind, len(self._tensors)), x

    def of_modules(self, running: Sequence[Any]) -> str:
        """Returns the path of the innermost running module. A module that no other holds takes its caller's path."""
        path, caller = "", None
        for module in running:
            if id(module) not in self._modules:
                self._add(module, path)
                self._unheld.add(id(module))
            if (call := (path, id(caller), id(module))) not in self._paths:
                self._paths[call] = self._path_of(module, caller, path)
            path, caller = self._paths[call], module
        return path

    def _path_of(self, module: Any, caller: Any, callers_path: str) -> str:
        # Layers may share a module that has no parameters, such as an activation. Its work belongs to each in turn.
        if next(module.parameters(), None) is None:
            for name, child in caller.named_children() if caller is not None else ():
                if child is module:
                    return join(callers_path, name)
            if id(module) in self._unheld:
                return callers_path
        return self._modules[id(module)][0]

    def of_tensor(self, tensor: torch.Tensor) -> tuple[str, SortKey]:
        count = len(self._tensors)
        return self._tensors.setdefault(id(tensor), (f"constant{count}", (InputKind.OTHER, count), tensor))[:2]

    def path_of(self, module: Any) -> str | None:
        """Returns the path of a module that the model holds."""
        return None if id(module) in self._unheld else self._modules.get(id(module), (None,))[0]

    def is_tied(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._tied

    def add_gradient(self, tensor: torch.Tensor) -> None:
        if known := self._tensors.get(id(tensor)):
            self._tensors.setdefault(
                id(tensor.grad), (known[0] + ".grad", (InputKind.OTHER, len(self._tensors)), tensor.grad)
            )

    def has_narrow_tensors(self) -> bool:
        dtypes = (self.stored.get(id(x), x).dtype for _, _, x in self._tensors.values())
        return any(dtype.is_floating_point and dtype.itemsize < 4 for dtype in dtypes)

    def is_plain_linear(self, module: Any) -> bool:
        """Whether the module is an unmodified `nn.Linear` whose weight no other module shares."""
        is_plain = type(module).forward is torch.nn.Linear.forward and "weight" in parameters_of(module)
        return self._is_module and is_plain and id(module.weight) not in self._tied


class Call:
    """One call of a model."""

    def __init__(self, model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.model, self.arguments, self.keywords = model, arguments, keywords
        self.given = Flattened((tuple(arguments), dict(keywords)))

    @property
    def name(self) -> str:
        return str(getattr(self.model, "__name__", type(self.model).__name__))

    def key(self) -> Hashable:
        """Two calls with equal keys can share a recording, as long as the model does not change."""
        if any(x.layout != torch.strided or x.is_nested for x in self.given.tensors):
            list(map(check_plain, self.given.tensors, self.names()))
        return self.given.skeleton, tuple(map(layout_of, self.given.tensors)), current_modes()

    def numbers(self) -> tuple[int, ...]:
        return numbers_of(self.given.tensors, self.given.skeleton.integers)

    def named_arguments(self) -> dict[str, Any]:
        parameters = signature_of(getattr(self.model, "forward", self.model))
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        named = {names[i] if i < len(names) else f"arg{i}": x for i, x in enumerate(self.arguments)}
        return {**named, **self.keywords}

    def weights(self, options: Mapping[str, Any]) -> list[bool]:
        """For each of the call's tensors, returns whether the options name it as a weight."""
        function = getattr(self.model, "forward", self.model)
        places = weight_arguments(function, options, len(self.arguments), list(self.keywords))
        given = [self.keywords[place] if isinstance(place, str) else self.arguments[place] for place in places]
        named = set(map(id, Flattened(given).tensors))
        return [id(x) in named for x in self.given.tensors]

    def named_tensors(self) -> dict[str, torch.Tensor]:
        """Returns the call's tensors by name. A tensor that is passed twice has two names."""
        return dict(named_tensors(self.named_arguments(), ""))

    def names(self) -> list[str]:
        """Returns one name for each of the call's tensors."""
        known = names_by_id(self.named_arguments(), "")
        return [known.get(id(x), f"tensor{i}") for i, x in enumerate(self.given.tensors)]
