"""Fourier transforms."""

import math

import torch

from ..shape_ops import inverse, slice_dim, transpose
from ..values import Value, convert, emit
from .table import Call, rule


def _transform(kind: str, x: Value, dims: list[int], shape: tuple[int, ...], dtype: torch.dtype, halves: int) -> Value:
    """`shape` is the result's. PyTorch divides by the square root of the length `halves` times."""
    order = [dim for dim in range(x.rank) if dim not in dims] + list(dims)
    lengths = [(shape if kind == "IRFFT" else x.shape)[dim] for dim in dims]
    x = transpose(x, order)
    y = emit(f"stablehlo.fft {x}, type = {kind}, length = {lengths}", [x], (shape[dim] for dim in order), dtype)
    power = kind.startswith("I") - halves / 2
    return transpose(y * math.prod(lengths) ** power if power else y, inverse(order))


@rule("_fft_c2c")
def complex_to_complex(call: Call, z: Value, dims: list[int], halves: int, is_forward: bool) -> Value:
    return _transform("FFT" if is_forward else "IFFT", z, dims, z.shape, z.dtype, halves) if dims else z


@rule("_fft_r2c")
def real_to_complex(call: Call, x: Value, dims: list[int], halves: int, is_one_sided: bool) -> Value:
    if is_one_sided:
        return _transform("RFFT", x, dims, call.shape, call.dtype, halves)
    return complex_to_complex(call, convert(x, call.dtype), dims, halves, is_forward=True)


@rule("_fft_c2r")
def complex_to_real(call: Call, z: Value, dims: list[int], halves: int, length: int) -> Value:
    return _transform("IRFFT", slice_dim(z, dims[-1], range(length // 2 + 1)), dims, call.shape, call.dtype, halves)
