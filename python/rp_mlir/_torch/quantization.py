"""PyTorch ops for quantized values. They have no kernels of PyTorch's, so `on_rp` runs the functions that use them.

PyTorch has no dtype for most codes, so an op that makes such codes also turns them back into values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import torch

from .capture import active
from .jit import Jitted

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Fake = TypeVar("Fake", bound=Callable[..., torch.Tensor])


def on_rp(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a function of tensors run as one rp program. While a model is being recorded, it joins that program."""
    # Its shapes are mostly those of a few weights.
    jitted = Jitted(function, {}, has_ranges=False)

    @functools.wraps(function)
    def run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return function(*arguments, **keywords) if active() else cast(Result, jitted(arguments, keywords))

    return run


def _op(name: str, parameters: str) -> Callable[[Fake], Fake]:
    """Defines the op `rp::name`. The decorated function gives an empty tensor like its result."""
    torch.library.define(f"rp::{name}", f"({parameters}) -> Tensor")
    return cast(Callable[[Fake], Fake], torch.library.register_fake(f"rp::{name}"))


@_op("pack", "Tensor codes, str format, int bits")
def _pack(codes: torch.Tensor, format: str, bits: int) -> torch.Tensor:
    """`rp.pack`."""
    return codes.new_empty((*codes.shape[:-1], (codes.shape[-1] * bits + 7) // 8), dtype=torch.uint8)


@_op(
    "decode",
    "Tensor data, SymInt[] shape, str? format, ScalarType? code_type, Tensor? scales, Tensor? shifts, SymInt[] groups, "
    "ScalarType dtype",
)
def _decode(data: torch.Tensor, shape: Sequence[int], *rest: Any) -> torch.Tensor:
    """`rp.unpack` if there is a format, and then `rp.dequantize` if there are scales."""
    return data.new_empty(shape, dtype=rest[-1])


@_op("rescale", "Tensor x, str format, Tensor scales, Tensor? zero_points, SymInt[] groups, ScalarType dtype")
def _rescale(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    """`rp.quantize` with a scale of 1, and then `rp.dequantize`. The caller divides by the scales in its own way."""
    return x.new_empty(x.shape, dtype=rest[-1])


@_op("straight_through", "Tensor x, Tensor rounded")
def _straight_through(x: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """Gives `rounded`, and passes the gradient to `x`."""
    return x.new_empty(x.shape)


@_op("linear", "Tensor x, Tensor weight, Tensor? bias, bool takes_codes")
def _linear(x: torch.Tensor, weight: torch.Tensor, *_: object) -> torch.Tensor:
    """`x @ weight.T + bias`, for a weight that needs no gradient."""
    return x.new_empty((x.shape[0], weight.shape[0]))


def _save_weight(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    ctx.save_for_backward(inputs[1])


def _linear_backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    of_bias = gradient.sum(0) if context.needs_input_grad[2] else None
    return gradient @ context.saved_tensors[0], None, of_bias, None


torch.library.register_autograd("rp::linear", _linear_backward, setup_context=_save_weight)
torch.library.register_autograd("rp::straight_through", lambda context, gradient: (gradient, None))


def with_identity_gradient(round: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Call it within a function that runs `on_rp`."""
    return torch.ops.rp.straight_through(x, round(active().recorder.detach(x)))
