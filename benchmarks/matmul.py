#!/usr/bin/env python3
"""Times a 1024^3 dot with rounded operands against OpenBLAS's sgemm, and the precision tags against the plain dot.

Run it without OPENBLAS_CORETYPE, so that OpenBLAS picks its best kernel. Exits 1 when a ratio misses its bound.
"""

import sys
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

from timing import best_in_turns, measure, median_ms, meets, normal, parse_rp_run

SIZE = 1024
TYPE = f"tensor<{SIZE}x{SIZE}xf32>"


def program(operands: str) -> str:
    return f"""func.func @main(%a: {TYPE}, %b: {TYPE}) -> {TYPE} {{
      %x = rp.reduce_precision %a, format = e8m7 : {TYPE}
      %y = rp.reduce_precision %b, format = e8m7 : {TYPE}
      %0 = rp.dot {operands} : ({TYPE}, {TYPE}) -> {TYPE}
      return %0 : {TYPE}
    }}"""


def main() -> int:
    rp_run = parse_rp_run(__doc__)
    a, out = normal(SIZE, SIZE), normal(SIZE, SIZE)
    b = a[::-1].copy()
    print(
        *(
            f"{i['internal_api']} {i['version']}, {i['architecture']}, {i['num_threads']} threads"
            for i in threadpool_info()
        )
    )

    def on_rp(operands: str) -> float:
        return measure(rp_run, program(operands), [a, b]).run_ms

    def on_blas() -> float:
        took = median_ms(lambda: np.matmul(a, b, out=out))
        time.sleep(0.3)  # OpenBLAS's threads spin for a while after a call.
        return took

    forms = {"plain": "%a, %b", "rounded": "%x, %y"}
    forms |= {tag: f"%a, %b, precision = [{tag}, {tag}]" for tag in ("DEFAULT", "HIGH", "HIGHEST")}
    times = best_in_turns({"sgemm": on_blas, **{name: partial(on_rp, form) for name, form in forms.items()}})
    for name, ms in times.items():
        print(f"{name:8} {ms:7.2f} ms")
    passed = [
        meets("rounded dot's share of sgemm's speed", times["sgemm"] / times["rounded"], least=0.85),
        meets("HIGH over plain", times["HIGH"] / times["plain"], most=3.2),
        meets("HIGHEST over plain", times["HIGHEST"] / times["plain"], most=6.4),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
