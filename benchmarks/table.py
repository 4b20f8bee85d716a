#!/usr/bin/env python3
"""Prints the table in docs/reference/performance.md: each workload on rp, XLA and, if it is installed, IREE.

The last column is the time that the machine's limit allows, over rp's. That limit is the longer of doing the program's
flops at the multiply-add peak, and copying as many bytes as its inputs and results have.
"""

import importlib.util
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from compare import CALLS, ROUNDS, agree, export, keep_freed_memory, time_rp, time_xla
from timing import Array, limit_ms, median_ms, output_of, parse_rp_run
from workloads import WORKLOADS


def share_of_limit(tools: Path, program: Path, arrays: list[Array], run_ms: float) -> str:
    costs = output_of(
        tools / "rp-opt", "--rp-cost", text=output_of(tools / "rp-translate", "--import-stablehlo", program)
    )
    if "rp.while" in costs:
        return "loop"
    flops = int(re.findall(r"flops = (\d+)", costs)[0])
    return f"{limit_ms(tools, flops, sum(array.nbytes for array in arrays)) / run_ms:.0%}"


def on_iree(program: Path, inputs: list[Array], want: list[Array], tolerance: float) -> str:
    if not importlib.util.find_spec("iree"):
        return "not installed"
    import iree.compiler as compiler
    import iree.runtime as runtime

    start = time.perf_counter()
    try:
        binary = compiler.compile_file(
            str(program),
            target_backends=["llvm-cpu"],
            extra_args=["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"],
        )
    except compiler.CompilerToolError:
        return "does not compile"
    compile_ms = (time.perf_counter() - start) * 1e3
    module = runtime.load_vm_flatbuffer(binary, driver="local-task")
    arguments = [runtime.asdevicearray(runtime.get_device("local-task"), array) for array in inputs]
    results = module.main(*arguments)
    got = [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]
    return f"{median_ms(lambda: module.main(*arguments), CALLS):.2f} / {compile_ms:.0f}" + (
        "" if agree(got, want, tolerance) else ", differs"
    )


def main() -> int:
    rp_run = parse_rp_run(__doc__)
    keep_freed_memory()
    print("| Workload | rp | XLA | XLA over rp | IREE | Share of the limit |\n|---|---|---|---|---|---|")
    ratios = []
    for name, workload in WORKLOADS.items():
        random = np.random.default_rng(0)
        inputs: list[Array] = [random.standard_normal(shape, np.float32) for shape in workload.shapes]
        with tempfile.TemporaryDirectory() as folder:
            export(workload, inputs, Path(folder))
            program = Path(folder) / "program.mlir"
            rounds = []
            for _ in range(ROUNDS):
                theirs, want = time_xla(workload, inputs)
                rounds.append((time_rp(rp_run, program, len(inputs), len(want))[0], theirs))
            rp, xla = np.min(rounds, axis=0)
            ratios.append(xla / rp)
            share = share_of_limit(Path(rp_run).parent, program, inputs + want, rp[1])
            iree = on_iree(program, inputs, want, workload.tolerance)
        times = (f"{run_ms:.2f} / {compile_ms:.0f}" for compile_ms, run_ms in (rp, xla))
        print("|", " | ".join([name, *times, "{1:.2f} / {0:.2f}".format(*ratios[-1]), iree, share]), "|", flush=True)
    print("| Geometric mean | | | {1:.2f} / {0:.2f} | | |".format(*np.exp(np.log(ratios).mean(axis=0))))
    return 0


if __name__ == "__main__":
    sys.exit(main())
