#!/usr/bin/env python3
"""Compares the bits of device="cuda" with the CPU's, and its time with PyTorch's on the same GPU.

The model has distilgpt2's shape and random weights, so nothing is downloaded. The times need a GPU, and a PyTorch
for it. Exits 1 when a figure misses its bound.
"""

import argparse
import copy
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

import rp_mlir as rp
from timing import best_in_turns, median_ms, meets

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


WIDTH, HEADS, LAYERS, VOCABULARY, POSITIONS = 768, 12, 6, 50257, 1024


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """Gives the logits of the token that follows."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks, self.norm = nn.Sequential(*(Block() for _ in range(LAYERS))), nn.LayerNorm(WIDTH)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.blocks(self.words(ids) + self.places.weight[: ids.shape[1]])
        return self.norm(x[:, -1]) @ self.words.weight.T


def has_the_cpus_bits(model: Any, ids: torch.Tensor, recipe: str) -> bool:
    wanted, got = (rp.jit(model, recipe=recipe, device=device)(ids) for device in ("cpu", "cuda"))
    different = int((got.view(torch.int32) != wanted.view(torch.int32)).sum())
    return meets(f"{recipe}: logits of {got.numel()} with other bits", different, most=0)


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


def emulated(model: Any) -> Any:
    own = copy.deepcopy(model).cuda()
    for module in own.modules():
        if isinstance(module, nn.Linear):
            module.weight.copy_(as_mxfp4(module.weight))
            module.register_forward_pre_hook(lambda _, inputs: as_mxfp4(inputs[0]))
    return own


def race_kernels() -> list[bool]:
    many, square = torch.randn(1 << 28, device="cuda"), torch.randn(4096, 4096, device="cuda")
    rounding, dot = (rp.compile(text, device="cuda") for text in (ROUNDING, ROUNDED_DOT))
    copies = time_over_peers({"rp": lambda: rounding(many), "peer": many.clone})
    products = time_over_peers({"rp": lambda: dot(square, square), "peer": lambda: square @ square})
    return [
        meets("rounding's time over a copy's", copies, most=1.2),
        meets("a rounded dot's over cuBLAS's", products, most=1.5),
    ]


def race_model(model: Any, ids: torch.Tensor) -> bool:
    # Both round the weights once, and bring the logits to the host.
    ours, theirs = rp.jit(model, recipe="w4a4_mxfp4", device="cuda", frozen=True), emulated(model)
    calls = {"rp": lambda: ours(ids), "peer": lambda: theirs(ids.cuda()).cpu()}
    return meets("a model's time over the emulation's", time_over_peers(calls), most=0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=256, help="the length of the model's input")
    parser.add_argument("--bits-only", action="store_true", help="take no times, so that test/cuda can be the driver")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    passed = [] if options.bits_only else race_kernels()
    model, ids = Decoder().eval(), torch.randint(VOCABULARY, (1, options.tokens))
    passed += [has_the_cpus_bits(model, ids, recipe) for recipe in RECIPES]
    passed += [] if options.bits_only else [race_model(model, ids)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
