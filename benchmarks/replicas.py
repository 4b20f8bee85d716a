#!/usr/bin/env python3
"""Times all_reduce against a bare MPI_Allreduce, and a sweep on two ranks against one.

Exits 1 when a ratio misses its bound.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax

from timing import best_in_turns, meets, normal, parse_rp_run, run_process, save_program
from workloads import WORKLOADS

FLOATS = 4 << 20
SUM = f"""add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
ENTRY main {{ x = f32[{FLOATS}] parameter(0)  y = f32[{FLOATS}] all-reduce(x), to_apply=add }}"""


def mpirun(ranks: int, *command: object) -> tuple[bytes, float]:
    """Returns the output, and the peak memory of the largest rank in MB."""
    return run_process(["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks), *map(str, command)])


def main() -> int:
    rp_run = Path(parse_rp_run(__doc__))
    with tempfile.TemporaryDirectory() as folder:
        command = [rp_run, *save_program(Path(folder), SUM, [normal(FLOATS)]), "--output=/dev/null"]

        def on_rp(*flags: str) -> float:
            return float(json.loads(mpirun(2, *command, "--benchmark=31", *flags)[0])["run_ms"])

        sums = best_in_turns(
            {
                "MPI_Allreduce": lambda: float(mpirun(2, rp_run.with_name("rp-bare-allreduce"), FLOATS)[0]),
                "f32": on_rp,
                "bf16": partial(on_rp, "--accumulate=bf16"),
                "bf16+stochastic": partial(on_rp, "--accumulate=bf16+stochastic"),
            }
        )
        print("16 MB on 2 ranks:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in sums.items()))
        few_mb, many_mb = (mpirun(ranks, *command)[1] for ranks in (2, 8))
        print(f"a rank's memory: {few_mb:.0f} MB among 2, {many_mb:.0f} MB among 8")

        workload = WORKLOADS["transformer_block"]
        inputs = [normal(*shape) for shape in workload.shapes]
        files = save_program(Path(folder), jax.jit(workload.function).lower(*inputs).as_text(), inputs)

        def sweep(ranks: int, *flags: str) -> float:
            start = time.perf_counter()
            mpirun(ranks, rp_run.with_name("rp-sweep"), *files, "--threads=1", *flags)
            return time.perf_counter() - start

        sweeps = best_in_turns({"one": partial(sweep, 1), "two": partial(sweep, 2)}, rounds=3)
        print(f"168 formats: {sweeps['one']:.1f} s on one rank, {sweeps['two']:.1f} s on two;", end=" ")
        print(f"one format alone: {sweep(1, '--formats=bf16'):.1f} s")

    passed = [
        meets("all_reduce's time over MPI_Allreduce's", sums["f32"] / sums["MPI_Allreduce"], most=1.5),
        meets("a rank's memory, 8 ranks over 2", many_mb / few_mb, most=1.1),
        meets("a sweep's speed, two ranks over one", sweeps["one"] / sweeps["two"], least=1.8),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
