#!/usr/bin/env python3
"""Times calls of `rp.jit` against `jax.jit`: on many small arrays, and cumulative sums of growing length."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rp_mlir as rp
from timing import best_in_turns, median_ms, meets

MOST_OVERHEAD, MOST_GROWTH = 3, 15


def timer(function: Callable[[Any], Any], argument: Any) -> Callable[[], float]:
    def call() -> None:
        result = function(argument)
        jax.block_until_ready(result[-1] if isinstance(result, list) else result)

    return lambda: median_ms(call)


def add_one(leaves: list[Any]) -> list[Any]:
    return [leaf + 1 for leaf in leaves]


def main() -> int:
    cases: list[tuple[str, Callable[[Any], Any], str | None, Callable[[int], Any], int]] = [
        ("600 small NumPy arrays in and out", add_one, None, lambda n: [np.ones(2, np.float32) for _ in range(n)], 600),
        ("600 small JAX arrays in and out", add_one, None, lambda n: [jnp.ones(2) for _ in range(n)], 600),
        ("`cumsum` of 10^6 f16", jnp.cumsum, None, lambda n: np.zeros(n, np.float16), 10**6),
        ("`cumsum` of 10^6 f32", jnp.cumsum, None, lambda n: np.zeros(n, np.float32), 10**6),
        ("The same, accumulated in bf16", jnp.cumsum, "bf16", lambda n: np.zeros(n, np.float32), 10**6),
    ]
    verdicts = []
    for name, function, accumulate, make, size in cases:
        ours = rp.jit(function, accumulate=accumulate)
        timers = {"small": timer(ours, make(size // 10)), "rp": timer(ours, make(size))}
        ms = best_in_turns(timers if accumulate else timers | {"jax": timer(jax.jit(function), make(size))})
        print(f"{name}: {ms['rp']:.2f} ms")
        verdicts.append(meets("  over a tenth of the size", ms["rp"] / ms["small"], most=MOST_GROWTH))
        if not accumulate:
            verdicts.append(meets("  over JAX", ms["rp"] / ms["jax"], most=MOST_OVERHEAD))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
