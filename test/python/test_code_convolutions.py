"""Convolutions of codes, against the sum of blocks in docs/semantics.md."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from jax import lax
from torch import nn

import gpus
import rp_mlir as rp
from tools import assert_same, normal, type_of


class Operand:
    """Codes of the shape [outer, feature, position...], with scales and zero points for their groups."""

    def __init__(self, random, shape, groups, is_float):
        has_zero_points = not is_float and random.random() < 0.3
        groups = list(map(min, groups, shape))
        counts = [-(-size // group) for size, group in zip(shape, groups, strict=True)]
        self.groups, self.order = groups, random.permutation(len(shape))
        codes, scales = random.integers(-128, 128, shape, np.int8), random.random(counts, np.float32) + 0.01
        if is_float:
            # Sums of these are exact in any order.
            codes = (codes // 16).astype(ml_dtypes.float8_e4m3fn)
        self.arrays = [codes, scales, random.integers(-9, 9, counts, np.int8)][: 2 + has_zero_points]
        self.steps = codes.astype(np.int64) - (self.spread(self.arrays[2]) if has_zero_points else 0)
        self.scales = self.spread(scales)
        self.runs = [group if group < size else 0 for size, group in zip(shape, groups, strict=True)]

    def spread(self, each):
        shape = self.arrays[0].shape
        return each[np.ix_(*(np.arange(size) // group for size, group in zip(shape, self.groups, strict=True)))]

    def stored(self):
        return [np.ascontiguousarray(x.transpose(self.order)) for x in self.arrays]

    def dequantize(self, first):
        stored = self.stored()
        operands = ", ".join(f"%{first + i}" for i in range(len(stored)))
        groups = [int(self.groups[dim]) for dim in self.order]
        return f"rp.dequantize {operands}, groups = {groups} : ({', '.join(map(type_of, stored))}) -> {self.type()}"

    def type(self):
        return type_of(self.scales.transpose(self.order))


def layout(order, names):
    return "[" + ", ".join([*names, "0", "1", "2"][dim] for dim in order) + "]"


def sum_of_blocks(image, kernel, window):
    """`window` has a stride, a dilation, a low and a high padding and a reversal for each spatial dimension."""

    def padded(x):
        x = np.pad(x, [(0, 0)] * 2 + [(max(low, 0), max(high, 0)) for _, _, low, high, _ in window])
        return x[..., *(slice(max(-low, 0), min(high, 0) or None) for _, _, low, high, _ in window)]

    steps, scales, sizes = padded(image.steps), padded(image.scales), kernel.steps.shape[2:]
    features, is_depthwise = kernel.steps.shape[1], kernel.steps.shape[1] < steps.shape[1]
    run = math.gcd(image.runs[1], kernel.runs[1]) or features
    is_one_block = not any(image.runs[1:] + kernel.runs[1:])
    total = 0
    for first, *taps in itertools.product(range(0, features, run), *map(range, sizes)):
        read, weight = [], []
        for tap, size, (stride, dilation, _, _, is_reversed) in zip(taps, sizes, window, strict=True):
            read.append(slice(tap * dilation, (tap + 1 - size) * dilation or None, stride))
            weight.append(size - 1 - tap if is_reversed else tap)
        own = slice(first, first + run)
        if is_depthwise:
            sums = np.einsum("bo...,o->bo...", steps[..., *read], kernel.steps[:, 0, *weight])
            products = np.einsum("bo...,o->bo...", scales[..., *read], kernel.scales[:, 0, *weight])
        else:
            sums = np.einsum("bf...,of->bo...", steps[:, own, *read], kernel.steps[:, own, *weight])
            products = np.einsum("b...,o->bo...", scales[:, first, *read], kernel.scales[:, first, *weight])
        total = total + (sums if is_one_block else np.float32(sums) * products)
    corner = (slice(None), 0, *[0] * len(sizes))
    products = np.outer(image.scales[corner], kernel.scales[corner])[..., *[None] * len(sizes)]
    return np.float32(total) * products if is_one_block else total


@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    rank, examples, features, outputs = pick(1, 2, 2, 3), pick(1, 3), pick(3, 16, 24, 40, 64), pick(16, 21, 48)
    pixels, sizes = [pick(7, 8, 9) for _ in range(rank)], [pick(1, 1, 2, 3) for _ in range(rank)]
    window = [(pick(1, 1, 2), pick(1, 2), pick(-1, 0, 0, 2), pick(-1, 0, 0, 1), pick(False, True)) for _ in sizes]
    groups = pick([1, features, *[1] * rank], [1, 16, *pixels], [2, features, *pixels], [examples, features, *pixels])
    is_depthwise, is_float = seed % 4 == 3, seed % 5 == 4
    if is_depthwise:
        outputs, groups = features, pick([1, features, *[1] * rank], [2, 8, *[2] * rank])
    image = Operand(random, [examples, features, *pixels], groups, is_float)
    groups = pick([1, features, *sizes], [1, features, *sizes], [4, 32, *sizes], [outputs, features, *[1] * rank])
    if is_depthwise:
        groups = [pick(1, 4), 1, *sizes]
    kernel = Operand(random, [outputs, 1 if is_depthwise else features, *sizes], groups, is_float)
    order = random.permutation(rank + 2)
    wanted = sum_of_blocks(image, kernel, window).transpose(order)

    inputs = image.stored() + kernel.stored()
    strides, dilations, lows, highs, reversals = map(list, zip(*window, strict=True))
    text = f"""func.func @main({", ".join(f"%{i}: {type_of(x)}" for i, x in enumerate(inputs))}) -> {type_of(wanted)} {{
      %x = {image.dequantize(0)}
      %w = {kernel.dequantize(len(image.arrays))}
      %y = rp.convolution(%x, %w)
        dim_numbers = {layout(image.order, "bf")}x{layout(kernel.order, "oi")}->{layout(order, "bf")},
        window = {{stride = {strides}, pad = {list(map(list, zip(lows, highs, strict=True)))},
                   rhs_dilate = {dilations}, reverse = {str(reversals).lower()}}}
        {{feature_group_count = {features if is_depthwise else 1}, batch_group_count = 1, rp.takes_codes}}
        : ({image.type()}, {kernel.type()}) -> {type_of(wanted)}
      return %y : {type_of(wanted)}
    }}"""
    weights = list(range(len(image.arrays), len(inputs)))
    assert_same(rp.compile(text, frozen=seed % 3 == 1, weight_argnums=weights).run(inputs)[0], wanted)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("recipe", ["w8a8", "fp8"])
def test_a_network_at_any_batch_size(recipe, frozen):
    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 16, 1)
    model = nn.Sequential(*layers).requires_grad_(False)
    jitted = rp.jit(model, recipe=recipe, frozen=frozen)
    for batch in (2, 3, 1, 7):
        x = torch.randn(batch, 3, 8, 8)
        assert_same(jitted(x).numpy(), rp.jit(model, recipe=recipe, optimize=False)(x).numpy())
    assert jitted.compilations == 2


def test_a_gpu_gives_the_same_bits():
    def network(x, full, depthwise):
        x = lax.conv(x, full, (2, 1), "SAME")
        return lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", feature_group_count=16)

    inputs = normal(2, 5, 7, 6), normal(16, 5, 3, 2), normal(16, 1, 3, 3)
    gpus.assert_same_on_gpu(network, *inputs, flags=["--recipe=w8a8", "--weight-argnums=1,2"])
