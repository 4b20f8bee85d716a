#!/usr/bin/env python3
"""Measures how rp scales: with threads, with the number of ops, and with the number of elements.

Exits 1 when a ratio misses its bound.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import jax

from timing import Array, Measurement, best_in_turns, measure, meets, normal, parse_rp_run
from workloads import WORKLOADS, bf16, gelu, linear, softmax, transformer_block

COMPUTE_BOUND = ("gelu", "dot_f32", "dot_rounded", "conv_3x3", "cnn", "transformer_block")


def chain(ops: int, x: jax.Array) -> jax.Array:
    """Returns a program of about `ops` ops. Each step has its own constant, so no two kernels are alike."""
    for step in range(ops // 5):
        x = bf16(x * (1 + step / 65536) + x)
    return x


def blocks(count: int, x: jax.Array, *weights: jax.Array) -> jax.Array:
    for block in range(count):
        x = transformer_block(x * (1 + block / 64), *weights)
    return x


def main() -> int:
    rp_run = parse_rp_run(__doc__)
    passed = []

    def timer(
        function: Callable[..., object], inputs: Sequence[Array], *flags: str, calls: int = 9
    ) -> Callable[[], Measurement]:
        return partial(measure, rp_run, jax.jit(function).lower(*inputs).as_text(), inputs, flags, calls)

    def ratio(field: str, top: Callable[[], Measurement], bottom: Callable[[], Measurement]) -> float:
        best = best_in_turns({"top": lambda: getattr(top(), field), "bottom": lambda: getattr(bottom(), field)})
        return best["top"] / best["bottom"]

    for name in COMPUTE_BOUND:
        workload = WORKLOADS[name]
        one, two = (
            timer(workload.function, [normal(*shape) for shape in workload.shapes], f"--threads={n}") for n in (1, 2)
        )
        passed.append(meets(f"{name}, two threads' speed over one's", ratio("run_ms", one, two), least=1.7))

    block = [normal(*shape) for shape in WORKLOADS["transformer_block"].shapes]
    for what, function, inputs, few in (("ops", chain, [normal(1024)], 2000), ("transformer blocks", blocks, block, 2)):
        large, small = (timer(partial(function, count), inputs, calls=1) for count in (10 * few, few))
        passed.append(meets(f"compile time, {10 * few} {what} over {few}", ratio("compile_ms", large, small), most=12))

    # Both sizes exceed the cache, so that the ratio does not measure the cache.
    for name, work, weights in (("gelu", gelu, []), ("softmax", softmax, []), ("linear", linear, [normal(1024, 256)])):
        large, small = (timer(work, [normal(rows, 1024), *weights], calls=3) for rows in (81920, 8192))
        passed.append(meets(f"{name}, run time at ten times the elements", ratio("run_ms", large, small), most=10))
        passed.append(meets(f"{name}, memory at ten times the elements", large().peak_mb / small().peak_mb, most=10))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
