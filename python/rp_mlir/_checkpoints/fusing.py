"""vLLM runs several layers of a checkpoint as one, with one of each scale that covers a whole tensor."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._torch.quantization import on_rp
from .._torch.stored import Label
from .architecture import Place
from .inputs import FP8, MXFP4_EXPERT_INPUTS, MXFP4_INPUTS, InputRule, Nvfp4, Static
from .tensors import Encoded
from .weights import Weight

# The siblings that vLLM's models join.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("wq", "wk", "wv"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)
# Here the queries have another input than the keys and values.
_CROSS_ATTENTIONS = ("cross_attn", "encoder_attn")


def fused_layers(layers: Sequence[str]) -> list[list[str]]:
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for layer in layers:
        parent, _, own = layer.rpartition(".")
        for names in _FUSED:
            if own in names and not (own == "q_proj" and parent.endswith(_CROSS_ATTENTIONS)):
                groups.setdefault((parent, names), []).append(layer)
    ordered = (sorted(x, key=lambda layer: names.index(layer.rpartition(".")[2])) for (_, names), x in groups.items())
    return [group for group in ordered if len(group) > 1]


def _largest(scales: Sequence[Any], is_reciprocal: bool = False) -> int:
    """Returns the position of the scale that is largest as the file stores it."""
    values = torch.tensor(list(map(float, scales)), dtype=torch.float64)
    return int((1 / values if is_reciprocal else values).argmax())


@on_rp
def _requantize(codes: torch.Tensor, scale: torch.Tensor, largest: torch.Tensor) -> torch.Tensor:
    top = torch.finfo(codes.dtype).max
    values = (codes.float() * scale.float()).half().float()
    return (values * (1 / largest.float())).clamp(-top, top).to(codes.dtype)


def _share_weight_scale(weights: Sequence[Weight], is_expert: bool, is_reciprocal: bool) -> list[Encoded]:
    values: list[Any] = [weight.values for weight in weights]
    scales = [weight.global_scale for weight in weights]
    if None in scales or len(set(scales)) == 1:
        return values
    if all(weight.format == "nvfp4" for weight in weights):
        # The codes and the blocks' scales stay as they are, so the other layers come out too large or too small.
        shared = values[0 if is_expert else _largest(scales, is_reciprocal)].scales.scales
        return [x._replace(scales=x.scales._replace(scales=shared)) for x in values]
    if all(weight.format == FP8 and weight.inputs for weight in weights):
        shared = values[_largest(scales)].scales
        return [x._replace(data=_requantize(x.data, x.scales, shared), scales=shared) for x in values]
    return values


def _shared_inputs(rules: Sequence[Any], is_reciprocal: bool) -> InputRule | None:
    """Returns the rule that replaces these, if they have static scales."""
    if all(isinstance(rule, Nvfp4) for rule in rules):
        return Nvfp4(*rules[_largest([rule.scale for rule in rules], is_reciprocal)])
    if not all(isinstance(rule, Static) and rule.format == rules[0].format for rule in rules):
        return None
    if rules[0].zero_point is None:
        return Static(*rules[_largest([rule.scale for rule in rules])])
    lows, highs = torch.tensor([rule.range for rule in rules]).T
    half = 2 ** (int(rules[0].format.removeprefix("int")) - 1)
    scale = ((highs.max() - lows.min()) / (2 * half - 1)).view(1, 1)
    # The conversion truncates, as vLLM's does.
    return Static(rules[0].format, scale, (-half - lows.min() / scale).to(torch.int8))


def fuse(weights: Mapping[str, Weight], places: Mapping[str, Place], is_reciprocal: bool) -> dict[str, Weight]:
    """Returns the weights as vLLM runs them. With `is_reciprocal`, the file divides by NVFP4's global scales."""
    fused, groups = dict(weights), fused_layers(list(weights))
    for group in groups:
        values = _share_weight_scale([weights[x] for x in group], bool(places[group[0]].joined), is_reciprocal)
        for layer, each in zip(group, values, strict=True):
            fused[layer] = weights[layer]._replace(values=each, fused=tuple(Label(places[x].layer) for x in group))
    # All the experts of a mixture share the scales of their inputs.
    experts = collections.defaultdict(list)
    for layer in weights:
        if places[layer].joined:
            experts[places[layer].joined].append(layer)
            if weights[layer].inputs is MXFP4_INPUTS:
                fused[layer] = fused[layer]._replace(inputs=MXFP4_EXPERT_INPUTS)
    alone = [[layer] for layer in weights if not fused[layer].fused]
    for group in (*(group for group in (*groups, *alone) if not places[group[0]].joined), *experts.values()):
        if shared := _shared_inputs([weights[x].inputs for x in group], is_reciprocal and not places[group[0]].joined):
            fused |= {layer: fused[layer]._replace(inputs=shared, file_inputs=weights[layer].inputs) for layer in group}
    return fused
