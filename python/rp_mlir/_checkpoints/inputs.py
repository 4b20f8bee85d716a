"""The ways in which a runtime quantizes a layer's input. Each `apply` takes a row for each token, and returns values.

Apart from `Rounded`, these follow vLLM's CUDA kernels step by step. docs/guides/checkpoints.md gives the rules.
"""

from typing import NamedTuple

import torch

from .._torch import rounding
from .tensors import Encoded

FP8 = "f8E4M3FN"
FP4 = "f4E2M1FN"
NVFP4_BLOCK = 16
_GROUP_FLOOR = 1e-10
_LARGEST = {FP8: float(torch.finfo(torch.float8_e4m3fn).max), FP4: 6.0}


def _largest_code(format: str) -> float:
    return _LARGEST.get(format) or 2.0 ** (int(format.removeprefix("int")) - 1) - 1


def _reciprocal(scales: torch.Tensor) -> torch.Tensor:
    return torch.where(scales == 0, 0, 1 / scales)


def _grouped(x: torch.Tensor, groups: tuple[int, int]) -> torch.Tensor:
    """Puts the values of each group along a new last dimension."""
    if groups[0] != 1 and groups == x.shape:
        return x.reshape(1, 1, -1)
    return torch.nn.functional.pad(x, (0, -x.shape[1] % groups[1])).unflatten(1, (-1, groups[1]))


def _spread(scales: torch.Tensor, x: torch.Tensor, size: int) -> torch.Tensor:
    """Gives each column of `x` the scale of its group."""
    return scales if scales.shape[1] == 1 else scales.repeat_interleave(size, 1)[:, : x.shape[1]]


class Rounded(NamedTuple):
    """Rounds to one of rp's formats, such as "mxfp4"."""

    format: str

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return rounding.round(x, self.format, None)


# vLLM leaves the first two to FlashInfer, and has a kernel of its own for experts.
MXFP8_INPUTS = Rounded("mxfp8_e4m3+ceil_scale")
MXFP4_INPUTS = Rounded("mxfp4+ceil_scale")
MXFP4_EXPERT_INPUTS = Rounded("mxfp4+round_scale")


class Static(NamedTuple):
    """One scale from calibration, in f32, and perhaps a zero point in int8. Both have the shape [1, 1]."""

    format: str
    scale: torch.Tensor
    zero_point: torch.Tensor | None = None

    @property
    def range(self) -> tuple[float, float]:
        """The values beyond these saturate."""
        top, zero = _largest_code(self.format), 0 if self.zero_point is None else int(self.zero_point)
        return (-top - (self.format != FP8) - zero) * float(self.scale), (top - zero) * float(self.scale)

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        if self.format == FP8:
            scaled = x.float() * _reciprocal(self.scale)
        elif self.zero_point is None:
            scaled = x.float() / self.scale
        else:
            scaled = (x.float() * (1 / self.scale)).round() + self.zero_point
        return torch.ops.rp.rescale(scaled, self.format, self.scale, self.zero_point, x.shape, x.dtype)


class Dynamic(NamedTuple):
    """Scales that are found at run time: for each `group` of a token's values, or else for each token or the tensor."""

    format: str
    group: int | None = None
    is_per_token: bool = True
    is_symmetric: bool = True
    has_power_of_two_scales: bool = False

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        groups = 1 if self.is_per_token else x.shape[0], min(self.group or x.shape[1], x.shape[1])
        wide, top, zero_points = x.float(), _largest_code(self.format), None
        parts = _grouped(wide, groups)
        if self.format == FP8 and self.is_per_token and not self.group:
            scales = (parts.abs().amax(-1) / top).clamp(min=1 / (top * 512))
            scaled = wide / scales
        elif self.format == FP8:
            scales = parts.abs().amax(-1).clamp(min=_GROUP_FLOOR if self.group else 0) / top
            scales = scales.clamp(min=_GROUP_FLOOR).log2().ceil().exp2() if self.has_power_of_two_scales else scales
            scaled = wide * _spread(_reciprocal(scales), x, groups[1])
        elif self.is_symmetric:
            largest = parts.abs().amax(-1)
            scales = largest / top
            scaled = wide * _spread(torch.where(largest == 0, 0, torch.full_like(largest, top) / largest), x, groups[1])
        else:
            low, high = parts.amin(-1).clamp(max=0), parts.amax(-1).clamp(min=0)
            scales = (high - low) / (2 * top + 1)
            zeros = torch.where(scales == 0, 0, (-top - 1 - low / scales).round())
            scaled = (wide * _spread(1 / scales, x, groups[1])).round() + _spread(zeros, x, groups[1])
            zero_points = zeros.to(torch.int8)
        return torch.ops.rp.rescale(scaled, self.format, scales, zero_points, groups, x.dtype)


class Nvfp4(NamedTuple):
    """An E4M3 scale for each block, found at run time, under one `scale` from calibration. That is f32, and [1, 1]."""

    scale: torch.Tensor
    # The runtime keeps this too, and takes whichever of the two the checkpoint has as exact.
    reciprocal: torch.Tensor

    @property
    def format(self) -> str:
        return "nvfp4"

    @property
    def range(self) -> tuple[float, float]:
        """The values beyond these saturate."""
        top = _LARGEST[FP4] * _LARGEST[FP8] * float(self.scale)
        return -top, top

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        wide, groups = x.float(), (1, NVFP4_BLOCK)
        wanted = self.reciprocal * (_grouped(wide, groups).abs().amax(-1) * (1 / _LARGEST[FP4]))
        codes = wanted.clamp(-_LARGEST[FP8], _LARGEST[FP8]).to(torch.float8_e4m3fn)
        scales = Encoded(codes, tuple(codes.shape), None, self.scale, tuple(codes.shape)).decode()
        scaled = wide * _spread(_reciprocal(scales), x, NVFP4_BLOCK)
        return torch.ops.rp.rescale(scaled, FP4, scales, None, groups, x.dtype)


InputRule = Rounded | Static | Dynamic | Nvfp4
