#!/usr/bin/env python3
"""Times causal attention against PyTorch's CPU kernel, and measures how its memory grows with the length."""

import argparse
import functools
import sys
from collections.abc import Callable

import torch

import rp_mlir as rp
from timing import best_in_turns, median_ms, meets, run_process

TOKENS, LONG, TINY = 4096, 32768, 2048
SHAPES = [(8, 64), (12, 64), (8, 128), (1, 64)]
attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)


def gradients(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    leaves = [x.requires_grad_() for x in inputs]
    return tuple(torch.autograd.grad(rp.jit(attend)(*leaves).square().sum(), leaves))


FP8 = {"attention": "f8E4M3FN+scale=tensor"}
PASSES: dict[str, Callable[..., object]] = {
    "forward": rp.jit(attend),
    "forward and backward": gradients,
    "flash3 in fp8 on an H100": rp.jit(attend, attention="flash3", recipe=FP8, accumulate="h100+fast"),
}


def operands(heads: int, tokens: int, channels: int) -> list[torch.Tensor]:
    return [torch.randn(1, heads, tokens, channels) for _ in range(3)]


def race(heads: int, channels: int) -> bool:
    inputs = operands(heads, TOKENS, channels)
    calls = {"rp": rp.jit(attend), "tiled": rp.jit(attend, attention="flash2"), "torch": attend}
    times = best_in_turns(
        {name: functools.partial(median_ms, functools.partial(call, *inputs), 3) for name, call in calls.items()}
    )
    print(*(f"{name} {ms:.0f} ms" for name, ms in times.items()), sep=", ")
    return meets(f"{heads} heads of {channels} channels, PyTorch's time over rp's", times["torch"] / times["rp"], 1.2)


def grows_linearly(name: str) -> bool:
    lengths = TINY, LONG // 4, LONG
    base, short, long = (run_process([sys.executable, __file__, "--run", name, str(each)])[1] for each in lengths)
    print(f"{name}: {short - base:.0f} MB more at {LONG // 4} tokens than at {TINY}, and {long - base:.0f} at {LONG}")
    # The scores of two heads would take 8,192 MB.
    return meets("MB for each 1,000 further tokens", (long - short) / (LONG - LONG // 4) * 1000, most=20)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs=2, metavar=("PASS", "TOKENS"), help="run one pass, for its peak memory")
    if run := parser.parse_args().run:
        PASSES[run[0]](*operands(2, int(run[1]), 64))
        return 0
    return int(not all([race(*shape) for shape in SHAPES] + list(map(grows_linearly, PASSES))))


if __name__ == "__main__":
    sys.exit(main())
