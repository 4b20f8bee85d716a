"""Finds the recipe for `rp quantize --bits`."""

import collections
import math
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from .._frontends import joined_experts
from .._native import Error
from .._recipes import Recipe
from .._studies import sweep
from .checkpoint import Checkpoint
from .inputs import dtype_of
from .messages import counted, say
from .tasks import CAUSAL, MASKED

_WINDOWS = 16
_LARGEST_GROUP, _LEAST_GROUP = 128, 32


def _group_size(model: Any) -> int | None:
    """Returns the largest that divides every layer's width, or None for a scale per row."""
    widths = [x.in_features for x in model.modules() if isinstance(x, torch.nn.Linear)]
    widths += [x.nx for x in model.modules() if isinstance(x, Conv1D)]
    widths += [width for x in joined_experts(model).values() for width in x.down_proj.shape[1:]]
    size = math.gcd(_LARGEST_GROUP, *widths)
    return size if size >= _LEAST_GROUP else None


def _choices(model: Any, bits: float) -> dict[str, Recipe]:
    """Inference kernels have 4 and 8 bits, so fewer are offered only if the budget needs them."""
    group, dtype = _group_size(model), dtype_of(model)
    for_codes = bits - (torch.finfo(model.dtype).bits / group if group else 0)
    scales = f"+scale={group or 'row'}" + f"+scale_type={dtype}" * (dtype != "f32")
    formats = {n: f"int{n}{scales}+top={2 ** (n - 1) - 0.5}" for n in (2, 3, 4, 8) if n >= 4 or n + 1 > for_codes}
    # transformers takes one format for all the experts of a model.
    of_experts = formats[max((n for n in formats if n <= for_codes), default=min(formats))]
    shared: dict[str, Any] = {f"weights & in:{name}": of_experts for name in joined_experts(model)}
    shared["weights & op:convolution"] = {"round": None, "optional": True}
    template = Recipe.load("w4a16")
    spared = {at: rule for at, rule in template.items() if at != "weights"}
    return {f"int{n}": Recipe({"weights": format, **shared, **spared}) for n, format in formats.items()}


def search(checkpoint: Checkpoint, model: Any, batches: list[dict[str, Any]], bits: float) -> tuple[Recipe, str]:
    """Returns the recipe, and a phrase that describes it."""
    batches = batches[:: math.ceil(len(batches) / _WINDOWS)]
    say(f"Searching for each layer's format on {counted(len(batches), 'window')}")
    metric = "kl" if checkpoint.task in (CAUSAL, MASKED) else None
    report = sweep(model, batches=batches, metric=metric, choices=_choices(model, bits), bits=bits, share=False)
    if report.recipe is None:
        raise Error("the search was interrupted")
    found = report.data["search"]
    if not any(layer["choice"] for layer in found["layers"]):
        raise Error(f"the model is within {bits:g} bits per weight as it is, so there is nothing to quantize")
    counts = collections.Counter(layer["bits"] for layer in found["layers"])
    parts = [
        f"{counted(count, 'layer')} {'unquantized' if width >= 16 else f'at {width:.4g}'}"
        for width, count in sorted(counts.items())
    ]
    return report.recipe, f"{found['bits_per_weight']:.2f} bits per weight, with {' and '.join(parts)}"
