"""A tensor core's sum in whole numbers and shifts, and operands that try it."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
KINDS = ["normal", "positive", "wide", "sparse", "subnormal"]


class Unit(NamedTuple):
    terms: int
    fraction: int
    mantissa: int = 23
    promote: int = 0
    floor: int = -9999


H100, H100_TF32, H100_FP8, H100_FAST = (
    Unit(16, 25, floor=-133),
    Unit(8, 25, floor=-133),
    Unit(32, 13, 13, 128),
    Unit(32, 13, 13),
)


def as_tf32(x):
    bits = x.view(np.uint32)
    return ((bits + 0xFFF + (bits >> 13 & 1)) & ~np.uint32(0x1FFF)).view(F32)


def fields(x):
    """Each value is its significand times 2^(exponent - 23)."""
    wide = x.astype(np.float64)
    exponent = np.maximum(np.frexp(wide)[1] - 1, ml_dtypes.finfo(x.dtype).minexp).astype(np.int64)
    return np.ldexp(wide, 23 - exponent).astype(np.int64), np.where(wide == 0, -9999, exponent)


def shifted(n, left):
    return np.sign(n) * (np.abs(n) << np.clip(left, 0, 62) >> np.clip(-left, 0, 62))


def unit_dot(x, y, unit, start=None):
    """`x @ y` of finite operands, in f32, with the running sums at `start`. Operands of f32 go as tf32."""
    (m, e), (n, f) = (fields(as_tf32(each) if each.dtype == F32 else each) for each in (x, y))
    total = running = np.zeros((len(x), y.shape[1]), F32)
    running = running if start is None else start
    for first in range(0, len(y), unit.terms):
        terms = slice(first, first + unit.terms)
        own, exponent = fields(running)
        significands = np.concatenate([m[:, terms, None] * n[terms], own[:, None] << 23], 1)
        exponents = np.concatenate([e[:, terms, None] + f[terms], exponent[:, None]], 1)
        place = np.maximum(exponents.max(1), unit.floor) - unit.fraction
        whole = shifted(significands, exponents - 46 - place[:, None]).sum(1)
        dropped = np.maximum(np.maximum(np.frexp(whole)[1] - 1, -126 - place) - unit.mantissa, 0)
        running = np.ldexp(shifted(whole, -dropped), place + dropped).astype(F32)
        if terms.stop >= len(y) or (unit.promote and terms.stop % unit.promote == 0):
            total, running = total + running, np.zeros_like(running)
    return total


def operand(kind, dtype, *shape, seed=0):
    random, info = np.random.default_rng([seed, *shape]), ml_dtypes.finfo(dtype)
    x = random.standard_normal(shape)
    if kind == "positive":
        x = 2 - np.abs(x) / 64
    elif kind == "wide":
        reach = np.clip(info.maxexp - 4, 2, 50)
        x *= np.exp2(random.integers(-reach, reach, shape))
    elif kind == "sparse":
        x *= random.random(shape) < 0.15
    elif kind == "subnormal" and seed == 0:
        x *= float(info.smallest_normal) * np.exp2(random.integers(-3, 2, shape))
    return x.astype(F32).astype(dtype)
