"""What NVIDIA's ModelOpt exports."""

from collections.abc import Mapping
from typing import Any

import torch

from ..inputs import FP8, MXFP8_INPUTS, NVFP4_BLOCK, Dynamic
from ..weights import Weight
from .layer import MX_BLOCK, CacheScheme, Layer, Scheme, nvfp4_inputs, static_fp8

_BLOCK = 128


class ModelOpt(Scheme):
    def __init__(self, config: Mapping[str, Any]) -> None:
        """The config is `hf_quant_config.json`, or the flat form of it in `config.json`."""
        self._config = config.get("quantization", config)
        self._by_layer = {name: dict(x) for name, x in (self._config.get("quantized_layers") or {}).items()}
        cache = self._config.get("kv_cache_quant_algo") or self._config.get("kv_cache_scheme")
        if isinstance(cache, dict) and (cache.get("type"), cache.get("num_bits")) == ("float", 8):
            cache = "FP8"
        if cache and str(cache).upper() != "FP8":
            raise ValueError(f"rp supports an FP8 cache, but this one is {cache}")
        self.cache = CacheScheme(has_default_scales=True) if cache else None

    def _settings_of(self, layer: Layer) -> Mapping[str, Any]:
        """An entry of `quantized_layers` may stand for all the experts of a mixture."""
        for name in layer.names:
            while name and name not in self._by_layer:
                name = name.rpartition(".")[0]
            if name:
                return self._by_layer[name]
        return dict(self._config)

    def read(self, layer: Layer) -> Weight:
        settings = self._settings_of(layer)
        algorithm = str(settings.get("quant_algo")).upper()
        if algorithm.startswith("W") or algorithm == "FP8_PB_WO":
            layer.unread.discard("input_scale")
        match algorithm:
            case "FP8" | "W8A16_FP8":
                return layer.weight(
                    layer.fp8(layer.groups(None, None)), FP8, static_fp8(layer) if algorithm == "FP8" else None
                )
            case "FP8_PER_CHANNEL_PER_TOKEN":
                return layer.weight(layer.fp8(layer.groups(1, None)), FP8, Dynamic(FP8))
            case "FP8_PB_WO":
                return layer.weight(layer.fp8(layer.groups(_BLOCK, _BLOCK)), FP8, Dynamic(FP8, _BLOCK))
            case "MXFP8":
                values = layer.fp8(layer.groups(1, MX_BLOCK), dtypes=[torch.uint8, torch.float8_e8m0fnu])
                return layer.weight(values, "mxfp8_e4m3", MXFP8_INPUTS)
            case "NVFP4" | "W4A16_NVFP4":
                if (size := settings.get("group_size") or NVFP4_BLOCK) != NVFP4_BLOCK:
                    raise layer.refuse(f"has the group_size {size} in the config, but NVFP4's is {NVFP4_BLOCK}")
                values = layer.nvfp4("weight", layer.scale("weight_scale_2"))
                inputs = nvfp4_inputs(layer.scale("input_scale"), is_reciprocal=False) if algorithm == "NVFP4" else None
                return layer.weight(values, "nvfp4", inputs)
        raise layer.refuse(f"has ModelOpt's quant_algo {algorithm}, which rp does not support")
