#!/usr/bin/env python3
"""Times a 1024³ dot as an H100 and AMD's matrix cores sum it, against rp's own in f32.

Exits 1 when one takes over 10 times as long.
"""

import sys
from collections.abc import Callable

import ml_dtypes
import numpy as np

from timing import best_in_turns, measure, meets, normal, parse_rp_run

SIZE, MOST = 1024, 10
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES |= {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz}


def main() -> int:
    rp_run = parse_rp_run(__doc__)

    def timer(element: str, *flags: str) -> Callable[[], float]:
        operand, result = (f"tensor<{SIZE}x{SIZE}x{each}>" for each in (element, "f32"))
        text = f"""func.func @main(%x: {operand}, %y: {operand}) -> {result} {{
          %r = rp.dot %x, %y : ({operand}, {operand}) -> {result}
          return %r : {result}
        }}"""
        inputs = list(normal(2, SIZE, SIZE).astype(TYPES[element]))
        return lambda: measure(rp_run, text, inputs, flags, calls=7).run_ms

    cases = [("bf16", "h100"), ("f8E4M3FN", "h100"), ("f8E4M3FN", "h100+fast")]
    cases += [(element, device) for device in ("mi100", "mi250", "mi300") for element in ("f16", "bf16", "f32")]
    cases += [("f8E4M3FNUZ", "mi300")]
    timers = {f"{element} as {device}": timer(element, f"--accumulate={device}") for element, device in cases}
    ms = best_in_turns({"plain": timer("f32"), "tf32": timer("f32", "--accumulate=h100"), **timers})
    print(f"Plain f32: {ms['plain']:.1f} ms. As h100, in tf32: {ms['tf32'] / ms['plain']:.2f} times that.")
    passed = [meets(f"{name}, {ms[name]:.0f} ms, over plain f32", ms[name] / ms["plain"], most=MOST) for name in timers]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
