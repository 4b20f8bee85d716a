#!/usr/bin/env python3
"""Checks that a study's memory stays level with ten times the batches, recipes, layers or sequences in a batch.

Exits 1 when a ratio misses its bound.
"""

import argparse
import sys
import time

import torch
from torch import nn

import rp_mlir as rp
from timing import meets, run_process

WIDTH, ROWS, LAYERS, VOCABULARY = 512, 2048, 40, 2**16
FEW, MANY = 4, 40


class LanguageModel(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(VOCABULARY, 64), nn.Linear(64, VOCABULARY))

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, labels: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        logits = self.layers(input_ids * attention_mask)
        return {"logits": logits, "loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def study_logits(sequences: int) -> None:
    """The logits of a sequence take 128 MB."""
    tokens = torch.randint(VOCABULARY, (sequences, 512))
    mask = torch.arange(512) < torch.randint(256, 512, (sequences, 1))
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}
    rp.sweep(LanguageModel(), batches=[batch], metric=["perplexity", "kl"], label_shift=0, recipes=["w8a8", "w4a16"])


def study(kind: str, count: int) -> None:
    """A batch, and a layer's output, take 4 MB each."""
    torch.manual_seed(0)
    if kind == "sequences":
        study_logits(count)
        return
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(LAYERS)))
    batches = (torch.randn(ROWS, WIDTH) for _ in range(count if kind == "batches" else 2))
    recipes = [{"weights": f"int8+scale={16 + i}"} for i in range(count if kind == "recipes" else 1)]
    layers = ",".join(f"weights & in:{i * LAYERS // count}.0" for i in range(count))
    if kind == "layers":
        rp.sweep(model, batches=batches, metric="sqnr", recipes=recipes, sensitivity="mxfp4", round_at=layers)
    else:
        rp.sweep(model, batches=batches, metric="sqnr", recipes=recipes)


def check(kind: str) -> bool:
    peaks = []
    for count in (FEW, MANY):
        start = time.monotonic()
        peaks.append(run_process([sys.executable, __file__, kind, str(count)])[1])
        print(f"{count} {kind}: {peaks[-1]:.0f} MB, {time.monotonic() - start:.0f} s")
    return meets("their ratio in memory", peaks[1] / peaks[0], most=1.1)


def main() -> int:
    kinds = ["batches", "recipes", "layers", "sequences"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=kinds, help="check this alone")
    parser.add_argument("count", nargs="?", type=int, help="make just the study with so many")
    arguments = parser.parse_args()
    if arguments.count:
        study(arguments.kind, arguments.count)
        return 0
    passed = list(map(check, [arguments.kind] if arguments.kind else kinds))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
