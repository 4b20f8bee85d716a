"""Tiled attention in NumPy, as docs/reference/attention.md states it."""

import math

import numpy as np

f32 = np.float32


def plain_dot(x, y, start=None):
    return (x.astype(np.float64) @ y).astype(f32) + (0 if start is None else start)


def tiled(q, k, v, scale, bias=None, cap=None, keys=128, split=1, **options):
    """Takes [..., tokens, channels] in f32. `bias` is -inf where a key is masked."""
    count = k.shape[-2]
    bias = np.zeros((q.shape[-2], count), f32) if bias is None else bias
    tiles = [slice(first, first + keys) for first in range(0, count, keys)]
    length = math.ceil(len(tiles) / split)
    runs = [tiles[first : first + length] for first in range(0, len(tiles), length)]
    with np.errstate(divide="ignore", invalid="ignore"):
        outputs, logs = zip(*(one_run(q, k, v, f32(scale), bias, cap, run, **options) for run in runs), strict=True)
        if split == 1:
            return outputs[0]
        largest = np.nan_to_num(np.max(logs, 0), neginf=0)
        total = sum(np.exp(each - largest) for each in logs)
        log = np.log(np.where(total == 0, 1, total)) + largest
        return sum(output * np.exp(each - log) for output, each in zip(outputs, logs, strict=True))


def one_run(
    q,
    k,
    v,
    scale,
    bias,
    cap,
    tiles,
    reverse=False,
    exp2=False,
    reciprocal=False,
    weight_scale=1,
    round=lambda weights: weights,
    dot=plain_dot,
    promote=0,
):
    """`promote` is the number of tiles after which the running sums are added to their totals."""
    m = np.full((*q.shape[:-1], 1), -np.inf, f32)
    total_weight = np.zeros_like(m)
    o = total = np.zeros((*q.shape[:-1], v.shape[-1]), f32)
    folded = f32(cap or scale) if exp2 else f32(1)
    factor = f32(float(folded) * math.log2(math.e))
    for step, tile in enumerate(tiles[::-1] if reverse else tiles):
        s = dot(q, k[..., tile, :].swapaxes(-1, -2))
        s = np.tanh(s * (scale / f32(cap))) * (f32(cap) / folded) if cap else s * (scale / folded)
        s = s + bias[..., tile] / folded
        largest = np.maximum(m, s.max(-1, keepdims=True))
        shift = np.where(largest == -np.inf, 0, largest)
        if exp2:
            offset = f32(math.log2(weight_scale)) - shift * factor
            c, p = np.exp2((m - shift) * factor), np.exp2((s.astype(np.float64) * factor + offset).astype(f32))
        else:
            c, p = np.exp(m - shift), np.exp(s - shift) * f32(weight_scale)
        m, total_weight = largest, c * total_weight + p.sum(-1, keepdims=True)
        o, total = dot(round(p), v[..., tile, :], c * o), c * total
        if promote and step % promote == promote - 1:
            o, total = 0 * o, total + o
    divisor = np.where(total_weight == 0, 1, total_weight)
    result = (total + o) * (1 / divisor) if reciprocal else (total + o) / divisor
    return result, m * folded + np.log(total_weight / f32(weight_scale))
