#!/usr/bin/env python3
"""Measures rp.fit, rp.save and the search by layer on pretrained models, which it downloads.

The two texts are WikiText-2's validation and test sets, or any others.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import rp_mlir as rp
from timing import meets

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
# After GPTQ in groups of 128, by the model card of smpanaro/gpt2-AutoGPTQ-4bit-128g.
PUBLISHED_PERPLEXITY = 26.50
Texts = dict[str, str]


def load(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False).eval()


def tokens_of(name: str, text: str) -> Any:
    return transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids


def windows(tokens: Any, count: int, length: int = 256) -> list[Any]:
    step = (tokens.shape[1] - length) // count
    return [tokens[:, start : start + length].clone() for start in range(0, count * step, step)]


def integers(bits: int, group: int, options: str = "") -> dict[str, Any]:
    return {"weights": f"int{bits}+scale={group}+top={2 ** (bits - 1) - 0.5}{options}", "head": None}


def losses(model: Callable[..., Any], batch: Any) -> Any:
    logits = model(batch).logits[:, :-1].float()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="none")


def methods(texts: Texts) -> bool:
    model, fitted, seconds = load(SMOLLM), {}, {}
    batches = windows(tokens_of(SMOLLM, texts["fit"]), 32)
    for method in (["nearest"], ["clip"], ["awq"], ["gptq"], ["clip", "gptq"], ["awq", "clip", "gptq"]):
        name, start = ", ".join(method), time.perf_counter()
        fitted[name] = rp.fit(model, batches, integers(4, 64), method)  # type: ignore[arg-type]
        seconds[name] = time.perf_counter() - start
    fresh = windows(tokens_of(SMOLLM, texts["test"]), 16)
    data = rp.compare(model, fitted, batches=fresh, metric=["kl", "perplexity"]).data
    print(f"unquantized: perplexity {data['reference_metrics']['perplexity']:.2f}")
    found = {result["name"]: result["metrics"] for result in data["results"]}
    for name, metrics in found.items():
        print(f"{name}: KL {metrics['kl']:.3f}, perplexity {metrics['perplexity']:.2f}, {seconds[name]:.0f} s")
    return meets(
        "the default's KL over that of rounding to nearest",
        found["clip, gptq"]["kl"] / found["nearest"]["kl"],
        most=0.5,
    )


def gpt2(texts: Texts) -> bool:
    """Perplexity in windows of 1,024 with a stride of 512, as in the transformers manual."""
    fitted = rp.jit(rp.fit(load(GPT2), windows(tokens_of(GPT2, texts["fit"]), 64, 1024), "w4a16"))
    tokens, scored = tokens_of(GPT2, texts["test"]), []
    for start in range(0, tokens.shape[1] - 512, 512):
        scored.append(losses(fitted, tokens[:, start : start + 1024])[511 if start else 0 :])
    return meets("GPT-2's perplexity in w4a16", math.exp(torch.cat(scored).mean()), most=PUBLISHED_PERPLEXITY)


def saved(texts: Texts) -> bool:
    """Two runs with quantized activations round them differently, so their perplexities need much text to agree."""
    passed = []
    for name in (SMOLLM, GPT2):
        model, batches = load(name), windows(tokens_of(name, texts["fit"]), 16)
        fresh = torch.cat(windows(tokens_of(name, texts["test"]), 128)).split(4)
        for title, recipe in {"int4": integers(4, 64), "w8a8": "w8a8", "fp8": "fp8"}.items():
            fitted = rp.fit(model, batches, recipe)  # type: ignore[arg-type]
            with tempfile.TemporaryDirectory() as folder:
                rp.save(fitted, folder)
                ours, theirs = rp.jit(fitted), load(folder)
                if title == "int4":
                    got, wanted = (each(fresh[0]).logits for each in (theirs, ours))
                    error = float((got - wanted).norm() / wanted.norm())
                    passed.append(
                        meets(f"{name}, {title}: the logits' relative error, in millionths", 1e6 * error, most=100)
                    )
                else:
                    got, wanted = (torch.cat([losses(each, x) for x in fresh]).mean() for each in (theirs, ours))
                    change = abs(math.expm1(got - wanted))
                    passed.append(
                        meets(f"{name}, {title}: the change in perplexity, in percent", 100 * change, most=0.5)
                    )
    return all(passed)


def search(texts: Texts) -> bool:
    model, batches = load(SMOLLM), windows(tokens_of(SMOLLM, texts["fit"]), 8)
    choices, start = {f"int{bits}": integers(bits, 64, "+scale_type=f16") for bits in (4, 8)}, time.perf_counter()
    report = rp.sweep(model, batches=batches, metric="kl", choices=choices, bits=5)
    print(f"{report.data['search']['bits_per_weight']:.2f} bits per weight, in {time.perf_counter() - start:.0f} s")
    assert report.recipe is not None
    recipes = {"int4": choices["int4"], "search": report.recipe}
    data = rp.sweep(model, batches=windows(tokens_of(SMOLLM, texts["test"]), 16), metric="kl", recipes=recipes).data
    narrow, mixed = (result["metric"] for result in data["results"])
    return meets(f"the search's KL of {mixed:.3f} over int4's of {narrow:.3f}", mixed / narrow, most=0.5)


def main() -> int:
    checks = {check.__name__: check for check in (methods, gpt2, saved, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit", type=Path, help="the text to fit to")
    parser.add_argument("test", type=Path, help="the text to measure on")
    parser.add_argument("--only", choices=checks, help="run this check alone")
    arguments = parser.parse_args()
    texts = {"fit": arguments.fit.read_text(), "test": arguments.test.read_text()}
    with torch.no_grad():
        passed = [check(texts) for name, check in checks.items() if arguments.only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
