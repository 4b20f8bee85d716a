#!/usr/bin/env python3
"""Times programs on which a compiler easily takes quadratic time, at one size and at ten times that size.

Exits 1 when a ratio misses its bound.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from timing import Array, best_in_turns, measure, meets, normal, parse_rp_run, run_process

SIZE, ARGUMENTS, CONSTANT_MB = 20_000, 300, 64
CLOSURE = """
import sys, jax, numpy, rp_mlir
table = numpy.random.default_rng(0).random(int(sys.argv[1]), numpy.float32)
rp_mlir.jit(lambda x: (x * table).sum())(numpy.float32(2))
"""


def each_element(step: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array) -> Any:
    return lax.fori_loop(0, x.size, step, x)


def update_in_cond(i: jax.Array, x: jax.Array) -> Any:
    return lax.cond(x[i] > 0, lambda: x.at[i].set(x[i - 1] + 1), lambda: x)


def update_between_reshapes(i: jax.Array, x: jax.Array) -> jax.Array:
    return x.reshape(-1, 100).at[i // 100, i % 100].add(x[i - 1]).ravel()


def sum_by_loop(x: jax.Array) -> Any:
    return lax.fori_loop(0, x.size, lambda i, total: total + jnp.sin(x[i]), np.float32(0))


def complex_sum(x: jax.Array, reverse: bool) -> jax.Array:
    return abs(lax.cumsum(lax.complex(x, -x), reverse=reverse))


CASES: dict[str, Callable[[jax.Array], Any]] = {
    "An update in a cond in a loop": partial(each_element, update_in_cond),
    "An update between two reshapes": partial(each_element, update_between_reshapes),
    "The gradient of a loop that reads x[i]": jax.grad(sum_by_loop),
    "Cumulative logsumexp": lax.cumlogsumexp,
    "The same, reversed": partial(lax.cumlogsumexp, reverse=True),
    "A cumulative complex sum": partial(complex_sum, reverse=False),
    "The same sum, reversed": partial(complex_sum, reverse=True),
}


def main() -> int:
    rp_run = parse_rp_run(__doc__)

    def growth(what: str, figure: str, function: Callable[..., Any], small: list[Array], large: list[Array]) -> bool:
        def timer(inputs: list[Array]) -> Callable[[], float]:
            text = jax.jit(function).lower(*inputs).as_text()
            return lambda: float(getattr(measure(rp_run, text, inputs, calls=3), figure))

        times = best_in_turns({"small": timer(small), "large": timer(large)}, rounds=3)
        return meets(
            f"{what}, {times['large']:.2f} ms, over a tenth of the size", times["large"] / times["small"], most=15
        )

    passed = [growth(what, "run_ms", f, [normal(SIZE)], [normal(10 * SIZE)]) for what, f in CASES.items()]
    few = [normal(16)] * ARGUMENTS
    for what, f in (("sum", lambda *xs: sum(xs)), ("concatenation", lambda *xs: jnp.concatenate([x * 2 for x in xs]))):
        passed.append(growth(f"Compiling the {what} of {10 * ARGUMENTS} arguments", "compile_ms", f, few, 10 * few))
    without, within = (run_process([sys.executable, "-c", CLOSURE, str(n)])[1] for n in (2, CONSTANT_MB << 18))
    passed.append(
        meets("Copies of a closed-over constant, beside the caller's", (within - without) / CONSTANT_MB - 1, most=3)
    )
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
