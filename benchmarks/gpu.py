#!/usr/bin/env python3
"""Compares the bits of device="cuda" with the CPU's, and its time with PyTorch's on the same GPU.

The model has distilgpt2's size and random weights, so nothing is downloaded. The times need a GPU, and a PyTorch
for it. Exits 1 when a figure misses its bound.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

import decoder
import rp_mlir as rp
from timing import best_in_turns, median_ms, meets

Weights = list[torch.Tensor]
RECIPES = ("w8a8", "fp8", "w4a4_mxfp4")
ROUNDING = """func.func @main(%x: TYPE) -> TYPE {
  %0 = rp.reduce_precision %x, format = e5m10 : TYPE
  return %0 : TYPE
}""".replace("TYPE", f"tensor<{1 << 28}xf32>")
ROUNDED_DOT = """func.func @main(%x: TYPE, %y: TYPE) -> TYPE {
  %0 = rp.reduce_precision %x, format = e8m7 : TYPE
  %1 = rp.reduce_precision %y, format = e8m7 : TYPE
  %2 = rp.dot %0, %1 : (TYPE, TYPE) -> TYPE
  return %2 : TYPE
}""".replace("TYPE", "tensor<4096x4096xf32>")


def compiled(x: torch.Tensor, weights: Weights, **options: Any) -> rp.Executable:
    text = decoder.as_text(len(x), len(weights) // len(decoder.SHAPES))
    return rp.compile(text, weight_argnums=range(1, len(weights) + 1), **options)


def has_the_cpus_bits(x: torch.Tensor, weights: Weights, recipe: str) -> bool:
    wanted, got = (compiled(x, weights, recipe=recipe, device=device)(x, *weights) for device in ("cpu", "cuda"))
    different = int((got.view(torch.int32) != wanted.view(torch.int32)).sum())
    return meets(f"{recipe}: outputs of {got.numel()} with other bits", different, most=0)


def time_over_peers(calls: Mapping[str, Callable[[], object]]) -> float:
    def finished(call: Callable[[], object]) -> None:
        call()
        torch.cuda.synchronize()

    times = best_in_turns({way: partial(median_ms, partial(finished, call)) for way, call in calls.items()})
    print(f"rp {times['rp']:.3f} ms, PyTorch {times['peer']:.3f} ms")
    return times["rp"] / times["peer"]


def as_mxfp4(x: torch.Tensor) -> torch.Tensor:
    """Rounds in blocks of 32 along the last dimension, as a user would emulate it in PyTorch."""
    blocks = x.unflatten(-1, (-1, 32))
    scale = torch.exp2((blocks.abs().amax(-1, keepdim=True).log2().floor() - 2).clamp(min=-126))
    scaled = (blocks / scale).clamp(-6, 6)
    step = torch.exp2(scaled.abs().log2().floor().clamp(min=0) - 1)
    return ((scaled / step).round() * step * scale).flatten(-2)


def race_kernels() -> list[bool]:
    many, square = torch.randn(1 << 28, device="cuda"), torch.randn(4096, 4096, device="cuda")
    rounding, dot = (rp.compile(text, device="cuda") for text in (ROUNDING, ROUNDED_DOT))
    copies = time_over_peers({"rp": lambda: rounding(many), "peer": many.clone})
    products = time_over_peers({"rp": lambda: dot(square, square), "peer": lambda: square @ square})
    return [
        meets("rounding's time over a copy's", copies, most=1.2),
        meets("a rounded dot's over cuBLAS's", products, most=1.5),
    ]


def race_model(x: torch.Tensor, weights: Weights) -> bool:
    # Both round the weights once, and keep all arrays on the GPU.
    x, weights = x.cuda(), [weight.cuda() for weight in weights]
    ours, rounded = compiled(x, weights, recipe="w4a4_mxfp4", device="cuda", frozen=True), list(map(as_mxfp4, weights))
    calls = {"rp": lambda: ours(x, *weights), "peer": lambda: decoder.in_pytorch(x, rounded, as_mxfp4)}
    return meets("a model's time over the emulation's", time_over_peers(calls), most=0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=256, help="the length of the model's input")
    parser.add_argument("--layers", type=int, default=decoder.LAYERS, help="the number of the model's blocks")
    parser.add_argument("--bits-only", action="store_true", help="take no times, so that test/cuda can be the driver")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    passed = [] if options.bits_only else race_kernels()
    x, weights = torch.randn(options.tokens, decoder.WIDTH), decoder.random_weights(options.layers)
    passed += [has_the_cpus_bits(x, weights, recipe) for recipe in RECIPES]
    passed += [] if options.bits_only else [race_model(x, weights)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
