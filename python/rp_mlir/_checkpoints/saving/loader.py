"""Adjusts a checkpoint's config to what the loader in transformers can take."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .contents import Contents, Unsavable


def _needs_plain_weights(contents: Contents, schemes: Mapping[str, Any]) -> bool:
    """The loader initializes the model after it has removed each packed layer's `weight`, which some models read."""
    packed = [x for x, scheme in schemes.items() if "pack" in scheme.format and x not in contents.of_experts]
    model = copy.deepcopy(contents.architecture.empty)
    for name in packed:
        del model.get_submodule(name).weight
    for module in model.modules():
        vars(module).pop("_is_hf_initialized", None)
    try:
        with torch.device("meta"):
            model.initialize_weights()
    except AttributeError:
        return True
    return False


def suit_loader(contents: Contents, schemes: Mapping[str, Any]) -> None:
    """Changes `contents.config`, which must have its quantization config."""
    config, text = contents.config, contents.config.get_text_config()
    if contents.cache_scales and not hasattr(text, "num_key_value_heads"):
        text.num_key_value_heads = text.num_attention_heads
    needs_plain = _needs_plain_weights(contents, schemes)
    # transformers decodes NVFP4 and MX to bf16, and then fails in a model of another type.
    needs_bf16 = config.dtype != torch.bfloat16 and any(x.weights.scale_dtype is not None for x in schemes.values())
    first, *others = schemes.values()
    if not (contents.cache_scales or first.input_activations) and all(x == first for x in others):
        if needs_plain or needs_bf16:
            config.quantization_config["dequantize"] = True
    elif needs_plain:
        raise Unsavable(
            f"transformers loads a {config.architectures[0]} with packed weights only if they all have one format, and "
            "nothing else is quantized. It also loads w8a8 and fp8"
        )
    elif needs_bf16:
        config.dtype = torch.bfloat16
        warnings.warn(
            "transformers runs this mix with NVFP4 or MX only in bf16, so the checkpoint's config names that type. To "
            "measure what it will run, fit the model in bf16",
            stacklevel=1,
        )
