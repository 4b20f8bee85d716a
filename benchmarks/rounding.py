#!/usr/bin/env python3
"""Times rounding 2^20 floats against copying them on the same threads, and against a round trip in ml_dtypes.

Exits 1 when a deterministic scalar format takes over 2 copies' time, or a scaled or stochastic one over 3.
"""

import sys
from functools import partial

import ml_dtypes
import numpy as np

from timing import best_in_turns, measure, median_ms, meets, normal, parse_rp_run

SIDE = 1 << 10
TYPE = f"tensor<{SIDE}x{SIDE}xf32>"
CASTS = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}
MODES = ("saturate", "nearest_away", "toward_zero", "up", "odd")
SCALAR = ["e5m2", *CASTS, *(f"f8E4M3FN+{mode}" for mode in MODES), "f8E4M3FNUZ+down", "int8", "int4+up"]
STOCHASTIC = ["bf16+stochastic", "f8E4M3FN+stochastic", "int8+stochastic"]
GROUPS = ("amax=4", "scale=tensor", "scale=row", "scale=128", "scale=32", "scale=128x128", "scale=128+ceil_scale")
SCALED = [f"{name}+{option}" for name in ("int8", "f8E4M3FN") for option in GROUPS]
SCALED += ["uint4+scale=128+zero_point", "nf4+scale=64", "mxfp8_e4m3", "mxfp4", "mxfp4+ceil_scale", "mxint8", "nvfp4"]


def main() -> int:
    rp_run = parse_rp_run(__doc__)
    x = normal(SIDE, SIDE)

    def on_rp(op: str) -> float:
        text = f"func.func @main(%x: {TYPE}) -> {TYPE} {{ %0 = {op} : {TYPE} return %0 : {TYPE} }}"
        return measure(rp_run, text, [x], calls=199).run_ms

    def cast(name: str) -> object:
        return x.astype(CASTS[name]).astype(np.float32)

    ops = {"copy": "rp.copy %x"} | {name: f'rp.round %x, format = "{name}"' for name in SCALAR + STOCHASTIC + SCALED}
    times = best_in_turns({name: partial(on_rp, op) for name, op in ops.items()})
    for name, ms in times.items():
        peer = f"; ml_dtypes {median_ms(partial(cast, name)):.2f} ms" if name in CASTS else ""
        print(f"{name:30} {ms:.3f} ms, {ms / times['copy']:.2f} copies{peer}")
    passed = [
        meets("slowest deterministic scalar format", max(times[n] for n in SCALAR) / times["copy"], most=2),
        meets("slowest stochastic format", max(times[n] for n in STOCHASTIC) / times["copy"], most=3),
        meets("slowest format with a scale", max(times[n] for n in SCALED) / times["copy"], most=3),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
