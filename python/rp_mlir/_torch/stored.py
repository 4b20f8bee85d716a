"""`StoredTensors`, the base of modules that hold a checkpoint's tensors in the types that the file has."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch


class Label(str):
    """A layer's name that serves only in messages, so layers that differ in it can share a recording."""


class StoredTensors(torch.nn.Module):  # type: ignore[misc]
    """Its buffers stand for values of `dtype`. Their own dtypes say nothing about the model's precision."""

    # Whether the buffers are codes and scales, which no recipe may round.
    is_quantized = True

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        # The search for upcasts sees a model read `dtype` only if it is a tensor's.
        self.like = torch.empty(0, dtype=dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype

    def _apply(self, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`model.half()` and the like change the dtype of the decoded values, and leave the buffers alone."""
        self.like = convert(self.like)
        return self


def is_joined_experts(module: torch.nn.Module) -> bool:
    """Whether this is the module in which transformers joins all the experts of a mixture into one tensor."""
    return "has_gate" in vars(module) and hasattr(module, "down_proj")


def quantization_of(module: torch.nn.Module) -> Any:
    """Returns the config of a model in which transformers has kept a checkpoint's quantized tensors, or else None."""
    quantizer = vars(module).get("hf_quantizer")
    if quantizer is None or not quantizer.pre_quantized:
        return None
    config = quantizer.quantization_config
    # On a CPU, transformers decodes a GGUF file as it loads it.
    return None if config.quant_method == "gguf" or getattr(config, "dequantize", False) else config


def is_foreign(module: torch.nn.Module) -> bool:
    """Whether another package has made this module run quantized, in a way that rp cannot record."""
    if is_joined_experts(module):
        config = getattr(vars(module).get("config"), "quantization_config", None)
        return getattr(config, "quant_method", None) == "compressed-tensors"
    status = vars(module).get("quantization_status")
    return quantization_of(module) is not None or status in ("compressed", "decompressed")


def dtypes_in(model: torch.nn.Module) -> Iterator[torch.dtype]:
    """Yields the dtype of each tensor that the model computes with."""
    for module in model.modules():
        if isinstance(module, StoredTensors):
            yield module.dtype
        else:
            yield from (x.dtype for x in (*module.parameters(recurse=False), *module.buffers(recurse=False)))
