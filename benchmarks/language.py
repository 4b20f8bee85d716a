#!/usr/bin/env python3
"""Races quantized language models with their peers. It downloads SmolLM2-135M-Instruct.

`w8a8` races the unrounded model and torchao, and `study` races fake quantization in eager PyTorch. `llama` races
llama.cpp on a GGUF file, and needs llama-cpp-python. Exits 1 when a figure misses its bound.
"""

import argparse
import copy
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao.quantization as ao

import rp_mlir as rp
from fitting import SMOLLM, load
from peers import ROUNDINGS, emulate
from timing import best_in_turns, limit_ms, median_ms, meets

PROMPT, NEW_TOKENS, BATCHES = 512, 32, 8


def print_share_of_limit(tools: Path, work: str, ms: float, model: torch.nn.Module, tokens: int) -> None:
    """Counts only the products of `model`'s linear layers, at the rate of f32. Integer products can beat that."""
    layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear)]
    flops = 2 * tokens * sum(x.in_features * x.out_features for x in layers)
    print(f"{work} runs at {limit_ms(tools, flops, 1 << 20) / ms:.0%} of the machine's limit")


def race_w8a8(tools: Path) -> bool:
    model, tokens = load(SMOLLM), torch.randint(1000, 20000, (1, PROMPT))
    peer = copy.deepcopy(model)
    ao.quantize_(peer.model, ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
    ways = {"unrounded": rp.jit(model, frozen=True), "w8a8": rp.jit(model, recipe="w8a8", frozen=True), "torchao": peer}
    times = best_in_turns({way: partial(median_ms, partial(run, tokens), 3) for way, run in ways.items()}, rounds=3)
    print(*(f"{way} {ms:.0f} ms" for way, ms in times.items()), sep=", ")
    print_share_of_limit(tools, "w8a8", times["w8a8"], model, PROMPT)
    return all(
        [
            meets(f"{way}'s time over w8a8's", times[way] / times["w8a8"], least)
            for way, least in (("unrounded", 1.6), ("torchao", 3))
        ]
    )


def study_eagerly(model: Any, batches: list[Any]) -> dict[str, float]:
    emulated = {recipe: emulate(copy.deepcopy(model), recipe) for recipe in ROUNDINGS}
    sums = dict.fromkeys(emulated, 0.0)
    for batch in batches:
        wanted = model(batch).logits.log_softmax(-1)
        for recipe, each in emulated.items():
            got = each(batch).logits.log_softmax(-1)
            sums[recipe] += float(torch.nn.functional.kl_div(got, wanted, reduction="sum", log_target=True))
    return {recipe: total / sum(x.numel() for x in batches) for recipe, total in sums.items()}


def race_study(tools: Path) -> bool:
    model, batches = load(SMOLLM), [torch.randint(1000, 20000, (1, 256)) for _ in range(BATCHES)]
    start = time.perf_counter()
    results = rp.sweep(model, batches=batches, recipes=list(ROUNDINGS), metric="kl").data["results"]
    middle = time.perf_counter()
    theirs = study_eagerly(model, batches)
    ours, eager = middle - start, time.perf_counter() - middle
    for result in results:
        print(f"{result['name']}: KL {result['metric']:.4f}, and {theirs[result['name']]:.4f} in eager mode")
    print(f"rp {ours:.1f} s, eager {eager:.1f} s")
    runs = 1 + len(ROUNDINGS)
    print_share_of_limit(tools, "the study", ours * 1e3, model, runs * sum(x.numel() for x in batches))
    return meets("eager time over rp's", eager / ours, least=3)


def race_llama(tools: Path, path: Path) -> bool:
    from llama_cpp import Llama

    cores, tokens = len(os.sched_getaffinity(0)), torch.randint(1000, 20000, (1, PROMPT))
    peer = Llama(str(path), n_ctx=PROMPT + NEW_TOKENS, n_threads=cores, n_threads_batch=cores, verbose=False)
    loaded = rp.load(path)
    model = rp.jit(loaded)

    def evaluate(parts: Any) -> None:
        peer.reset()
        for part in parts:
            peer.eval(part.tolist())

    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    calls = {
        "rp's prompt": partial(model, tokens, use_cache=False, logits_to_keep=1),
        "rp's generation": partial(model.generate, tokens[:, :2], do_sample=False, pad_token_id=0, **lengths),
        "llama.cpp's prompt": partial(evaluate, tokens),
        "llama.cpp's generation": partial(evaluate, tokens.T[:NEW_TOKENS]),
    }
    times = best_in_turns({name: partial(median_ms, call, 3) for name, call in calls.items()}, rounds=3)
    print(*(f"{name} {ms:.0f} ms" for name, ms in times.items()), sep=", ")
    floor = NEW_TOKENS * median_ms(torch.ones(path.stat().st_size // 4).sum)
    print_share_of_limit(tools, "the prompt", times["rp's prompt"], loaded.base_model, PROMPT)
    share = floor / times["rp's generation"]
    print(f"generation runs at {share:.0%} of the speed of reading the file's bytes once for each token")
    return all(
        [
            meets(f"{work}, llama.cpp's time over rp's", times[f"llama.cpp's {work}"] / times[f"rp's {work}"], least)
            for work, least in (("prompt", 1.5), ("generation", 0.9))
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tools", type=Path, default=Path("build/bin"), help="the folder that has rp-probe")
    races = parser.add_subparsers(required=True)
    races.add_parser("w8a8").set_defaults(race=lambda given: race_w8a8(given.tools))
    races.add_parser("study").set_defaults(race=lambda given: race_study(given.tools))
    llama = races.add_parser("llama")
    llama.add_argument("file", type=Path, help="a model in Q4_0")
    llama.set_defaults(race=lambda given: race_llama(given.tools, given.file))
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    return int(not arguments.race(arguments))


if __name__ == "__main__":
    sys.exit(main())
