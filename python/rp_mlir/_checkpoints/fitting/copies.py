"""The copy of a model that a fit works on."""

import copy
from typing import Any

import torch

from ..._torch.stored import is_joined_experts
from ..experts import split_experts
from ..private import children_of, copy_modules, tensor_tables_of


def _can_split(module: Any) -> bool:
    return is_joined_experts(module) and not module.is_transposed and module.is_concatenated


def _split(experts: Any) -> None:
    """Gives each expert layers of its own, whose weights are views of the joined ones."""
    if experts.has_gate:
        weights = dict(zip(("gate_proj", "up_proj"), experts.gate_up_proj.chunk(2, 1), strict=True))
    else:
        weights = {"up_proj": experts.up_proj}
    weights["down_proj"] = experts.down_proj
    split_experts(experts, list(weights))
    for number in range(experts.num_experts):
        for name, layer in experts.get_submodule(str(number)).named_children():
            layer.weight = torch.nn.Parameter(weights[name][number], requires_grad=False)
            layer.out_features, layer.in_features = layer.weight.shape
    experts.train(experts.training)


class WorkingCopy:
    """Has modules and tensors of its own. The tensors share the original's memory until `separate`."""

    def __init__(self, original: torch.nn.Module) -> None:
        self.model = copy_modules(original)
        own: dict[int, torch.Tensor] = {}
        for table in (table for module in self.model.modules() for table in tensor_tables_of(module)):
            for name, x in table.items():
                if x is not None and id(x) not in own:
                    is_parameter = isinstance(x, torch.nn.Parameter)
                    own[id(x)] = torch.nn.Parameter(x.detach(), requires_grad=False) if is_parameter else x.detach()
                table[name] = own.get(id(x))
        # Each mixture as it was before it was split.
        self.mixtures = {name: copy_modules(x) for name, x in self.model.named_modules() if _can_split(x)}
        for name in self.mixtures:
            _split(self.model.get_submodule(name))

    def tensors(self) -> dict[str, torch.Tensor]:
        """Returns the parameters and buffers under each of their names."""
        return dict((*self.model.named_parameters(remove_duplicate=False), *self.model.named_buffers()))

    def rejoin(self, mixture: str) -> None:
        """Undoes the split of experts that are not quantized."""
        parent, _, name = mixture.rpartition(".")
        joined, split = self.mixtures.pop(mixture), self.model.get_submodule(mixture)
        experts = [[x.weight for x in split.get_submodule(str(i)).children()] for i in range(joined.num_experts)]
        first = joined.gate_up_proj if joined.has_gate else joined.up_proj
        first.data = torch.stack([torch.cat(weights[:-1]) for weights in experts])
        joined.down_proj.data = torch.stack([weights[-1] for weights in experts])
        children_of(self.model.get_submodule(parent))[name] = joined

    def separate(self) -> None:
        """Copies what is left of the original, so that a later change to either model leaves the other alone."""
        for x in (*self.model.parameters(), *self.model.buffers()):
            x.data = x.data.clone()
        known: dict[int, Any] = {}
        for module in self.model.modules():
            for name in {"config", "generation_config"} & vars(module).keys():
                vars(module)[name] = copy.deepcopy(vars(module)[name], known)
