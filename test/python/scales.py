"""The integer formats and the scales of docs/reference/formats.md, in NumPy."""

import gfloat
import ml_dtypes
import numpy as np
from gfloat import formats

# bitsandbytes' code book.
NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
])  # fmt: skip
FLOATS = {
    "f8E4M3FN": formats.format_info_ocp_e4m3,
    "f8E5M2": formats.format_info_ocp_e5m2,
    "f4E2M1FN": formats.format_info_ocp_e2m1,
    "f16": formats.format_info_binary16,
}
SCALE_TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f8E4M3FN": ml_dtypes.float8_e4m3fn}
WHOLE = {
    "nearest_even": np.rint,
    "nearest_away": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x))),
    "toward_zero": np.trunc,
    "up": np.ceil,
    "down": np.floor,
    "odd": lambda x: np.where(np.floor(x) % 2 == 1, np.floor(x), np.ceil(x)),
}


def limits(name):
    """The least and the greatest integer, and their unit."""
    bits, _, fraction = name.lstrip("uintfxed").partition("_")
    low = 0 if name.startswith("u") else -(2 ** (int(bits) - 1))
    return low, low + 2 ** int(bits) - 1, 2.0 ** -int(fraction or 0)


def largest(name):
    return FLOATS[name].max if name in FLOATS else 1.0 if name == "nf4" else limits(name)[1] * limits(name)[2]


def table_value(x, table, mode):
    x = np.clip(x, table[0], table[-1])
    lower = np.clip(np.searchsorted(table, x, "right") - 1, 0, len(table) - 2)
    low, high = table[lower], table[lower + 1]
    middle = (low + high) / 2
    goes_up = {
        "nearest_even": (x > middle) | (x == middle) & (lower % 2 == 1),
        "nearest_away": (x > middle) | (x == middle) & (x > 0),
        "toward_zero": np.where(middle < 0, x > low, x == high),
        "up": x > low,
        "down": x == high,
    }[mode]
    return np.where(np.isnan(x), x, np.where(goes_up, high, low))


def elements(x, name, mode="nearest_even"):
    """Saturating."""
    wide = x.astype(np.float64)
    if name == "nf4":
        return table_value(wide, NF4, mode).astype(x.dtype)
    if name in FLOATS:
        modes = {"nearest_even": "TiesToEven", "up": "TowardPositive", "toward_zero": "TowardZero"}
        wide = np.clip(wide, -largest(name), largest(name))
        return np.copysign(gfloat.round_ndarray(FLOATS[name], wide, gfloat.RoundMode[modes[mode]]), wide).astype(
            x.dtype
        )
    low, high, unit = limits(name)
    return (WHOLE[mode](np.clip(wide, low * unit, high * unit) / unit) * unit + 0.0).astype(x.dtype)


def ceiled(s):
    fraction, exponent = np.frexp(s)
    return np.where(np.isfinite(s) & (s > 0), np.ldexp(s.dtype.type(1), exponent - (fraction == 0.5)), s)


def _group(x, name, mode, amax=None, top=None, ceil_scale=False, zero_point=False, range=None, scale_type=None):
    real = x.dtype.type
    if zero_point:
        levels = real(limits(name)[1] - limits(name)[0])
        fixed = range or (amax and (-amax, amax))
        low, high = map(real, fixed or (np.minimum(x.min(), 0), np.maximum(x.max(), 0)))
        s = (high - low) / levels
    else:
        s = real(amax or abs(x).max()) / real(top or largest(name))
    s = ceiled(s) if ceil_scale else s
    if scale_type:
        stored = np.dtype(SCALE_TYPES[scale_type])
        s = real(np.minimum(s, real(ml_dtypes.finfo(stored).max)).astype(stored) if np.isfinite(s) else np.nan)
    divisor = s if s != 0 else real(1)
    if not zero_point:
        return elements(x / divisor, name, mode) * s
    z = np.clip(np.rint(-low / divisor), 0, levels) + real(0)
    return (np.clip(WHOLE[mode](np.clip(x / divisor, -1e6, 1e6)) + z, 0, levels) - z + real(0)) * s


def scaled(x, name, scale="tensor", mode="nearest_even", **options):
    """Groups run along the last axis, and tiles along the one before it too."""
    wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    along, _, across = str(scale).partition("x")
    result = np.empty_like(wide)
    with np.errstate(all="ignore"):
        if scale == "tensor":
            return _group(wide, name, mode, **options).astype(x.dtype)
        along, across = x.shape[-1] if scale == "row" else int(along), int(across or 1)
        for outer in np.ndindex(x.shape[:-2]):
            for row in range(0, x.shape[-2], across):
                for column in range(0, x.shape[-1], along):
                    tile = (*outer, slice(row, row + across), slice(column, column + along))
                    result[tile] = _group(wide[tile], name, mode, **options)
        return result.astype(x.dtype)


def spelled(name, mode="nearest_even", **options):
    def text(key, value):
        return key if value is True else f"{key}={':'.join(map(str, value)) if key == 'range' else value}"

    return "+".join([name, mode, *map(text, options, options.values())])


def bf16(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype(np.float32)
