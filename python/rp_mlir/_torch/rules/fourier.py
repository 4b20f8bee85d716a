"""Fourier transforms, as products with their matrices: a length of n takes n * n steps."""

import math

import torch

from ..moves import cut, move_dim, reshape
from ..values import Value, apply, convert, from_parts, iota, parts, select
from .contraction import dot
from .table import Call, rule


def _transform(z: Value, dim: int, length: int, outputs: int, sign: int) -> Value:
    """`z` and the result may have only the first of `length` elements."""
    shape = z.shape[dim], outputs
    angles = convert(iota(shape, 0) * iota(shape, 1) % length, torch.float64) * (sign * 2 * math.pi / length)
    matrix = convert(from_parts(apply("cosine", angles), apply("sine", angles)), z.dtype)
    rows = move_dim(z, dim, z.rank - 1)
    product = dot(reshape(rows, (z.count // shape[0], shape[0])), matrix)
    return move_dim(reshape(product, (*rows.shape[:-1], outputs)), z.rank - 1, dim)


def _normalized(z: Value, lengths: list[int], halves: int) -> Value:
    return z * math.prod(lengths) ** (-halves / 2) if halves else z


@rule("_fft_c2c")
def complex_to_complex(call: Call, z: Value, dims: list[int], halves: int, is_forward: bool) -> Value:
    lengths = [z.shape[dim] for dim in dims]
    for dim in reversed(dims):
        z = _transform(z, dim, z.shape[dim], call.shape[dim], -1 if is_forward else 1)
    return _normalized(z, lengths, halves)


@rule("_fft_r2c")
def real_to_complex(call: Call, x: Value, dims: list[int], halves: int, *_: object) -> Value:
    return complex_to_complex(call, convert(x, call.dtype), dims, halves, is_forward=True)


@rule("_fft_c2r")
def complex_to_real(call: Call, z: Value, dims: list[int], halves: int, length: int) -> Value:
    z, last = complex_to_complex(call, z, dims[:-1], 0, is_forward=False), dims[-1]
    z = cut(z, last, range(length // 2 + 1))
    # Each element stands for its conjugate too, unless it is its own.
    z = select((iota(z.shape, last) * 2 % length).eq(0), z, z + z)
    return _normalized(parts(_transform(z, last, length, length, 1))[0], [call.shape[dim] for dim in dims], halves)
