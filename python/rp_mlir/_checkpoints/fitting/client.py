"""Answers the compiler's questions during a fit, and builds the fitted model. python/Fit.cpp calls its methods."""

import collections
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from compressed_tensors.quantization.lifecycle.initialize import is_cached_attention_module
from transformers.pytorch_utils import Conv1D

from ..._core.arrays import Bytes, Signature, bytes_of, types_of
from ..._core.formats import FormatFacts, facts_of
from ..._native import Error, release_free_memory
from ..._torch.arrays import TORCH
from ..architecture import Place, forbid_saving
from ..cache import quantize_cache
from ..fusing import fuse
from ..inputs import FP8
from ..saving.contents import Unsavable, contents_of
from ..saving.schemes import complete_config
from ..weights import StoredWeight, Weight, install
from .copies import WorkingCopy
from .formats import input_rule, outline_of, static_scale, weight_of
from .journal import Journal

_ELEMENTS_PER_RELEASE = 2**18

Arrays = tuple[Signature, Sequence[Bytes]]
# Takes a recipe, and returns its rules with fixed scales.
Calibrate = Callable[[Mapping[str, str]], Iterable[tuple[str, Mapping[str, str]]]]


class _Layer(NamedTuple):
    """The fields of `PlannedLayer`, in Study/Fit.h."""

    name: str
    weight: str
    shape: tuple[int, int]
    is_transposed: bool
    format: str
    input_format: str


class _CacheSite(NamedTuple):
    id: str
    attention: str
    is_keys: bool
    format: str


def _tensors_in(arrays: Arrays) -> list[torch.Tensor]:
    return TORCH.from_bytes(arrays[1], types_of(arrays[0]))


def _some(names: Sequence[str]) -> str:
    first = ", ".join(f"'{name}'" for name in names[:3])
    return first + (f" and {len(names) - 3} more layers" if len(names) > 3 else "")


class Fitting:
    def __init__(self, model: torch.nn.Module, resume: str | None, must_be_savable: bool) -> None:
        self._journal, self._must_be_savable = Journal(resume) if resume else None, must_be_savable
        self._copy = WorkingCopy(model)
        self.model, self._tensors = self._copy.model, self._copy.tensors()
        # The layers that use each weight to fit.
        self._layers: dict[str, list[_Layer]] = {}
        self._cache_sites: list[_CacheSite] = []
        self._fitted: dict[str, Weight] = {}
        self._unreleased = 0
        self._changed: dict[str, torch.Tensor] = {}
        self._ranges: dict[str, tuple[float, float]] = {}
        self._notes: dict[str, list[str]] = collections.defaultdict(list)

    def review(self, planned: Any, others: Sequence[str], cache_sites: Any) -> tuple[list[str], list[str]]:
        """Returns the weights to fit, and the tensors that may take factors."""
        modules, layers = dict(self.model.named_modules()), [_Layer(*each) for each in planned]

        def can_hold(layer: _Layer) -> bool:
            module = modules.get(layer.name)
            owns_weight = getattr(module, "weight", None) is self._tensors.get(layer.weight, self)
            return owns_weight and (not layer.input_format or isinstance(module, torch.nn.Linear | Conv1D))

        unfit = {layer.weight for layer in layers if not can_hold(layer)}
        for layer in (layer for layer in layers if layer.weight not in unfit):
            self._layers.setdefault(layer.weight, []).append(layer)
        left = list(dict.fromkeys((*others, *(layer.name for layer in layers if layer.weight in unfit))))
        why = f"{_some(left)}: a fit quantizes only a layer that multiplies by a matrix `weight` of its own"
        if not self._layers:
            raise Error(
                f"there is nothing to fit in {why}"
                if left
                else "the recipe rounds no weight, so there is nothing to fit"
            )
        if left:
            warnings.warn(f"The recipe does not apply to {why}", stacklevel=3)
        self._cache_sites = [_CacheSite(*each) for each in cache_sites]
        for site in self._cache_sites:
            self._check_cache(site, modules.get(site.attention))
        self._check_savable()
        rules = {facts_of(x.input_format) for x in layers if x.input_format}
        if any(x.scaling == "mx" and not x.is_ceiled for x in rules):
            warnings.warn(
                "The fitted model scales its MX activations as transformers does. A checkpoint cannot record that "
                "rule, and vLLM and rp.load use another. To fit for those, give the activations' format '+ceil_scale'",
                stacklevel=3,
            )
        uses = collections.Counter(map(id, self._tensors.values()))
        saved = self.model.state_dict().keys()
        return list(self._layers), [name for name, x in self._tensors.items() if uses[id(x)] == 1 and name in saved]

    @staticmethod
    def _check_cache(site: _CacheSite, attention: Any) -> None:
        format = facts_of(site.format)
        is_static = format.element == FP8 and format.is_plain and format.scaling == "tensor" and not format.is_ceiled
        if not is_static:
            why = f"holds its cache in {FP8}+scale=tensor, as vLLM does, but the recipe has {site.format} for"
        elif attention is None or not is_cached_attention_module(attention):
            why = "quantizes the cache only in a transformers decoder's attention with a k_proj or qkv_proj, unlike"
        else:
            return
        raise Error(f"a fitted model {why} '{site.id}'; give that rule to rp.jit of the fitted model")

    def _check_savable(self) -> None:
        if not (self._must_be_savable or isinstance(self.model, transformers.PreTrainedModel)):
            return
        outlines = {name: outline_of(facts_of(first.format), first.shape) for name, (first, *_) in self._layers.items()}
        scales = {site.attention: (torch.ones(1), torch.ones(1)) for site in self._cache_sites}
        weights = {name: x for name, (x, _) in self._placed(outlines).items()}
        try:
            complete_config(contents_of(self.model, weights, scales))
        except Unsavable as error:
            if self._must_be_savable:
                raise
            warnings.warn(f"rp.save will refuse the result of this fit, since {error}", stacklevel=4)

    def _placed(self, weights: Mapping[str, Weight]) -> dict[str, tuple[Weight, Place]]:
        """Returns each layer's weight with the rule for its input."""
        placed = {}
        for name, weight in weights.items():
            for layer in self._layers[name]:
                format = facts_of(layer.input_format) if layer.input_format else None
                inputs = format and input_rule(format, self._ranges.get(name), self._tensors[name].dtype)
                mixture = layer.name.rsplit(".", 2)[0]
                joined = f"{mixture}.{layer.name.endswith('down_proj')}" if mixture in self._copy.mixtures else ""
                place = Place(layer.name, layer.shape, self.model.get_submodule(layer.name), joined)
                placed[layer.name] = weight._replace(inputs=inputs), place
        return placed

    def begin(self, digest: str) -> None:
        if self._journal:
            self._journal.open(digest)

    def _keep(self, name: str, arrays: Sequence[torch.Tensor], amax: float) -> Weight:
        layer = self._layers[name][0]
        self._fitted[name] = weight_of(facts_of(layer.format), layer.shape, arrays, amax)
        return self._fitted[name]

    def recall(self, name: str) -> Bytes | None:
        found = self._journal and self._journal.read(list(self._layers).index(name))
        return bytes_of(self._keep(name, *found).values.decode().numpy()) if found else None

    def take_weight(self, name: str, arrays: Arrays, amax: float) -> None:
        self._keep(name, tensors := _tensors_in(arrays), amax)
        # The results lie among freed arrays, which the allocator would otherwise keep.
        self._unreleased += self._tensors[name].numel()
        if self._unreleased >= _ELEMENTS_PER_RELEASE:
            release_free_memory()
            self._unreleased = 0
        if self._journal:
            self._journal.write(list(self._layers).index(name), tensors, amax)

    def take_changed(self, name: str, arrays: Arrays) -> None:
        (self._changed[name],) = _tensors_in(arrays)

    def take_range(self, name: str, low: float, high: float) -> None:
        self._ranges[name] = low, high

    def note(self, layer: str, text: str) -> None:
        self._notes[text].append(layer)

    def remarks(self) -> list[str]:
        return [f"{'Each of ' * (len(names) > 1)}{_some(names)} {text}" for text, names in self._notes.items()]

    def _cache_scales(self, calibrate: Calibrate) -> dict[str, list[torch.Tensor]]:
        """Returns each attention's scales for keys and for values."""
        formats: dict[str, FormatFacts] = {site.id: facts_of(site.format) for site in self._cache_sites}
        rules = calibrate({"kv": f"{FP8}+scale=tensor"}) if not all(x.range for x in formats.values()) else ()
        ranges = {at.removeprefix("site:"): facts_of(rule["round"]).range for at, rule in rules}
        scales = collections.defaultdict(list)
        for site in self._cache_sites:
            scales[site.attention].append(static_scale(formats[site.id], ranges.get(site.id), self.model.dtype))
        if half := [name for name, both in scales.items() if len(both) != 2]:
            raise Error(f"the recipe must round both the keys and the values of {_some(half)}, or neither")
        return scales

    def finish(self, calibrate: Calibrate) -> torch.nn.Module:
        cache_scales, placed = self._cache_scales(calibrate), self._placed(self._fitted)
        weights, places = ({name: both[i] for name, both in placed.items()} for i in (0, 1))
        for name, values in self._changed.items():
            self._tensors[name].data = values
        for mixture in list(self._copy.mixtures):
            if not any(name.startswith(mixture + ".") for name in weights):
                self._copy.rejoin(mixture)
        for name in weights:
            self.model.get_submodule(name).weight = None
        self._copy.separate()
        fused = fuse(weights, places, is_reciprocal=True)  # type: ignore[arg-type]
        for name, layers in self._layers.items():
            stored = StoredWeight(fused[layers[0].name], self._tensors[name].dtype)
            for layer in layers:
                install(self.model.get_submodule(layer.name), layer.name, stored, layer.is_transposed)
        for name, (of_keys, of_values) in cache_scales.items():
            quantize_cache(self.model.get_submodule(name), of_keys, of_values, self.model.dtype)
        forbid_saving(self.model)
        return self.model.eval()
