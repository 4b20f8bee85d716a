"""Quantizes an attention layer's keys and values on their way into the cache."""

from collections.abc import Mapping
from typing import Any

import torch
from compressed_tensors.modeling.cache_kwargs import get_kv_cache_kwarg_name
from torch.overrides import handle_torch_function, has_torch_function

from .._torch.private import add_keyword_hook
from .._torch.quantization import on_rp, with_identity_gradient
from .._torch.stand_ins import CacheWrapper
from .._torch.stored import StoredTensors
from .inputs import FP8


@on_rp
def _round(x: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """`x` is [batch, head, token, channel], and there is a scale for each head or one for all."""
    groups = [size // count for size, count in zip(x.shape, scales.shape, strict=True)]
    return with_identity_gradient(
        lambda y: torch.ops.rp.rescale(y.float() / scales, FP8, scales, None, groups, x.dtype), x
    )


class _RoundAsOneOp:
    """To the recorder this is a single PyTorch function, so its steps are no sites for a recipe."""

    __name__ = "quantize_cache"

    def __call__(self, x: torch.Tensor, scales: torch.Tensor | None) -> torch.Tensor:
        if has_torch_function((x,)):
            return handle_torch_function(self, (x,), x, scales)
        return x.half().to(x.dtype) if scales is None else _round(x, scales)


_round_as_one_op = _RoundAsOneOp()


class StoredCache(StoredTensors):
    """The scales of an fp8 cache, or None for an f16 one. It is the child `stored_cache` of an attention layer."""

    def __init__(self, scales: Mapping[str, torch.Tensor], keyword: str, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.keyword, self.file_scales = keyword, scales
        for name in ("k_scale", "v_scale"):
            self.register_buffer(name, scales[name].float().reshape(1, -1, 1, 1) if scales else None)


class _QuantizingCache(CacheWrapper):
    def __init__(self, scales: StoredCache, cache: Any) -> None:
        super().__init__(cache)
        self._scales = scales

    def update(self, keys: torch.Tensor, values: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
        rounded = _round_as_one_op(keys, self._scales.k_scale), _round_as_one_op(values, self._scales.v_scale)
        return rounded if self.wrapped is None else self.wrapped.update(*rounded, *rest, **keywords)


def _wrap_cache(attention: Any, arguments: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    scales = attention.stored_cache
    return arguments, {**keywords, scales.keyword: _QuantizingCache(scales, keywords.get(scales.keyword))}


def _attach(attention: torch.nn.Module, scales: Mapping[str, torch.Tensor], dtype: torch.dtype) -> None:
    attention.stored_cache = StoredCache(scales, get_kv_cache_kwarg_name(attention), dtype)
    add_keyword_hook(attention, _wrap_cache)


def quantize_cache(
    attention: torch.nn.Module, key_scales: torch.Tensor, value_scales: torch.Tensor, dtype: torch.dtype
) -> None:
    _attach(attention, {"k_scale": key_scales, "v_scale": value_scales}, dtype)


def round_cache_to_f16(attention: torch.nn.Module, dtype: torch.dtype) -> None:
    _attach(attention, {}, dtype)
