#!/usr/bin/env python3
"""Times rp-sweep's default grid on the transformer block against JAX compiling and running each format.

Exits 1 unless rp takes a 25th of JAX's time or less, and no more memory for 168 formats than for 8.
"""

import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import jax
from jax import lax

import workloads
from timing import meets, normal, parse_rp_run, run_process, save_program

RUNS = 10


def main() -> int:
    rp_sweep = str(Path(parse_rp_run(__doc__)).with_name("rp-sweep"))
    workload = workloads.WORKLOADS["transformer_block"]
    inputs = [normal(*shape) for shape in workload.shapes]
    with tempfile.TemporaryDirectory() as folder:
        files = save_program(Path(folder), jax.jit(workload.function).lower(*inputs).as_text(), inputs)
        _, few_mb = run_process([rp_sweep, *files, "--round-at=existing", "--exponent=8", "--mantissa=0:7"])
        # One run is so short that the machine's noise would decide its time.
        start = time.perf_counter()
        all_mb = max(run_process([rp_sweep, *files, "--round-at=existing"])[1] for _ in range(RUNS))
        rp_s = (time.perf_counter() - start) / RUNS

    arguments = jax.device_put(inputs)
    start = time.perf_counter()
    for exponent, mantissa in itertools.product(range(2, 9), range(24)):
        rounding = partial(lax.reduce_precision, exponent_bits=exponent, mantissa_bits=mantissa)
        with patch.multiple(workloads, bf16=rounding, half=rounding):
            # A new function each time, so that JAX traces it anew.
            jax.block_until_ready(jax.jit(partial(workload.function))(*arguments))
    jax_s = time.perf_counter() - start

    print(f"168 formats: rp-sweep {rp_s:.1f} s, JAX {jax_s:.1f} s; memory {all_mb:.0f} MB, and {few_mb:.0f} MB for 8")
    passed = [
        meets("JAX's time over rp's", jax_s / rp_s, least=25),
        meets("memory, 168 formats over 8", all_mb / few_mb, most=1.05),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
