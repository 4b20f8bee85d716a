#!/usr/bin/env python3
"""Runs the pretrained examples unrounded on rp-run: their error against PyTorch, memory, and first result against JAX.

It needs the packages in examples/models/requirements.txt, and that folder and rp_mlir on PYTHONPATH.
Exits 1 when a figure misses its bound.
"""

import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import gpt2
import resnet
from exporting import Exported
from timing import best_in_turns, meets, parse_rp_run, run_process, save_program

MB = 1 << 20


def check(name: str, model: Exported, rp_run: str, folder: Path) -> bool:
    inputs = [*model.weights, model.batch]
    function = jax.jit(model.function, keep_unused=True)
    files = save_program(folder, function.lower(model.weights, model.batch).as_text(), inputs)
    command = [rp_run, *files, "--output=/dev/null"]

    def first_on_rp() -> float:
        """The whole process: it starts, compiles, reads the files and runs."""
        start = time.perf_counter()
        subprocess.run(command, check=True)
        return time.perf_counter() - start

    def first_on_jax() -> float:
        """JAX is started and has traced; it reads the same files, compiles and runs."""
        jax.clear_caches()
        lowered = function.lower(model.weights, model.batch)
        start = time.perf_counter()
        *weights, batch = (np.load(folder / f"in{i}.npy") for i in range(len(inputs)))
        jax.block_until_ready(lowered.compile()(weights, batch))
        return time.perf_counter() - start

    _, peak_mb = run_process([rp_run, *files, f"--output={folder}/out.npy"])
    error = np.linalg.norm(np.load(folder / "out.npy") - model.expected) / np.linalg.norm(model.expected)
    subprocess.run([Path(rp_run).with_name("rp-compile"), files[0], "-o", folder / "model.o"], check=True)
    arena_mb = int(re.findall(r"ARENA_BYTES (\d+)", (folder / "model.h").read_text())[0]) / MB
    weights_mb = sum(weight.nbytes for weight in model.weights) / MB
    first = best_in_turns({"rp": first_on_rp, "jax": first_on_jax})
    print(
        f"{name}: error {error:.1e}; weights {weights_mb:.0f} MB, arena {arena_mb:.0f} MB, peak {peak_mb:.0f} MB;",
        end=" ",
    )
    print(f"first result after {first['rp']:.2f} s, on JAX {first['jax']:.2f} s")
    passed = [
        meets("error, in units of 1e-4", float(error) / 1e-4, most=1),
        meets("MB beyond the weights and the arena", peak_mb - weights_mb - arena_mb, most=300),
        meets("first result, JAX's time over rp's", first["jax"] / first["rp"], least=1),
    ]
    return all(passed)


def main() -> int:
    run = partial(check, rp_run=parse_rp_run(__doc__))
    passed = []
    for name, model in ((gpt2.NAME, gpt2.load()), (resnet.NAME, resnet.load())):
        with tempfile.TemporaryDirectory() as folder:
            passed.append(run(name, model, folder=Path(folder)))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
