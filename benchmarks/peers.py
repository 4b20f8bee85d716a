"""Built-in recipes in eager PyTorch, with torchao rounding each layer's weight and input at each call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor, ScaleCalculationMode
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.quantization import Float8Tensor, Int8Tensor, PerRow
from transformers.pytorch_utils import Conv1D


def _mx(element: Any, mode: Any, x: Any) -> Any:
    return MXTensor.to_mx(x, element, 32, mode).dequantize(x.dtype)


def _int4(x: Any) -> Any:
    # The last group of a row may be short.
    groups = torch.nn.functional.pad(x, (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128))
    scales = groups.abs().amax(-1, keepdim=True) / 7.5
    return ((groups / scales).round().clamp(-8, 7) * scales).flatten(-2)[..., : x.shape[-1]]


def _nvfp4(x: Any) -> Any:
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max())).dequantize(x.dtype)


ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "w8a8": lambda x: Int8Tensor.from_hp(x, PerRow()).dequantize(),
    "fp8": lambda x: Float8Tensor.from_hp(x, granularity=PerRow()).dequantize(),
    "w4a4_mxfp4": partial(_mx, torch.float4_e2m1fn_x2, ScaleCalculationMode.FLOOR),
    "w8a8_mxfp8": partial(_mx, torch.float8_e4m3fn, ScaleCalculationMode.EVEN),
    "w4a4_nvfp4": _nvfp4,
    "w4a16": _int4,
}


def with_linear_layers(model: Any) -> Any:
    """Replaces GPT-2's own layers, which torchao does not know and whose weights are transposed."""
    for name, old in list(model.named_modules()):
        if isinstance(old, Conv1D):
            new = torch.nn.Linear(*old.weight.shape, device="meta")
            new.weight, new.bias = torch.nn.Parameter(old.weight.T.contiguous()), old.bias
            model.set_submodule(name, new)
    return model


def _forward(layer: Any, recipe: str, x: Any) -> Any:
    round = ROUNDINGS[recipe]
    return torch.nn.functional.linear(
        x if recipe.endswith("a16") else round(x.contiguous()), round(layer.weight), layer.bias
    )


def emulate(model: Any, recipe: str) -> Any:
    """Changes the model in place."""
    for name, layer in with_linear_layers(model).named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            layer.forward = partial(_forward, layer, recipe)
    return model
