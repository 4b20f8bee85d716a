#!/usr/bin/env python3
"""Runs distilgpt2 under recipes, beside torchao: the perplexity of its own schemes, and the time of its roundings.

It downloads the model. Exits 1 when a figure misses its bound.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao.quantization as ao
from transformers import AutoTokenizer

import rp_mlir as rp
from models import MODELS, settled_ms
from peers import emulate, with_linear_layers
from timing import best_in_turns, meets

TEXT = Path(__file__).parents[1] / "examples/models/gettysburg.txt"
TIMED = "w8a8", "fp8", "w4a4_mxfp4"
# torchao's fp8 product needs a GPU, so `emulate` stands in for that scheme.
SCHEMES = {
    "w8a8": ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False),
    "w4a16": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128)),
    "fp8": None,
}


def distilgpt2() -> Any:
    return MODELS["distilgpt2"]()[0]


def check_perplexity(recipe: str) -> bool:
    tokens = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(TEXT.read_text(), return_tensors="pt").input_ids
    peer = with_linear_layers(distilgpt2())
    if scheme := SCHEMES[recipe]:
        ao.quantize_(peer.transformer, scheme)
    else:
        emulate(peer, recipe)
    ours, theirs = (float(run(tokens, labels=tokens).loss.exp()) for run in (rp.jit(distilgpt2(), recipe=recipe), peer))
    print(f"{recipe}: perplexity {ours:.2f}, and {theirs:.2f} in torchao")
    return meets("their difference, in percent", 100 * abs(ours / theirs - 1), most=1)


def check_time(recipe: str, tokens: int) -> list[bool]:
    model, inputs = distilgpt2(), torch.randint(1000, 20000, (1, tokens))
    ways = {
        "unrounded": rp.jit(model),
        "rp": rp.jit(model, recipe=recipe),
        "frozen": rp.jit(model, recipe=recipe, frozen=True),
        "torchao": emulate(distilgpt2(), recipe),
    }
    times = best_in_turns({way: partial(settled_ms, partial(run, inputs)) for way, run in ways.items()})
    print(f"{recipe}, {tokens} tokens: " + ", ".join(f"{way} {ms:.1f} ms" for way, ms in times.items()))
    return [
        meets("torchao's time over rp's", times["torchao"] / times["rp"], least=3),
        meets("frozen time over unrounded", times["frozen"] / times["unrounded"], most=1.1),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[32, 256], help="the lengths to time")
    lengths = parser.parse_args().tokens
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    passed = list(map(check_perplexity, SCHEMES))
    passed += [each for tokens in lengths for recipe in TIMED for each in check_time(recipe, tokens)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
