#!/usr/bin/env python3
"""Times calls of `rp.jit` against `jax.jit`: on many small arrays, and cumulative sums of growing length."""

import sys
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rp_mlir as rp

MOST_OVERHEAD, MOST_GROWTH = 3, 15


def milliseconds(function: Callable[[Any], Any], argument: Any) -> float:
    def call() -> None:
        result = function(argument)
        jax.block_until_ready(result[-1] if isinstance(result, list) else result)

    call()
    return 1e3 * min(timeit.repeat(call, number=1, repeat=15))


def add_one(leaves: list[Any]) -> list[Any]:
    return [leaf + 1 for leaf in leaves]


def main() -> int:
    missed = False
    print("| Call | rp, ms | JAX, ms | Ten times the size takes |\n|---|---|---|---|")
    cases: list[tuple[str, Callable[[Any], Any], str | None, Callable[[int], Any], int]] = [
        ("600 small NumPy arrays in and out", add_one, None, lambda n: [np.ones(2, np.float32) for _ in range(n)], 600),
        ("600 small JAX arrays in and out", add_one, None, lambda n: [jnp.ones(2) for _ in range(n)], 600),
        ("`cumsum` of 10^6 f16", jnp.cumsum, None, lambda n: np.zeros(n, np.float16), 10**6),
        ("`cumsum` of 10^6 f32", jnp.cumsum, None, lambda n: np.zeros(n, np.float32), 10**6),
        ("The same, accumulated in bf16", jnp.cumsum, "bf16", lambda n: np.zeros(n, np.float32), 10**6),
    ]
    for name, function, accumulate, make, size in cases:
        small, large = (milliseconds(rp.jit(function, accumulate=accumulate), make(n)) for n in (size // 10, size))
        theirs = None if accumulate else milliseconds(jax.jit(function), make(size))
        print(f"| {name} | {large:.2f} | {f'{theirs:.2f}' if theirs else ''} | {large / small:.1f} times as long |")
        missed |= large > MOST_GROWTH * small or (theirs is not None and large > MOST_OVERHEAD * theirs)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
