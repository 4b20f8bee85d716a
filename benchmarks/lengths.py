#!/usr/bin/env python3
"""Times a language model at many lengths, its `generate`, the first call of a deep model, and a mixture of experts."""

import argparse
import functools
import gc
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import transformers

import rp_mlir as rp
from timing import best_in_turns, meets

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def seconds(call: Callable[..., object], *arguments: object, **keywords: object) -> float:
    start = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - start


def ratio_of(first: Callable[..., object], second: Callable[..., object], tokens: torch.Tensor) -> float:
    timers = {"first": functools.partial(seconds, first, tokens), "second": functools.partial(seconds, second, tokens)}
    best = best_in_turns(timers, rounds=8)
    return best["first"] / best["second"]


def pretrained() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32)


def random_model(kind: str, **sizes: int) -> Any:
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()


def ranges() -> bool:
    model, passed = pretrained(), True
    for recipe in (None, "w8a8"):
        jitted = rp.jit(model, recipe=recipe)
        for shape in [(1, 9), (1, 100), (1, 1), (1, 16), (4, 37), (1, 512)]:
            tokens, exact = torch.randint(1000, shape), rp.jit(model, recipe=recipe)
            passed &= torch.equal(jitted(tokens).logits, exact(tokens).logits)
            if jitted.compilations > 1:
                what = f"{recipe or 'unrounded'}, {shape}: a range's time over its exact program's"
                passed &= meets(what, ratio_of(jitted, exact, tokens), most=1.15)
        passed &= meets("Compilations", jitted.compilations, most=3)
    return passed


def generation() -> bool:
    """This must be the first use of rp in its process."""
    model, tokenizer = pretrained(), transformers.AutoTokenizer.from_pretrained(PRETRAINED)
    eager = min(seconds(model, torch.randint(1000, (1, 512))) for _ in range(3))
    chat = [{"role": "user", "content": "Tell me a long story about a dragon."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    jitted, greedy = rp.jit(model), {"max_new_tokens": 200, "min_new_tokens": 200, "do_sample": False}
    first = seconds(jitted.generate, **prompt, max_new_tokens=1, do_sample=False)
    passed = meets("The first token, over an eager call on 512 tokens", first / eager, most=8)
    is_same: bool = torch.equal(jitted.generate(**prompt, **greedy), model.generate(**prompt, **greedy))
    print(f"200 tokens are eager's: {is_same}")
    speed = seconds(model.generate, **prompt, **greedy) / seconds(jitted.generate, **prompt, **greedy)
    print(f"Speed over eager's: {speed:.2f}")
    return passed & is_same & meets("Compilations", jitted.compilations, most=3)


def first_calls(count: int, recipe: str | None) -> tuple[float, float]:
    """The time that a first call takes beyond a later one: as the process's first use of rp, and after that."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "vocab_size": 1000}
    model = random_model("llama", num_hidden_layers=count, **sizes).requires_grad_(False)
    tokens = torch.randint(1000, (1, 64))
    # Importing transformers leaves a full collection due, at a moment that is a matter of chance.
    gc.collect()
    cold, *warm = (
        seconds(jitted, tokens) - seconds(jitted, tokens) for jitted in (rp.jit(model, recipe=recipe) for _ in range(6))
    )
    return cold, min(warm)


def layers() -> bool:
    passed = True
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for count, recipe in itertools.product((4, 8), (None, "w8a8")):
            times = processes.map(first_calls, (count, 10 * count), (recipe, recipe))
            for state, few, many in zip(("cold", "warm"), *times, strict=True):
                what = f"{many:.2f} s for {10 * count} layers, over {few:.2f} s for {count}"
                passed &= meets(f"{recipe or 'unrounded'}, {state}: {what}", many / few, most=2)
    return passed


def experts() -> bool:
    sizes = {"hidden_size": 1024, "moe_intermediate_size": 512, "num_attention_heads": 8, "vocab_size": 1000}
    model = random_model("qwen3_moe", num_hidden_layers=4, num_experts=32, num_experts_per_tok=2, **sizes)
    ratios = {n: ratio_of(rp.jit(model), model, torch.randint(1000, (1, n))) for n in (1, 32, 512)}
    passed = [meets(f"32 experts on {n} tokens, over eager's time", ratio, most=1.3) for n, ratio in ratios.items()]
    return all(passed)


def main() -> int:
    parts = {part.__name__: part for part in (ranges, generation, layers, experts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default all, each in a new process")
    if part := parser.parse_args().part:
        with torch.no_grad():
            return int(not parts[part]())
    return max(subprocess.run([sys.executable, __file__, name], check=False).returncode for name in parts)


if __name__ == "__main__":
    sys.exit(main())
