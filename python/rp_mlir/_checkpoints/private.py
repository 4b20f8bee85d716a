"""All that loading needs of transformers' private interfaces."""

import copy
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import core_model_loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.utils import cached_file


def download(repository: str, name: str) -> str | None:
    """Returns the path of a file from the hub, or None if the repository lacks it."""
    path: str | None = cached_file(repository, name, _raise_exceptions_for_missing_entries=False)
    return path


def empty_model(model_class: Any, config: Any) -> Any:
    """Returns the model on the meta device."""
    config = copy.deepcopy(config)
    # A config may name a kernel on the hub, which transformers would download and run.
    config._attn_implementation = config._experts_implementation = None
    with torch.device("meta"):
        return model_class(config)


class Renamed(NamedTuple):
    """Where `from_pretrained` puts one of a file's tensors."""

    name: str
    # The names of the classes of the steps that change it on the way, such as "Concatenate".
    steps: tuple[str, ...]
    # Its place among the kinds of tensor that are joined, and their number.
    part: int = 0
    parts: int = 1


def renamer(model: Any) -> Callable[[str], Renamed]:
    mapping, own = get_model_conversion_mapping(model), model.state_dict()
    renamings = [x for x in mapping if isinstance(x, core_model_loading.WeightRenaming)]
    converters = [x for x in mapping if isinstance(x, core_model_loading.WeightConverter)]

    def rename(key: str) -> Renamed:
        name, pattern = core_model_loading.rename_source_key(key, renamings, converters, model.base_model_prefix, own)
        if name not in own and key in own:
            return Renamed(key, ())
        for converter in converters:
            if pattern in (patterns := converter.source_patterns):
                steps = tuple(type(step).__name__ for step in converter.operations)
                return Renamed(name, steps, patterns.index(pattern), len(patterns))
        return Renamed(name, ())

    return rename


def shallow_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Returns a module that has the same tensors, children and hooks, in tables of its own."""
    new = object.__new__(type(module))
    vars(new).update({name: copy.copy(x) if isinstance(x, dict | set) else x for name, x in vars(module).items()})
    # The offloading of compressed-tensors and of accelerate replaces these tables, or wraps `forward`.
    vars(new).update(_parameters=dict(module._parameters), _buffers=dict(module._buffers))
    if "_original_forward_func" in vars(new) or "_old_forward" in vars(new):
        vars(new).pop("forward", None)
    for name, x in vars(new).items():
        if isinstance(x, types.MethodType) and x.__self__ is module:
            vars(new)[name] = types.MethodType(x.__func__, new)
    return new


def copy_modules(module: torch.nn.Module, copies: dict[int, torch.nn.Module] | None = None) -> torch.nn.Module:
    """Copies the modules, and shares their tensors."""
    copies = {} if copies is None else copies
    if id(module) not in copies:
        new = copies[id(module)] = shallow_copy(module)
        for name, child in module._modules.items():
            new._modules[name] = None if child is None else copy_modules(child, copies)
    return copies[id(module)]


def tensor_tables_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the tables of its parameters and its buffers."""
    return module._parameters, module._buffers


def as_in_files(model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Undoes what `from_pretrained` does to a checkpoint's tensors and their names."""
    reverted: dict[str, torch.Tensor] = core_model_loading.revert_weight_conversion(model, tensors)
    return reverted


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    """Unlike `named_children`, this table can be changed, and lists a shared child under each of its names."""
    children: dict[str, Any] = module._modules
    return children


def remove_hooks_of(package: str, module: torch.nn.Module) -> None:
    for number, hook in list(module._forward_pre_hooks.items()):
        if getattr(hook, "__module__", "").partition(".")[0] == package:
            del module._forward_pre_hooks[number]


def activate(experts: Any, x: torch.Tensor) -> torch.Tensor:
    """Applies what stands between the projections of an expert."""
    return experts._apply_gate(x) if experts.has_gate else experts.act_fn(x)


def normalize(experts: Any, x: torch.Tensor, number: int) -> torch.Tensor:
    """Applies the norm that some models put after each expert."""
    if not getattr(experts, "has_post_expert_norm", False):
        return x
    return experts._apply_post_expert_norm(x, torch.full((len(x),), number))
