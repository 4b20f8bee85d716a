"""compressed-tensors, the format that llm-compressor writes."""

import copy
import math
import re
from collections.abc import Mapping
from typing import Any

import pydantic
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils import is_match, match_targets

from ..._torch.quantization import on_rp
from ..inputs import FP4, FP8, MXFP4_INPUTS, MXFP8_INPUTS, NVFP4_BLOCK, Dynamic, InputRule, Static
from ..tensors import Encoded, pack, packed_zero_points, unpack
from ..weights import Weight
from .layer import FLOATS, MX_BLOCK, CacheScheme, Layer, Scheme, bytes_of_columns, nvfp4_inputs

_FORMATS = {"dense", "float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mixed-precision"}
_FORMATS |= {"mxfp4-pack-quantized", "mxfp8-quantized", "nvfp4-pack-quantized"}
_MX_INPUTS = {4: MXFP4_INPUTS, 8: MXFP8_INPUTS}


def _signed(words: torch.Tensor, count: int, bits: int) -> torch.Tensor:
    """The file adds half of their range to the codes."""
    return (unpack(words, count, bits).short() - 2 ** (bits - 1)).to(torch.int8)


@on_rp
def _repack(words: torch.Tensor, count: int, bits: int, order: torch.Tensor | None) -> torch.Tensor:
    codes = _signed(words, count, bits)
    return pack(codes if order is None else codes.index_select(1, order), bits)


@on_rp
def _zero_points(words: torch.Tensor, rows: int, bits: int) -> torch.Tensor:
    return _signed(words, rows, bits).T.contiguous()


def _describe(arguments: Any) -> str:
    size = f" of {arguments.group_size}" if arguments.group_size else ""
    kind = f"{'dynamic' if arguments.dynamic else 'static'} {'' if arguments.symmetric else 'a'}symmetric"
    return f"{kind} {arguments.num_bits}-bit {arguments.type}, with the strategy {arguments.strategy}{size}"


def _is_mx(arguments: Any) -> bool:
    is_narrow_float = arguments.type == "float" and arguments.num_bits in _MX_INPUTS
    has_exponents = arguments.num_bits == 4 or arguments.scale_dtype == torch.uint8
    return bool(
        is_narrow_float and has_exponents and arguments.strategy == "group" and arguments.group_size == MX_BLOCK
    )


def _is_nvfp4(arguments: Any) -> bool:
    found = arguments.type, arguments.num_bits, arguments.strategy, arguments.group_size
    return found == ("float", 4, "tensor_group", NVFP4_BLOCK)


def _element_format(arguments: Any) -> str | None:
    """Returns the format of the codes, if rp supports them with scales that are plain floats."""
    if arguments.strategy == "tensor_group" or arguments.scale_dtype not in (None, *FLOATS):
        return None
    if arguments.type == "int" and 2 <= arguments.num_bits <= 8:
        return f"int{arguments.num_bits}"
    return FP8 if (arguments.type, arguments.num_bits, arguments.symmetric) == ("float", 8, True) else None


def _check_features(config: Mapping[str, Any]) -> None:
    if (sparsity := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise ValueError(f"rp does not support the sparsity format {sparsity}")
    for name, transform in ((config.get("transform_config") or {}).get("config_groups") or {}).items():
        # A transform of the weights is already part of them.
        if any(use["location"] not in ("weight_input", "weight_output") for use in transform["apply"]):
            raise ValueError(f"rp does not support transforms at run time, such as {name} in transform_config")


def cache_scheme(arguments: Any) -> CacheScheme:
    if _element_format(arguments) != FP8 or arguments.dynamic or arguments.strategy not in ("tensor", "attn_head"):
        raise ValueError(f"as in vLLM, the cache must be static symmetric fp8, but it is {_describe(arguments)}")
    return CacheScheme(has_scale_per_head=arguments.strategy == "attn_head")


class CompressedTensors(Scheme):
    has_reciprocal_global_scales = True

    def __init__(self, config: Mapping[str, Any]) -> None:
        _check_features(config)
        known = {key: x for key, x in copy.deepcopy(config).items() if key in QuantizationConfig.model_fields}
        # The package has dropped `g_idx`, and refuses the setting that older checkpoints have for it.
        ordered = set()
        for name, group in known.setdefault("config_groups", {}).items():
            actorder = (group.get("weights") or {}).pop("actorder", None) if isinstance(group, dict) else None
            ordered |= {name} if actorder in (True, "group", "dynamic") else set()
        try:
            self._config = QuantizationConfig.model_validate(known)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            # pydantic also names the validator and the type that it tried, each with brackets.
            place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
            raise ValueError(f"{place}: {first['msg']}") from error
        groups = self._config.config_groups
        self._groups = {target: (group, name in ordered) for name, group in groups.items() for target in group.targets}
        for target in (*self._groups, *(self._config.ignore or ())):
            try:
                re.compile(target.removeprefix("re:") if target.startswith("re:") else "")
            except re.error as error:
                raise ValueError(f"{target} is not a valid pattern: {error}") from error
        self.cache = self._config.kv_cache_scheme and cache_scheme(self._config.kv_cache_scheme)

    def read(self, layer: Layer) -> Weight:
        # A router is a linear layer to the tools that write checkpoints.
        is_known = isinstance(layer.module, torch.nn.Embedding | torch.nn.Linear)
        module = layer.module if is_known else torch.nn.Linear(1, 1, device="meta")
        targets = [target for name in layer.names for target in match_targets(name, module, self._groups)]
        targets.sort(key=lambda target: not target.startswith("re:") and target not in layer.names)
        if not targets or is_match(layer.name, module, self._config.ignore or ()):
            raise layer.refuse("has the tensors of a quantized layer, but the config does not quantize it")
        scheme, needs_order = self._groups[targets[0]]
        format = scheme.format or self._config.format
        if format not in _FORMATS:
            raise layer.refuse(f"has the format {format}, which rp does not support")
        if format == "dense" or self._config.quantization_status != "compressed":
            if needs_order:
                raise layer.refuse("has reordered groups, which rp supports only in a compressed checkpoint")
            format = compress(layer, scheme, is_exact=self._config.quantization_status == "decompressed")
        return read_layer(layer, scheme, format == "pack-quantized" or "weight_packed" in layer.unread, needs_order)


def compress(layer: Layer, scheme: Any, is_exact: bool) -> str:
    """Compresses a layer whose weight is floats, as its package would. With `is_exact`, those are decoded codes."""
    format: str = infer_module_format(torch.nn.Linear, scheme).value
    tensors = {"weight": layer.take("weight", layer.shape, FLOATS)}
    tensors["weight_scale"] = layer.take("weight_scale", None, None)
    tensors |= {part: layer.take(part, None, None) for part in layer.unread - {"bias", "weight_shape"}}
    if is_exact:
        # A quotient in 16 bits could be nearer to the next code.
        tensors["weight"] = tensors["weight"].float()
    try:
        layer.replace(BaseCompressor.get_value_from_registry(format).compress(tensors, scheme))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise layer.refuse(f"does not fit the weight and the config: {error}", "weight_scale") from error
    return format


def read_layer(layer: Layer, scheme: Any, is_packed: bool, needs_order: bool = False) -> Weight:
    if scheme.weights is None or scheme.output_activations is not None:
        raise layer.refuse("has quantized outputs or float weights in its scheme, which rp does not support")
    arguments, inputs = scheme.weights, _read_inputs(layer, scheme.input_activations)
    if arguments.symmetric:
        layer.skip_zeros("weight_zero_point")
    if "weight_shape" in layer.unread and (shape := layer.take("weight_shape", [2], None).tolist()) != [*layer.shape]:
        raise layer.refuse(f"is {shape}, but the config says {list(layer.shape)}", "weight_shape")
    if _is_nvfp4(arguments):
        # Rounded to f32, a product with this f64 reciprocal has the bits of the quotient.
        reciprocal = 1 / layer.scale("weight_global_scale").double()
        return layer.weight(layer.nvfp4("weight_packed", reciprocal), "nvfp4", inputs)
    sizes = {"tensor": (None, None), "channel": (1, None), "group": (1, arguments.group_size)}
    size = arguments.block_structure or sizes.get(arguments.strategy)
    format = _element_format(arguments)
    if size is None or arguments.dynamic or not (format or _is_mx(arguments)):
        raise layer.refuse(f"has weights that rp does not support: {_describe(arguments)}")
    groups = layer.groups(*size)
    if _is_mx(arguments) and arguments.num_bits == 8:
        return layer.weight(layer.fp8(groups, dtypes=[torch.uint8]), "mxfp8_e4m3", inputs)
    if format is None:
        scales = layer.scales("weight_scale", layer.grid(groups), [torch.uint8])
        return layer.weight(
            Encoded(layer.fp4_codes("weight_packed"), layer.shape, FP4, scales, groups), "mxfp4", inputs
        )
    if format == FP8:
        return layer.weight(layer.fp8(groups), FP8, inputs)
    has_order = needs_order or (arguments.strategy == "group" and "weight_g_idx" in layer.unread)
    order = layer.column_order("weight_g_idx", groups[1]) if has_order else None
    return layer.weight(_read_integers(layer, arguments, groups, is_packed, order), format, inputs, order)


def _read_integers(
    layer: Layer, arguments: Any, groups: tuple[int, int], is_packed: bool, order: torch.Tensor | None
) -> Encoded:
    (rows, columns), bits, grid = layer.shape, arguments.num_bits, layer.grid(groups)
    if is_packed:
        words = layer.take("weight_packed", (rows, math.ceil(columns * bits / 32)), [torch.int32])
        data = _repack(words.view(torch.uint8), columns, bits, order)
    else:
        codes = layer.take("weight", layer.shape, [torch.int8])
        if int(codes.min()) < -(2 ** (bits - 1)) or int(codes.max()) >= 2 ** (bits - 1):
            raise layer.refuse(f"has codes of more than the {bits} bits that the config says", "weight")
        data = pack(codes if order is None else codes[:, order], bits)
    zero_points: Encoded | torch.Tensor | None = None
    if not arguments.symmetric and is_packed and arguments.strategy in ("channel", "group"):
        words = layer.take("weight_zero_point", (math.ceil(rows * bits / 32), grid[1]), [torch.int32])
        zero_points = packed_zero_points(_zero_points(bytes_of_columns(words), rows, bits), bits)
    elif not arguments.symmetric:
        zero_points = layer.take("weight_zero_point", grid, [torch.int8])
    return Encoded(data, layer.shape, f"int{bits}", layer.scales("weight_scale", grid), groups, zero_points)


def _read_inputs(layer: Layer, arguments: Any) -> InputRule | None:
    if arguments is None:
        return None
    if arguments.symmetric:
        layer.skip_zeros("input_zero_point")
    if _is_nvfp4(arguments) and arguments.dynamic == "local":
        return nvfp4_inputs(layer.scale("input_global_scale"), is_reciprocal=True)
    if _is_mx(arguments) and arguments.dynamic:
        return _MX_INPUTS[arguments.num_bits]
    format = _element_format(arguments)
    if format and arguments.dynamic:
        return Dynamic(format, arguments.group_size, arguments.strategy != "tensor", arguments.symmetric)
    if format and arguments.strategy == "tensor":
        zero_point = None if arguments.symmetric else layer.take("input_zero_point", (1, 1), [torch.int8])
        return Static(format, layer.scale("input_scale"), zero_point)
    raise layer.refuse(f"has inputs that rp does not support: {_describe(arguments)}")
