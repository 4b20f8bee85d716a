#!/usr/bin/env python3
"""Runs pretrained models unrounded through rp.jit: error and time against eager PyTorch, memory, and the first call.

It downloads the models, and Inductor needs a C++ compiler. Exits 1 when a figure misses its bound.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import rp_mlir as rp
from timing import best_in_turns, median_ms, meets, run_process

Loaded = tuple[Any, dict[str, Any]]


def tokens(count: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (1, count))


def from_hub(kind: str, name: str, **inputs: torch.Tensor) -> Loaded:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name), inputs


def resnet(images: int) -> Loaded:
    import timm

    return timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval(), {
        "x": torch.randn(images, 3, 224, 224)
    }


RACED: dict[str, Callable[[], Loaded]] = {
    "distilgpt2": lambda: from_hub("CausalLM", "distilbert/distilgpt2", input_ids=tokens(256)),
    "resnet50": partial(resnet, 1),
    "resnet50x8": partial(resnet, 8),
}
MODELS: dict[str, Callable[[], Loaded]] = RACED | {
    "t5-small": lambda: from_hub(
        "Seq2SeqLM", "google-t5/t5-small", input_ids=tokens(128), decoder_input_ids=tokens(32)
    ),
    "bert-base": lambda: from_hub("MaskedLM", "google-bert/bert-base-uncased", input_ids=tokens(128)),
    "vit-base": lambda: from_hub(
        "ImageClassification", "google/vit-base-patch16-224", pixel_values=torch.randn(1, 3, 224, 224)
    ),
    "whisper-tiny": lambda: from_hub(
        "SpeechSeq2Seq", "openai/whisper-tiny", input_features=torch.randn(1, 80, 3000), decoder_input_ids=tokens(32)
    ),
}
WAYS: dict[str, Callable[[Any], Any]] = {"eager": lambda model: model, "rp": rp.jit, "inductor": torch.compile}


def print_first_call(name: str, way: str) -> None:
    model, inputs = MODELS[name]()
    start = time.perf_counter()
    function = WAYS[way](model)
    function(**inputs)
    print(time.perf_counter() - start)
    for _ in range(2):
        function(**inputs)


def in_new_process(name: str, way: str) -> tuple[float, float]:
    """Returns the first call's time in seconds, with nothing cached, and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        output, peak_mb = run_process([sys.executable, __file__, name, f"--first-call={way}"])
    return float(output), peak_mb


def settled_ms(call: Callable[[], object]) -> float:
    # The threads of the library that ran last keep spinning for a while.
    time.sleep(0.3)
    return median_ms(call, calls=3)


def check(name: str) -> list[bool]:
    model, inputs = MODELS[name]()
    calls = {way: partial(WAYS[way](model), **inputs) for way in ("eager", "rp")}
    wanted, got = (getattr(output, "logits", output) for output in (call() for call in calls.values()))
    error = float((got - wanted).norm() / wanted.norm())
    times = best_in_turns({way: partial(settled_ms, call) for way, call in calls.items()})
    print(f"{name}: error {error:.1e}; a call takes {times['rp']:.1f} ms, and {times['eager']:.1f} in eager mode")
    passed = [meets("error, in units of 1e-4", error / 1e-4, most=1)]
    if name in RACED:
        (_, eager_mb), (first, peak_mb), (inductors, _) = (in_new_process(name, way) for way in WAYS)
        print(f"first call {first:.1f} s, Inductor's {inductors:.1f}; peak {peak_mb:.0f} MB, eager's {eager_mb:.0f}")
        passed += [
            meets("a call's time over eager's", times["rp"] / times["eager"], most=1),
            meets("the first call's over Inductor's", first / inductors, most=0.5),
            meets("peak memory over eager's", peak_mb / eager_mb, most=1.3),
        ]
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--first-call", choices=WAYS, help="only print the seconds that the first call takes this way")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if options.first_call:
        print_first_call(options.names[0], options.first_call)
        return 0
    return int(not all([passed for name in options.names for passed in check(name)]))


if __name__ == "__main__":
    sys.exit(main())
