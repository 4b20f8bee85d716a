"""Rewrites GPT-2, whose Conv1D layers compressed-tensors lacks, as the OPT model that computes the same."""

import re
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from ..tensors import Encoded
from ..weights import Weight

_RENAMES = {
    r"^transformer\.": "model.decoder.",
    r"\.wte\b": ".embed_tokens",
    r"\.wpe\b": ".embed_positions",
    r"\.ln_f\b": ".final_layer_norm",
    r"\.h\.": ".layers.",
    r"\.ln_1\b": ".self_attn_layer_norm",
    r"\.ln_2\b": ".final_layer_norm",
    r"\.attn\.c_proj\b": ".attn.out_proj",
    r"\.attn\b": ".self_attn",
    r"\.mlp\.c_fc\b": ".fc1",
    r"\.mlp\.c_proj\b": ".fc2",
}
_JOINED, _PARTS = "c_attn", ("q_proj", "k_proj", "v_proj")
# OPT cannot change these.
_FIXED = {
    "add_cross_attention": False,
    "layer_norm_epsilon": 1e-5,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
}
# OPT's table of positions begins with rows that it does not use.
_POSITION_OFFSET = 2


def _renamed(name: str) -> str:
    for old, new in _RENAMES.items():
        name = re.sub(old, new, name)
    return name


def _third(x: Any, part: int) -> Any:
    """Returns a third of the rows. A single row of scales serves them all."""
    if not isinstance(x, Encoded):
        return x if x is None or len(x) == 1 else x.chunk(3)[part]
    rows = x.shape[0] // 3
    if len(x.shape) != 2 or (x.groups[0] < x.shape[0] and rows % x.groups[0]):
        raise ValueError(f"the scales of {_JOINED} cannot be divided among its queries, keys and values")
    data, scales, shifts = (_third(each, part) for each in (x.data, x.scales, x.shifts))
    groups = min(x.groups[0], rows), x.groups[1]
    return x._replace(data=data, shape=(rows, x.shape[1]), scales=scales, shifts=shifts, groups=groups)


def as_opt(
    config: Any, weights: Mapping[str, Weight], tensors: Mapping[str, torch.Tensor], cache_scales: Mapping[str, Any]
) -> tuple[type, Any, dict[str, Weight], dict[str, torch.Tensor], dict[str, Any]]:
    """Returns the class, and these parts. It raises a `ValueError` if OPT cannot compute the same."""
    for name, value in _FIXED.items():
        if getattr(config, name) != value:
            raise ValueError(f"that needs {name} to be {value}")
    kept = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings", "dtype"]
    kept += ["activation_function", "tie_word_embeddings", "use_cache", "bos_token_id", "eos_token_id", "pad_token_id"]
    own = transformers.OPTConfig(
        **{name: getattr(config, name) for name in kept},
        ffn_dim=config.n_inner or 4 * config.hidden_size,
        dropout=config.resid_pdrop,
        attention_dropout=config.attn_pdrop,
    )
    new_weights: dict[str, Weight] = {}
    new_tensors: dict[str, torch.Tensor] = {}
    for name, weight in weights.items():
        if name.endswith(_JOINED):
            for number, part in enumerate(_PARTS):
                new_weights[_renamed(name).replace(_JOINED, part)] = weight._replace(
                    values=_third(weight.values, number)
                )
        else:
            new_weights[_renamed(name)] = weight
    for name, x in tensors.items():
        x = x.T if ".c_" in name and x.ndim == 2 else x
        if _JOINED in name:
            new_tensors |= {
                _renamed(name).replace(_JOINED, part): _third(x, number) for number, part in enumerate(_PARTS)
            }
        else:
            padding = _POSITION_OFFSET * (".wpe." in name)
            new_tensors[_renamed(name)] = torch.nn.functional.pad(x, (0, 0, padding, 0)) if padding else x
    new_scales = {_renamed(name): both for name, both in cache_scales.items()}
    return transformers.OPTForCausalLM, own, new_weights, new_tensors, new_scales
