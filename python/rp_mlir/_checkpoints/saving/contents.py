"""What goes into a checkpoint, under the names that the model has."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from ..._core.checkpoints import QUANTIZATION_KEYS
from ..._native import Error
from ..architecture import Architecture
from ..experts import Expert
from ..private import as_in_files
from ..weights import Weight
from .gpt2 import as_opt

# The scales of an attention's keys and of its values.
CacheScales = Mapping[str, tuple[torch.Tensor, torch.Tensor]]


class Unsavable(Error):
    def __init__(self, reason: str) -> None:
        super().__init__(f"compressed-tensors cannot hold this model: {reason}")


class Contents(NamedTuple):
    architecture: Architecture
    config: Any
    # The quantized layers, the other tensors, and the cache's scales.
    weights: Mapping[str, Weight]
    tensors: Mapping[str, torch.Tensor]
    cache_scales: CacheScales
    # The name in a checkpoint of each quantized layer and each layer of an expert.
    file_names: Mapping[str, str]
    # The layers of experts, unless none of them is quantized.
    of_experts: frozenset[str]


def _plain_tensors(model: Any, weights: Mapping[str, Weight], config: Any) -> dict[str, torch.Tensor]:
    """Leaves out the tensors that loading ties again. It unties those of `config` that have come apart."""
    tensors = {
        name: x.detach()
        for name, x in model.state_dict(keep_vars=True).items()
        if not {"stored", "stored_cache"} & {*name.split(".")} and name.removesuffix(".weight") not in weights
    }
    for name, layer in model.named_modules():
        if hasattr(layer, "stored") and name not in weights:
            tensors[f"{name}.weight"] = layer.weight.decoded()
    ties = model.all_tied_weights_keys
    if all(a in tensors and b in tensors and tensors[a].equal(tensors[b]) for a, b in ties.items()):
        return {name: x for name, x in tensors.items() if name not in ties}
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    return tensors


def _file_names(architecture: Architecture, wanted: set[str], experts: Mapping[str, Expert]) -> dict[str, str]:
    """A checkpoint may have older names than the model, and has a layer for each part of an expert."""
    mixtures, names = {name.rpartition(".")[0] for name in experts}, {}
    for key, x in as_in_files(architecture.empty, architecture.empty.state_dict()).items():
        layer = key.removesuffix(".weight")
        if layer == key or x.ndim != 2 or architecture.name_in_model(key).rpartition(".")[0] not in wanted | mixtures:
            continue
        place = architecture.place_of(layer)
        if place.joined:
            expert = place.layer.rpartition(".")[0]
            parts = [name for name, _ in experts[expert].named_children()]
            names[f"{expert}.{parts[min(place.position, len(parts) - 1)]}"] = layer
        else:
            names[place.layer] = layer
    if missing := wanted - names.keys():
        raise Unsavable(
            f"the checkpoints of {type(architecture.empty).__name__} have no matrix of its own for {min(missing)}"
        )
    return names


def contents_of(model: Any, weights: Mapping[str, Weight], cache_scales: CacheScales) -> Contents:
    """`weights` take the place of those layers' own."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise Unsavable(f"it needs a transformers model, and {type(model).__name__} is not one")
    config, modules = copy.deepcopy(model.config), dict(model.named_modules())
    for part in (config, config.get_text_config()):
        for key in QUANTIZATION_KEYS:
            vars(part).pop(key, None)
    config.dtype, kind = model.dtype, type(model)
    tensors = _plain_tensors(model, weights, config)
    others = [name for name in weights if not isinstance(modules[name], torch.nn.Linear | torch.nn.Embedding)]
    if kind is transformers.GPT2LMHeadModel and others:
        try:
            kind, config, weights, tensors, cache_scales = as_opt(config, weights, tensors, cache_scales)
        except ValueError as error:
            raise Unsavable(f"it has no Conv1D layers, so rp saves GPT-2 as the equal OPT model, but {error}") from None
    elif others:
        advice = "" if isinstance(modules[others[0]], Conv1D) else f"; add the rule 'in:{others[0]}': None"
        raise Unsavable(
            f"it quantizes torch.nn.Linear, but {others[0]} is a {type(modules[others[0]]).__name__}{advice}"
        )
    config.architectures = [kind.__name__]
    experts = {name: x for name, x in modules.items() if isinstance(x, Expert)}
    of_experts = frozenset(f"{name}.{part}" for name, x in experts.items() for part, _ in x.named_children())
    if of_experts.isdisjoint(weights):
        experts, of_experts = {}, frozenset()
    architecture = Architecture("the model", kind, config)
    names = _file_names(architecture, {*weights, *of_experts}, experts)
    return Contents(architecture, config, weights, tensors, cache_scales, names, of_experts)
