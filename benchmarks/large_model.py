#!/usr/bin/env python3
"""Compares `w4a16` with the reference for a random model of Llama-3-8B's shape in bf16. It needs Linux.

It writes the checkpoint, of 16 GB, unless the folder has one. It measures the peak of the process's private memory,
which leaves out the mapped files, and how much the study reads from disk.
"""

import argparse
import json
import mmap
import re
import sys
import threading
import time
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

import rp_mlir as rp
from timing import meets

CONFIG = transformers.LlamaConfig(
    hidden_size=4096, intermediate_size=14336, num_key_value_heads=8, vocab_size=128256, dtype="bfloat16"
)


def write_checkpoint(folder: Path) -> None:
    """Writes a file for each tensor, so that only one is in memory at a time."""
    CONFIG.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: x.shape for name, x in transformers.LlamaForCausalLM(CONFIG).state_dict().items()}
    # Drawing eight billion numbers would take minutes, so each tensor is a window of these.
    pool = torch.empty(max(x.numel() for x in shapes.values()) + len(shapes), dtype=torch.bfloat16).normal_(std=0.02)
    for number, (name, shape) in enumerate(shapes.items()):
        weight = pool[number : number + shape.numel()].view(shape)
        save_file({name: weight if len(shape) > 1 else torch.ones_like(weight)}, folder / f"{name}.safetensors")
    index = {"metadata": {}, "weight_map": {name: f"{name}.safetensors" for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def figure_in(file: str, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+)", Path(file).read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def take_memory(leaving: float) -> mmap.mmap:
    """Takes all but so many GB of the available memory. It is shared memory, which does not count as private."""
    size = figure_in("/proc/meminfo", "MemAvailable") * 1024 - int(leaving * 1e9)
    return mmap.mmap(-1, size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--available", type=float, help="leave only this many GB of memory available")
    parser.add_argument("--batches", type=int, default=1, help="into how many batches to cut the 512 tokens")
    options = parser.parse_args()
    if not (options.folder / "model.safetensors.index.json").exists():
        write_checkpoint(options.folder)
    taken = take_memory(options.available) if options.available else None
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, figure_in("/proc/self/status", "RssAnon") * 1024)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    model = transformers.AutoModelForCausalLM.from_pretrained(options.folder, dtype=torch.bfloat16, use_cache=False)
    batches = torch.randint(CONFIG.vocab_size, (options.batches, 1, 512 // options.batches)).unbind()
    start, read = time.perf_counter(), figure_in("/proc/self/io", "read_bytes")
    print(rp.compare(model, {}, batches=batches, recipes=["w4a16"], metric="kl"))
    read = figure_in("/proc/self/io", "read_bytes") - read
    print(f"{time.perf_counter() - start:.0f} s, and {read / 1e9:.1f} GB read from disk")
    del taken
    return int(not meets("Private memory, GB", peak / 1e9, most=3))


if __name__ == "__main__":
    sys.exit(main())
