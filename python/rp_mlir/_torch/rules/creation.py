"""Ops that make a tensor from nothing, or from PyTorch's random generator."""

import functools

import torch

from ..private import tree_map_only
from ..sizes import as_size
from ..values import Number, Value, convert, full, iota, wide, widen
from .table import Call, add_rules, rule


@rule("arange")
def arange(call: Call, *_: object) -> Value:
    steps = convert(iota(call.shape), torch.float64 if call.dtype.is_floating_point else torch.int64)
    start: Number = as_size(call.arguments.get("start", 0))
    step: Number = as_size(call.arguments.get("step", 1))
    return steps * step + start


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


@rule("rand rand_like randn randn_like randint randint_like.default randint_like.low_dtype randperm")
@rule("bernoulli.p cauchy exponential geometric log_normal normal.float_float normal_functional uniform")
def sample(call: Call, *_: object) -> Value:
    """These ops read no tensor's elements, so PyTorch itself runs them. A seed then gives eager mode's values."""
    op, given = call.op, call.arguments
    return call.lowerer.draw(lambda: op(**tree_map_only(torch.Tensor, _empty_like, given)), call.results[0])


@rule("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal(call: Call, mean: Value | float, deviation: Value | float, *_: object) -> Value:
    like = call.results[0]
    unit = call.lowerer.draw(lambda: _empty_like(like).normal_(), like)
    return wide(unit) * widen(deviation, call.dtype) + widen(mean, call.dtype)


@rule("native_dropout")
def dropout(call: Call, x: Value, chance: float, is_training: bool | None) -> tuple[Value, Value]:
    if is_training is False:
        return x, full((), True, torch.bool)
    if chance == 1:
        return wide(x) * 0, full((), False, torch.bool)
    mask = functools.partial(_empty_like, call.results[1])
    kept = call.lowerer.draw(lambda: mask().bernoulli_(1 - chance), call.results[1])
    scale = convert(1 / (1 - chance), x.dtype)
    return wide(x) * (wide(convert(kept, x.dtype)) * wide(scale)), kept


add_rules(
    {
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided": lambda call, *_: 0,
        "new_zeros zero zeros zeros_like": lambda call, *_: 0,
        "new_ones ones ones_like": lambda call, *_: 1,
        "fill full full_like": lambda call, like, value, *_: value,
        "new_full": lambda call, like, size, value, *_: value,
        "prims::iota": lambda call, length, start, step, *_: iota(call.shape) * step + start,
        "scalar_tensor": lambda call, value, *_: value,
    }
)
