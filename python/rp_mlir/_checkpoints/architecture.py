"""Builds a transformers model around a checkpoint's tensors. A stored weight is never allocated as floats."""

import collections
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from .._native import Error
from .experts import split_experts
from .private import Renamed, empty_model, renamer
from .tensors import Encoded
from .weights import StoredWeight, Weight, install

_EXPERT_LAYER = re.compile(r"(.*)\.(\d+)\.(\w+)")
_SPLIT_EXPERT = re.compile(r"(.*)\.\d+\.(gate|up|down)_proj\.weight")
_JOINING_EXPERTS = (("MergeModulelist",), ("MergeModulelist", "Concatenate"))


class Place(NamedTuple):
    """Where a layer of the checkpoint goes in the model."""

    # The layer's name in the loaded model, and its numbers of outputs and inputs.
    layer: str
    shape: tuple[int, int]
    # The layer as transformers builds it, without data. For a layer of an expert, it is a plain linear layer.
    module: torch.nn.Module
    # For a layer of an expert: the tensor that transformers joins it into, and its place in the expert.
    joined: str = ""
    position: int = 0


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """transformers would warn about what rp reports as errors."""
    level, has_bar = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
        if has_bar:
            transformers.logging.enable_progress_bar()


def _refuse_to_save(*arguments: object, **keywords: object) -> None:
    raise Error("this model holds its weights in rp's own layout, which transformers cannot save; use rp.save")


def forbid_saving(model: torch.nn.Module) -> None:
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.save_pretrained = _refuse_to_save


def _some(names: list[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more tensors" if len(names) > 1 else "")


class Architecture:
    """A model's class and config. `source` names the checkpoint in errors.

    Layers and tensors have the names that a safetensors checkpoint of the model has, or else the model's own.
    """

    def __init__(self, source: str, model_class: Any, config: Any) -> None:
        self.source, self._class, self._config = source, model_class, config
        try:
            self.empty = empty_model(model_class, config)
        except Exception as error:
            why = f"it does not know {error}" if isinstance(error, KeyError) else error
            raise Error(f"transformers cannot build the model that {source} describes: {why}") from error
        self._rename_as_usual, self._own = renamer(self.empty), self.empty.state_dict()
        with torch.device("meta"):
            self._plain_linear = torch.nn.Linear(1, 1)

    def _rename(self, key: str) -> Renamed:
        renamed = self._rename_as_usual(key)
        # llm-compressor gives an expert's layers these names in every architecture.
        if renamed.name not in self._own and (layer := _SPLIT_EXPERT.fullmatch(renamed.name)):
            experts, kind = self._rename_as_usual(f"{layer[1]}.down_proj").name.removesuffix(".down_proj"), layer[2]
            if kind != "down" and f"{experts}.gate_up_proj" in self._own:
                return Renamed(f"{experts}.gate_up_proj", _JOINING_EXPERTS[1], int(kind == "up"), 2)
            if f"{experts}.{kind}_proj" in self._own:
                return Renamed(f"{experts}.{kind}_proj", _JOINING_EXPERTS[0])
        return renamed

    def name_in_model(self, key: str) -> str:
        return self._rename(key).name

    def module_of(self, name: str) -> str:
        return self.name_in_model(f"{name}.weight").removesuffix(".weight")

    def has(self, key: str) -> bool:
        return self.name_in_model(key) in self._own

    def place_of(self, layer: str) -> Place:
        """Finds a layer whose weight is a matrix."""
        name, steps, part, parts = self._rename(layer + ".weight")
        if name not in self._own:
            raise Error(f"{self.source} has the layer {layer}, which {self._class.__name__} lacks")
        owner, _, attribute = name.rpartition(".")
        module, shape = self.empty.get_submodule(owner), tuple(self._own[name].shape)
        if not steps and attribute == "weight" and len(shape) == 2:
            return Place(owner, shape[::-1] if isinstance(module, Conv1D) else shape, module)
        expert = _EXPERT_LAYER.fullmatch(layer)
        if not (expert and steps in _JOINING_EXPERTS and hasattr(module, "has_gate")):
            raise Error(f"in {self.source}, {layer} is quantized, but rp supports that only for a layer's own matrix")
        if module.is_transposed or not module.is_concatenated:
            raise Error(
                f"in {self.source}, {layer} is quantized, but rp does not support that for {type(module).__name__}"
            )
        if int(expert[2]) >= shape[0]:
            raise Error(f"{self.source} has the layer {layer}, but the config says that there are {shape[0]} experts")
        position = 2 if attribute == "down_proj" else part
        return Place(
            f"{owner}.{expert[2]}.{expert[3]}", (shape[1] // parts, shape[2]), self._plain_linear, name, position
        )

    def build(
        self, tensors: Mapping[str, torch.Tensor], weights: Mapping[str, Weight], dtype: torch.dtype, **options: Any
    ) -> Any:
        """Returns the model, given its quantized layers' `weights` and its other `tensors`."""
        tensors, weights = dict(tensors), dict(weights)
        places = {layer: self.place_of(layer) for layer in weights}
        if weights:
            self._keep_as_stored(tensors, weights, places, dtype)
        for layer, place in places.items():
            if (found := weights[layer].values.shape) != place.shape:
                raise Error(self._wrong_shape(layer + ".weight", found, place.shape))
            # One element stands for the whole weight. A NaN equals nothing, so transformers never merges two of them.
            key = place.joined or layer + ".weight"
            tensors[key] = torch.full((), torch.nan, dtype=dtype).expand(self._own[self.name_in_model(key)].shape)
        model = self._load(tensors, dtype, bool(weights), options)
        self._split_experts(model, places)
        self._install(model, {place.layer: StoredWeight(weights[layer], dtype) for layer, place in places.items()})
        if not weights:
            return model
        forbid_saving(model)
        return model.requires_grad_(False)

    def _wrong_shape(self, name: str, found: Any, wanted: Any) -> str:
        return f"in {self.source}, {name} has the shape {list(found)}, but the config says {list(wanted)}"

    def _keep_as_stored(
        self, tensors: dict[str, torch.Tensor], weights: dict[str, Weight], places: dict[str, Place], dtype: torch.dtype
    ) -> None:
        """Moves to `weights` the float matrices that `dtype` would widen, and the experts beside quantized ones."""
        mixtures = {place.joined.rpartition(".")[0] for place in places.values() if place.joined}
        for key, x in list(tensors.items()):
            name, steps, *_ = self._rename(key)
            if not key.endswith(".weight") or name not in self._own or x.ndim != 2 or not x.is_floating_point():
                continue
            owner = name.rpartition(".")[0]
            is_layer = not steps and isinstance(self.empty.get_submodule(owner), torch.nn.Linear | torch.nn.Embedding)
            if (is_layer and x.itemsize < dtype.itemsize) or (steps and owner in mixtures):
                layer = key.removesuffix(".weight")
                weights[layer] = Weight(Encoded(tensors.pop(key), tuple(x.shape)), str(x.dtype).removeprefix("torch."))
                places[layer] = self.place_of(layer)

    def _load(self, tensors: dict[str, torch.Tensor], dtype: torch.dtype, is_strict: bool, options: Any) -> Any:
        for key, x in tensors.items():
            own = self._own.get(self.name_in_model(key))
            if own is not None and own.is_floating_point() and not (x.is_floating_point() and x.itemsize > 1):
                raise Error(f"in {self.source}, {key} is {x.dtype}, but the config does not say that it is quantized")
        options |= {"attn_implementation": None, "experts_implementation": None, "use_kernels": False}
        options |= {"ignore_mismatched_sizes": True, "output_loading_info": True}
        try:
            with _quietly():
                model, found = self._class.from_pretrained(
                    None, config=self._config, state_dict=tensors, dtype=dtype, **options
                )
        except (RuntimeError, ValueError) as error:
            raise Error(f"transformers cannot load the tensors of {self.source}: {error}") from error
        if found["mismatched_keys"]:
            raise Error(self._wrong_shape(*min(found["mismatched_keys"])))
        if missing := list(found["missing_keys"]):
            raise Error(f"{self.source} lacks {_some(missing)}, which {self._class.__name__} needs")
        # A pretrained model often comes with another task's head, which is no part of any layer.
        layers = {name.removesuffix(".weight") for name in self._own}
        if extra := [key for key in found["unexpected_keys"] if is_strict or key.rpartition(".")[0] in layers]:
            raise Error(f"{self.source} holds {_some(extra)}, which {self._class.__name__} has no use for")
        model.name_or_path = model.config.name_or_path = self.source
        return model

    def _split_experts(self, model: Any, places: Mapping[str, Place]) -> None:
        mixtures: dict[str, dict[int, str]] = collections.defaultdict(dict)
        for place in places.values():
            if place.joined:
                mixtures[place.joined.rpartition(".")[0]][place.position] = place.layer.rpartition(".")[2]
        given = {place.layer for place in places.values()}
        for owner, by_position in mixtures.items():
            experts, names = model.get_submodule(owner), [name for _, name in sorted(by_position.items())]
            wanted = {f"{owner}.{number}.{name}" for number in range(experts.num_experts) for name in names}
            if missing := [f"{layer}.weight" for layer in wanted - given]:
                raise Error(f"{self.source} lacks {_some(missing)}, which {self._class.__name__} needs")
            if len(names) != 2 + experts.has_gate:
                raise Error(f"in {self.source}, the experts of {owner} have only the layers {', '.join(names)}")
            split_experts(experts, names)

    def _install(self, model: Any, stored: dict[str, StoredWeight]) -> None:
        """A layer that has no weight in the checkpoint shares that of the layer that it is tied to."""
        layers = dict(model.named_modules())
        by_placeholder = {id(layers[name].weight): each for name, each in stored.items()}
        for name, layer in layers.items():
            for attribute, x in list(layer.named_parameters(recurse=False)):
                if each := stored.get(name) if name in stored and attribute == "weight" else by_placeholder.get(id(x)):
                    if attribute != "weight":
                        raise Error(f"in {self.source}, {name}.{attribute} is tied to a quantized weight")
                    if isinstance(layer, torch.nn.Linear):
                        layer.out_features, layer.in_features = each.contents.values.shape
                    install(layer, name, each, isinstance(layer, Conv1D))
