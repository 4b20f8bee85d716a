"""Describes a model's quantized layers in the terms of compressed-tensors, or says why that cannot be done."""

import math
import re
from collections.abc import Collection
from typing import Any

import torch
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.lifecycle.initialize import is_cached_attention_module

from ..._torch.stored import is_joined_experts
from ..fusing import fused_layers
from ..inputs import FP8, NVFP4_BLOCK, Dynamic, InputRule, Nvfp4, Rounded, Static
from ..schemes.layer import MX_BLOCK
from ..weights import Weight
from .contents import Contents, Unsavable
from .loader import suit_loader

_NVFP4 = {"num_bits": 4, "strategy": "tensor_group", "group_size": NVFP4_BLOCK, "scale_dtype": torch.float8_e4m3fn}
_MX = {"strategy": "group", "group_size": MX_BLOCK, "scale_dtype": torch.uint8}
_BLOCK_FORMATS = {"nvfp4": _NVFP4, "mxfp4": {"num_bits": 4, **_MX}, "mxfp8_e4m3": {"num_bits": 8, **_MX}}
_MX_INPUTS = {Rounded(f"{name}+{rule}_scale"): name for name in ("mxfp4", "mxfp8_e4m3") for rule in ("ceil", "round")}
_FORMATS = f"int2 to int8, {FP8}, nvfp4, mxfp4 and mxfp8_e4m3"
_LEAST_GROUP = 16


def _codes(format: str) -> dict[str, Any]:
    return {"type": "float", "num_bits": 8} if format == FP8 else {"type": "int", "num_bits": int(format[3:])}


def _check_group(name: str, width: int, size: int, widths: Collection[int]) -> None:
    if width % size:
        common = math.gcd(size, *widths)
        advice = f"groups of {common} would divide" if common >= _LEAST_GROUP else "a scale for each row would suit"
        raise Unsavable(f"{name} has a width of {width}, which groups of {size} do not divide; {advice} every layer")


def _weight_arguments(name: str, weight: Weight, widths: Collection[int], sizes: Collection[int]) -> QuantizationArgs:
    """`sizes` are those of the groups that are shorter than a row, in any layer."""
    values = weight.values
    (rows, columns), (height, size) = values.shape, values.groups
    if weight.order is not None:
        raise Unsavable(f"{name} has reordered groups, which the format has dropped")
    if weight.format in _BLOCK_FORMATS:
        if columns % (block := NVFP4_BLOCK if weight.format == "nvfp4" else MX_BLOCK):
            raise Unsavable(
                f"{name} has a width of {columns}, which the blocks of {block} in {weight.format} do not divide"
            )
        return QuantizationArgs(type="float", **_BLOCK_FORMATS[weight.format])
    if not (weight.format == FP8 or (re.fullmatch("int[2-8]", weight.format) and values.packing == weight.format)):
        raise Unsavable(f"{name} has {weight.format} weights, and its formats are {_FORMATS}")
    _check_group(name, columns, size, widths)
    if (height, size) == (rows, columns) and rows > 1:
        groups: dict[str, Any] = {"strategy": "tensor"}
    elif height > 1:
        if rows % height:
            raise Unsavable(f"{name} has {rows} outputs, which tiles of {height} do not divide")
        groups = {"strategy": "block", "block_structure": [height, size]}
    else:
        groups = {"strategy": "group", "group_size": size} if size in sizes else {"strategy": "channel"}
    return QuantizationArgs(**_codes(weight.format), **groups, symmetric=values.shifts is None)


def _input_arguments(name: str, rule: InputRule, width: int, widths: Collection[int]) -> QuantizationArgs:
    if isinstance(rule, Static):
        return QuantizationArgs(**_codes(rule.format), strategy="tensor", symmetric=rule.zero_point is None)
    if isinstance(rule, Nvfp4):
        return QuantizationArgs(type="float", **_NVFP4, dynamic="local")
    if isinstance(rule, Dynamic) and not rule.has_power_of_two_scales:
        _check_group(name, width, rule.group or 1, widths)
        strategy = "group" if rule.group else "token" if rule.is_per_token else "tensor"
        return QuantizationArgs(
            **_codes(rule.format), strategy=strategy, group_size=rule.group, symmetric=rule.is_symmetric, dynamic=True
        )
    if rule not in _MX_INPUTS:
        raise Unsavable(f"it has no rule for the input of {name}, which is {rule.format}")
    return QuantizationArgs(type="float", **_BLOCK_FORMATS[_MX_INPUTS[rule]], dynamic=True)


def schemes_of(contents: Contents) -> dict[str, QuantizationScheme]:
    """Returns each quantized layer's scheme, without targets."""
    widths, schemes = {weight.values.shape[1] for weight in contents.weights.values()}, {}
    sizes = {x.groups[1] for x, *_ in contents.weights.values() if x.groups[1] < x.shape[1]}
    for name, weight in contents.weights.items():
        weights = _weight_arguments(name, weight, widths, sizes)
        inputs = weight.inputs and _input_arguments(name, weight.inputs, weight.values.shape[1], widths)
        try:
            schemes[name] = QuantizationScheme(targets=[], weights=weights, input_activations=inputs)
        except ValueError as error:
            raise Unsavable(f"it refuses the formats of {name}: {error}") from error
        schemes[name].format = infer_module_format(torch.nn.Linear, schemes[name]).value
    return schemes


def _check_alike(schemes: dict[str, QuantizationScheme], layers: Collection[str], why: str) -> None:
    first, *others = layers
    if other := next((name for name in others if schemes.get(name) != schemes.get(first)), None):
        raise Unsavable(f"{first} and {other} have different formats, but {why}")


def _check_experts(scheme: QuantizationScheme, name: str) -> None:
    weights = scheme.weights
    is_fp8 = (weights.type, weights.num_bits) == ("float", 8) and weights.strategy in ("channel", "tensor")
    if not (is_fp8 or (weights.symmetric and scheme.format == "pack-quantized")):
        raise Unsavable(
            f"transformers cannot load {name} in its format. For experts, use {FP8}+scale=row, or integers "
            "with no zero points and unquantized inputs"
        )


def _cache_arguments(contents: Contents) -> QuantizationArgs | None:
    if not contents.cache_scales:
        return None
    empty = contents.architecture.empty
    attentions = {name for name, x in empty.named_modules() if is_cached_attention_module(x)}
    if empty.config.is_encoder_decoder or attentions != contents.cache_scales.keys():
        raise Unsavable("it quantizes the cache of a decoder alone, and in all its layers or in none")
    is_single = all(x.numel() == 1 for both in contents.cache_scales.values() for x in both)
    return QuantizationArgs(**_codes(FP8), strategy="tensor" if is_single else "attn_head")


def complete_config(contents: Contents) -> None:
    """Gives `contents.config` its quantization config."""
    schemes, modules, experts = (
        schemes_of(contents),
        dict(contents.architecture.empty.named_modules()),
        contents.of_experts,
    )
    matrices = [
        name
        for name, x in modules.items()
        if getattr(getattr(x, "weight", None), "ndim", 0) == 2 and not isinstance(x, torch.nn.Embedding)
    ]
    for group in fused_layers(matrices):
        _check_alike(schemes, group, "runtimes fuse them")
    if experts:
        _check_alike(schemes, sorted(experts), "transformers takes one format for all experts")
        _check_experts(schemes[min(experts)], min(experts))
    distinct = list({x.model_dump_json(): x for x in schemes.values()}.values())
    is_uniform = len(distinct) == 1 and all(name in matrices or name in experts for name in schemes)
    groups = [distinct[0].model_copy(update={"targets": ["Linear"]})] if is_uniform else []
    for scheme in () if is_uniform else distinct:
        names = [name for name, own in schemes.items() if own == scheme]
        # transformers finds the experts' group by such a pattern.
        of_experts = [f"re:{re.escape(contents.file_names[name])}$" for name in names if name in experts]
        others = list(
            dict.fromkeys(x for name in names if name not in experts for x in (name, contents.file_names[name]))
        )
        groups += [scheme.model_copy(update={"targets": targets}) for targets in (others, of_experts) if targets]
    ignored = [name for name in matrices if name not in schemes]
    if not experts and any(map(is_joined_experts, modules.values())):
        ignored.append(r"re:.*\.experts\.\d+\..*")
    formats = {group.format for group in groups}
    config = QuantizationConfig(
        config_groups={f"group_{number}": group for number, group in enumerate(groups)},
        format=formats.pop() if len(formats) == 1 else "mixed-precision",
        quantization_status="compressed",
        kv_cache_scheme=_cache_arguments(contents),
        ignore=ignored,
    )
    contents.config.quantization_config = config.model_dump(mode="json")
    suit_loader(contents, schemes)
