#!/usr/bin/env python3
"""Prints distilgpt2's perplexity on a text, with its matrix products in each format."""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from exporting import Exported, export

NAME = "distilbert/distilgpt2"
TEXT = Path(__file__).with_name("gettysburg.txt")


class Logits(torch.nn.Module):  # type: ignore[misc, unused-ignore]  # Without PyTorch, mypy takes it for Any.
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False).logits


def load(text: Path = TEXT) -> Exported:
    tokenize = AutoTokenizer.from_pretrained(NAME)
    return export(Logits(), tokenize(text.read_text("utf-8-sig"), truncation=True, return_tensors="pt").input_ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=TEXT, help="its first 1024 tokens are used")
    model = load(parser.parse_args().text)
    following = model.batch[0, 1:]
    print("| Format | Perplexity |\n|---|---|")
    for format, logits in model.by_format():
        chances = jax.nn.log_softmax(logits[0])[np.arange(len(following)), following]
        print(f"| `{format}` | {np.exp(-chances.mean()):.2f} |", flush=True)


if __name__ == "__main__":
    main()
