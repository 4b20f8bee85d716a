"""Times programs on rp-run and calls in this process, for ratios within one run."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDS = 5
Array = NDArray[Any]


@dataclass(frozen=True)
class Measurement:
    compile_ms: float
    run_ms: float
    peak_mb: float


def parse_rp_run(description: str | None) -> str:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rp-run", default="build/bin/rp-run", help="the rp-run binary")
    return str(parser.parse_args().rp_run)


def normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def save_program(folder: Path, text: str, inputs: Sequence[Array]) -> list[str]:
    """Writes the files, and returns the arguments that name them."""
    (folder / "program.mlir").write_text(text)
    for i, array in enumerate(inputs):
        np.save(folder / f"in{i}.npy", array)
    return [str(folder / "program.mlir"), *(f"--input={folder}/in{i}.npy" for i in range(len(inputs)))]


def output_of(*command: object, text: str | None = None) -> str:
    return subprocess.run(list(map(str, command)), input=text, check=True, stdout=subprocess.PIPE, text=True).stdout


def limit_ms(tools: Path, flops: int, size: int) -> float:
    """The longer of doing the flops at the peak rate of f32 multiply-adds, and a copy that moves `size` bytes."""
    peak, copy_ms = map(float, output_of(tools / "rp-probe", size).split())
    return max(flops / peak, copy_ms)


def run_process(command: Sequence[str]) -> tuple[bytes, float]:
    """Returns the command's output, and its peak memory in MB."""
    # GNU time forks from a small process, so this one's memory is not counted.
    with tempfile.NamedTemporaryFile("r") as report:
        timed = ["time", "--format=%M", f"--output={report.name}", *command]
        return subprocess.run(timed, check=True, stdout=subprocess.PIPE).stdout, int(report.read()) / 1024


def measure(rp_run: str, text: str, inputs: Sequence[Array], flags: Sequence[str] = (), calls: int = 15) -> Measurement:
    """One start of rp-run on a program with one result."""
    with tempfile.TemporaryDirectory() as folder:
        files = save_program(Path(folder), text, inputs)
        output, peak_mb = run_process([rp_run, *files, f"--output={os.devnull}", f"--benchmark={calls}", *flags])
    return Measurement(**json.loads(output), peak_mb=peak_mb)


def median_ms(call: Callable[[], object], calls: int = 15) -> float:
    call()
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def best_in_turns(timers: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Returns each timer's least time. The timers alternate, so that noise on the machine affects them equally."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(times[name] for times in turns) for name in timers}


def meets(what: str, ratio: float, least: float = 0, most: float = float("inf")) -> bool:
    passed = least <= ratio <= most
    bound = f"at least {least}" if least else f"at most {most}"
    print(f"{what}: {ratio:.2f} ({bound}){'' if passed else ' MISSED'}")
    return passed
