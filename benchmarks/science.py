#!/usr/bin/env python3
"""Times an LU solve and Cholesky against SciPy, and an FFT against NumPy; and compiling them for larger matrices.

Run it without OPENBLAS_CORETYPE, so that OpenBLAS picks its best kernel. Exits 1 when a ratio misses its bound.
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from timing import Array, best_in_turns, measure, median_ms, meets, normal, parse_rp_run

SIZE = 1024


def definite(size: int) -> Array:
    a = normal(size, size)
    return np.asarray(a @ a.T / size + np.eye(size), np.float32)


def cholesky(a: jax.Array) -> jax.Array:
    """Reads only one triangle, as SciPy does."""
    return jax.lax.linalg.cholesky(a, symmetrize_input=False)


def lu_solve(a: Array, b: Array) -> object:
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a, check_finite=False), b, check_finite=False)


def on_peer(function: Callable[..., object], inputs: Sequence[Array]) -> float:
    took = median_ms(lambda: function(*inputs))
    time.sleep(0.3)  # OpenBLAS's threads spin for a while after a call.
    return took


def main() -> int:
    rp_run = parse_rp_run(__doc__)

    def on_rp(function: Any, inputs: Sequence[Array], figure: str, *flags: str, calls: int = 15) -> float:
        text = jax.jit(function).lower(*inputs).as_text()
        return float(getattr(measure(rp_run, text, inputs, flags, calls), figure))

    def system(size: int) -> list[Array]:
        return [normal(size, size), normal(size)]

    passed = []
    for name, own, peer, make in (
        ("LU solve", jnp.linalg.solve, lu_solve, system),
        ("Cholesky", cholesky, partial(scipy.linalg.cholesky, lower=True, check_finite=False), lambda n: [definite(n)]),
    ):
        inputs = make(SIZE)
        timers = {"SciPy": partial(on_peer, peer, inputs), "rp": partial(on_rp, own, inputs, "run_ms")}
        timers |= {f: partial(timers["rp"], f"--round={f}") for f in ("f16", "bf16+up")}
        times = best_in_turns(dict(timers))
        print(f"{name}:", ", ".join(f"{key} {ms:.1f} ms" for key, ms in times.items()))
        for key, bound in (("rp", 2), ("f16", 4), ("bf16+up", 4)):
            passed.append(meets(f"  {key} over SciPy", times[key] / times["SciPy"], most=bound))
        times = best_in_turns({str(n): partial(on_rp, own, make(n), "compile_ms", calls=1) for n in (256, 4096)})
        print("  compiling:", ", ".join(f"{ms:.0f} ms for {key}" for key, ms in times.items()))
        passed.append(meets("  4096 over 256", times["4096"] / times["256"], most=1.5))

    z = [normal(1 << 17).view(np.complex64)]
    times = best_in_turns({"NumPy": partial(on_peer, np.fft.fft, z), "rp": partial(on_rp, jnp.fft.fft, z, "run_ms")})
    print("FFT of 2^16:", ", ".join(f"{key} {ms:.2f} ms" for key, ms in times.items()))
    passed.append(meets("  rp over NumPy", times["rp"] / times["NumPy"], most=3))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
