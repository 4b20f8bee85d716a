"""The experts of a mixture, each with layers of its own. transformers holds them all in one tensor instead."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._torch.capture import active
from .private import activate, normalize


class Expert(torch.nn.Module):  # type: ignore[misc]
    """Linear layers without weights yet. The results of all but the last are joined, as a gate and its values."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        for name in names:
            self.add_module(name, torch.nn.Linear(1, 1, bias=False, device="meta"))


def _forward(experts: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> Any:
    """Each expert gets every token, with zeros for those that were not sent to it. The compiler skips those rows."""
    total = torch.zeros_like(hidden_states, dtype=torch.promote_types(hidden_states.dtype, top_k_weights.dtype))
    for number in range(experts.num_experts) if active() else top_k_index.unique().tolist():
        *first, last = experts.get_submodule(str(number)).children()
        is_chosen = top_k_index == number
        is_used = is_chosen.any(-1, keepdim=True)
        x = torch.where(is_used, hidden_states, 0)
        x = torch.cat([layer(x) for layer in first], -1)
        if experts.has_bias:
            x = x + (experts.gate_up_proj_bias if experts.has_gate else experts.up_proj_bias)[number]
        x = last(torch.where(is_used, activate(experts, x), 0))
        x = normalize(experts, x + experts.down_proj_bias[number] if experts.has_bias else x, number)
        share = torch.where(is_chosen, top_k_weights, 0).sum(-1, keepdim=True)
        total = torch.where(is_used, total + x * share, total)
    return total.to(hidden_states.dtype)


def split_experts(experts: Any, names: Sequence[str]) -> None:
    """Replaces the joined weights by a child for each expert, which has layers of these names."""
    delattr(experts, "gate_up_proj" if experts.has_gate else "up_proj")
    del experts.down_proj
    for number in range(experts.num_experts):
        experts.add_module(str(number), Expert(names))
    experts.forward = functools.partial(_forward, experts)
