#!/usr/bin/env python3
"""Compares recipes by distilgpt2's perplexity, and searches for the cheapest mix of two of them."""

import argparse
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rp_mlir as rp

NAME = "distilbert/distilgpt2"
TEXT = Path(__file__).parents[2] / "LICENSE"
BATCHES, TOKENS = 8, 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=TEXT, help="its first 1024 tokens are used")
    parser.add_argument("--html", type=Path, default=Path("report.html"))
    arguments = parser.parse_args()
    text = " ".join(arguments.text.read_text("utf-8-sig").split())
    tokens = AutoTokenizer.from_pretrained(NAME)(text, truncation=True, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)
    batches = tokens.split(TOKENS, dim=1)[:BATCHES]

    start = time.monotonic()
    report = rp.sweep(
        model,
        batches=batches,
        metric=["perplexity", "kl"],
        recipes=["fp8", "w4a4_nvfp4", "w4a4_mxfp4"],
        choices=["w4a16", "w8a8"],
        search=0.02,
    )
    arguments.html.write_text(report.html, "utf-8")
    print(f"{report.text}The study took {time.monotonic() - start:.0f} s, and its page is {arguments.html}.")

    mixed = rp.jit(model, recipe=report.recipe, frozen=True)
    with torch.no_grad():
        losses = [mixed(batch, labels=batch).loss * (batch.numel() - 1) for batch in batches]
    print(f"rp.jit gives {(torch.stack(losses).sum() / sum(batch.numel() - 1 for batch in batches)).exp():.2f}.")


if __name__ == "__main__":
    main()
