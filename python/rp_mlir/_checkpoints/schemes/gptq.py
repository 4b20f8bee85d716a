"""GPTQ's and AWQ's formats: unsigned integers in 32-bit words, with a scale and a zero point for each group."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch

from ..._torch.quantization import on_rp
from ..tensors import Encoded, pack, packed_zero_points, unpack
from ..weights import Weight
from .layer import Layer, Scheme, bytes_of_columns

# Where in its word AWQ puts each of 8 consecutive codes.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


@on_rp
def _reorder(data: torch.Tensor, count: int, bits: int, order: torch.Tensor | None) -> torch.Tensor:
    codes = unpack(data, count, bits)
    return pack(codes if order is None else codes.index_select(1, order), bits)


@on_rp
def _gptq_zero_points(words: torch.Tensor, count: int, bits: int, of_word: int, of_code: int) -> torch.Tensor:
    """Adds `of_word` to each word, and then `of_code` to each code in it."""
    codes = unpack((words + of_word).view(torch.uint8), count, bits)
    return ((codes + of_code) & (2**bits - 1)).T.contiguous()


@on_rp
def _awq_codes(words: torch.Tensor, is_packed: bool) -> torch.Tensor:
    places = unpack(words.view(torch.uint8), words.shape[1] * 8, 4).unflatten(1, (-1, 8))
    codes = torch.stack([places[..., place] for place in _AWQ_PLACES], -1).flatten(1).T.contiguous()
    return pack(codes, 4) if is_packed else codes


def _groups(layer: Layer, size: Any) -> tuple[int, int]:
    if not isinstance(size, int) or (size < 1 and size != -1):
        raise layer.refuse(f"has the group_size {size!r} in the config, but it must be positive or -1")
    return layer.groups(1, None if size == -1 else size)


def _scales(layer: Layer, groups: tuple[int, int]) -> torch.Tensor:
    layer.file_scales["scales"] = layer.scales("scales", layer.grid(groups)[::-1]).T.contiguous()
    return layer.file_scales["scales"]


class Gptq(Scheme):
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {"bits": config["bits"], "group_size": config.get("group_size", -1)}
        self._config["desc_act"] = config.get("desc_act", False)
        self._format = config.get("checkpoint_format") or config.get("format") or "gptq"
        if self._format not in ("gptq", "gptq_v2") or config.get("is_marlin_format"):
            raise ValueError(f"rp supports the checkpoint formats gptq and gptq_v2, but this is {self._format}")
        # GPTQModel's settings for single layers. The first pattern that matches decides.
        self._overrides = [
            (re.compile(pattern.removeprefix("+:")), dict(settings))
            for pattern, settings in (config.get("dynamic") or {}).items()
            if not pattern.startswith("-:")
        ]
        self._is_from_gptqmodel = "gptqmodel" in str((config.get("meta") or {}).get("quantizer"))

    def read(self, layer: Layer) -> Weight:
        config = self._config | next((x for pattern, x in self._overrides if pattern.match(layer.name)), {})
        (rows, columns), bits, groups = layer.shape, config["bits"], _groups(layer, config["group_size"])
        if bits not in (2, 3, 4, 8):
            raise layer.refuse(f"has {bits!r} bits in the config, but GPTQ has 2, 3, 4 or 8")
        words = layer.take("qweight", (math.ceil(columns * bits / 32), rows), [torch.int32])
        has_order = "g_idx" in layer.unread or (config["desc_act"] and groups[1] < columns)
        order = layer.column_order("g_idx", groups[1]) if has_order else None
        zeros = layer.take("qzeros", (layer.grid(groups)[1], math.ceil(rows * bits / 32)), [torch.int32])
        # The first format stores each zero point less 1. GPTQModel subtracts from whole words, so a 0 borrows.
        is_lowered = self._format == "gptq"
        of_word = (2**32 - 1) // (2**bits - 1) if is_lowered and self._is_from_gptqmodel and bits != 3 else 0
        zero_points = _gptq_zero_points(zeros, rows, bits, of_word, int(is_lowered and not of_word))
        shifts = packed_zero_points(zero_points, bits)
        data = _reorder(bytes_of_columns(words), columns, bits, order)
        values = Encoded(data, layer.shape, f"uint{bits}", _scales(layer, groups), groups, shifts)
        return layer.weight(values, f"uint{bits}", None, order)


class Awq(Scheme):
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._group = config.get("group_size", config.get("q_group_size"))
        bits, version = config.get("bits", config.get("w_bit")), config.get("version") or config.get("format") or "gemm"
        has_zero_points = config.get("zero_point", True)
        if (bits, version.lower(), has_zero_points) != (4, "gemm", True):
            found = f"{version} with {bits} bits and {'' if has_zero_points else 'no '}zero points"
            raise ValueError(f"rp supports AWQ's version gemm with 4 bits and zero points, not {found}")

    def read(self, layer: Layer) -> Weight:
        (rows, columns), groups = layer.shape, _groups(layer, self._group)
        if rows % 8:
            raise layer.refuse(f"has {rows} outputs in the config, but AWQ needs a multiple of 8")
        data = _awq_codes(layer.take("qweight", (columns, rows // 8), [torch.int32]), True)
        zero_points = _awq_codes(layer.take("qzeros", (layer.grid(groups)[1], rows // 8), [torch.int32]), False)
        values = Encoded(data, layer.shape, "uint4", _scales(layer, groups), groups, packed_zero_points(zero_points, 4))
        return layer.weight(values, "uint4", None)
