#!/usr/bin/env python3
"""Measures the resident memory of a loaded checkpoint, as a multiple of the size of its files. It needs Linux.

The process's own memory is what it holds after it has loaded and run the checkpoint once and then dropped it. That
includes the libraries' code, and whatever the compiler keeps. The checkpoint is then loaded several more times, because
malloc keeps a varying amount of what the compiler's threads have freed. Exits 1 when a median is over its bound.
"""

import argparse
import ctypes
import gc
import re
import statistics
import sys
from pathlib import Path

import torch

import rp_mlir as rp

BOUND = 1.2


def resident_bytes() -> int:
    """Counts the mapped pages of files too."""
    match = re.search(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) * 1024


def measure(checkpoint: Path, tokens: torch.Tensor) -> dict[str, int]:
    gc.collect()
    # Otherwise the model would reuse what the last one freed, and seem to take nothing.
    ctypes.CDLL(None).malloc_trim(0)
    start = resident_bytes()
    model = rp.load(checkpoint)
    found = {"after loading": resident_bytes() - start}
    model(tokens, use_cache=False)
    found["after a direct call"] = resident_bytes() - start
    jitted = rp.jit(model)
    jitted(tokens, use_cache=False)
    return found | {"after a call of rp.jit": resident_bytes() - start}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a language model's folder or .gguf file")
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--loads", type=int, default=7, help="how many loads to measure, after the first")
    options = parser.parse_args()
    files = options.checkpoint.glob("*.safetensors") if options.checkpoint.is_dir() else [options.checkpoint]
    size, tokens = sum(file.stat().st_size for file in files), torch.arange(options.tokens)[None]
    first, *later = (measure(options.checkpoint, tokens) for _ in range(1 + options.loads))
    ratios = {name: [each[name] / size for each in later] for name in first}
    print(f"The files take {size / 1e6:.0f} MB.\n{'':24}{'median':>8}{'least':>8}{'most':>8}{'MB, first time':>18}")
    for name, x in ratios.items():
        print(f"{name:24}{statistics.median(x):8.2f}{min(x):8.2f}{max(x):8.2f}{first[name] / 1e6:18.0f}")
    return int(max(map(statistics.median, ratios.values())) > BOUND)


if __name__ == "__main__":
    sys.exit(main())
