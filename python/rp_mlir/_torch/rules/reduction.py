"""Reductions, cumulative ops, sorts and distances."""

import functools
import math
from collections.abc import Sequence

import torch

from ..builder import current
from ..region_ops import cumulate, reduce, sort
from ..shape_ops import along, at_least_1d, dim_of, flatten, move_dim, replaced, reshape, slice_dim, take
from ..values import (
    Value,
    apply,
    compare,
    convert,
    integers,
    iota,
    is_nan,
    magnitude,
    select,
    type_of,
    wide,
    widen,
)
from .table import Call, Rule, add_rules, rule


def _dims(call: Call, x: Value) -> list[int]:
    """Returns the dimensions to reduce. None or an empty list means all of them."""
    given = call.arguments.get("dim")
    listed = [given] if isinstance(given, int) else given or range(x.rank)
    return [dim_of(dim, x) for dim in listed if x.rank]


def _reducing(op: str) -> Rule:
    return lambda call, x, *_: reduce(op, widen(x, call.dtype), _dims(call, x))


def _cumulating(op: str) -> Rule:
    return lambda call, x, dim, *_: cumulate(op, widen(x, call.dtype), dim_of(dim, x))


def mean(x: Value, dims: Sequence[int], correction: float = 0) -> Value:
    count = math.prod(x.shape[dim] for dim in dims)
    return reduce("add", x, dims) / max(count - (int(correction) if correction % 1 == 0 else correction), 0)


@rule("var_mean.correction")
def variance_and_mean(call: Call, x: Value, _: object, correction: float | None, *__: object) -> tuple[Value, Value]:
    x, dims = wide(x), _dims(call, x)
    middle = mean(x, dims)
    distance = magnitude(x - middle)
    return mean(distance * distance, dims, 1 if correction is None else correction), middle


@rule("logsumexp")
def log_sum_exp(call: Call, x: Value, *_: object) -> Value:
    x, dims = widen(x, call.dtype), _dims(call, x)
    largest = reduce("maximum", x, dims)
    largest = select(magnitude(largest).eq(math.inf), 0, largest)
    return apply("log", reduce("add", apply("exponential", x - largest), dims)) + largest


@rule("any")
def any_(call: Call, x: Value, *_: object) -> Value:
    return reduce("or", convert(x, torch.bool), [] if call.arguments.get("dim") == [] else _dims(call, x))


def _extremum(op: str, call: Call, x: Value, dim: int | None, *_: object) -> tuple[Value, Value]:
    """Returns the maximum or minimum, and its first index. A NaN wins over every number."""
    x, dim = (flatten(x), 0) if dim is None else (at_least_1d(x), dim_of(dim, x))
    x = wide(x)
    best = reduce(op, x, [dim])
    return best, reduce("minimum", select(x.eq(best) | is_nan(x), iota(x.shape, dim), x.shape[dim]), [dim])


def _running_extremum(op: str, call: Call, x: Value, dim: int) -> tuple[Value, Value]:
    """Returns the running maximum or minimum, and its last index."""
    x, dim = at_least_1d(wide(x)), dim_of(dim, x)
    best = cumulate(op, x, dim)
    return best, cumulate("maximum", select(x.eq(best) | is_nan(x), iota(x.shape, dim), 0), dim)


def _key(x: Value) -> Value:
    """Returns sort keys. In their total order, both zeros are equal and any NaN is the largest."""
    return select(is_nan(x), math.nan, wide(x) + 0.0) if x.dtype.is_floating_point else x


def _sorted(x: Value, dim: int, descends: bool) -> list[Value]:
    order = "TOTALORDER" if x.dtype.is_floating_point else ""
    return sort(lambda a, b: compare("GT" if descends else "LT", a, b, order), _key(x), [x, iota(x.shape, dim)], dim)


@rule("sort.default sort.stable")
def sort_(call: Call, x: Value, *_: object) -> list[Value]:
    return _sorted(at_least_1d(x), dim_of(call.arguments["dim"], x), call.arguments["descending"])


@rule("kthvalue")
def kth_smallest(call: Call, x: Value, k: int, dim: int, *_: object) -> list[Value]:
    x, dim = at_least_1d(x), dim_of(dim, x)
    return [slice_dim(result, dim, range(k - 1, k)) for result in _sorted(x, dim, descends=False)]


@rule("topk")
def top(call: Call, x: Value, k: int, dim: int, is_largest: bool, *_: object) -> list[Value]:
    x, dim = at_least_1d(x), dim_of(dim, x)
    if not is_largest:
        return [slice_dim(result, dim, range(k)) for result in _sorted(x, dim, descends=False)]
    key = move_dim(_key(x), dim, x.rank - 1)
    shape = replaced(key.shape, x.rank - 1, k)
    types = type_of(shape, key.dtype), type_of(shape, torch.int32)
    text, tail = f"rp.top_k({key}, k = {k})", f": {key.ssa.type} -> ({', '.join(types)})"
    found = Value(shape, torch.int32, current.get().emit(text, tail, types)[1])
    indices = convert(move_dim(found, x.rank - 1, dim), torch.int64)
    return [take(x, *along(indices, dim)), indices]


@rule("searchsorted.Tensor")
def search_sorted(call: Call, bounds: Value, x: Value, _: bool, right: bool, side: str | None, sorter: object) -> Value:
    """Counts the bounds below each element. That needs no order, so `sorter` is ignored."""
    common = torch.promote_types(bounds.dtype, x.dtype)
    x = reshape(convert(x, common), (*x.shape, 1))
    bounds = reshape(
        convert(bounds, common), replaced(bounds.shape, bounds.rank - 1, *[1][: x.rank - 1], bounds.shape[-1])
    )
    is_past = bounds > x if right or side == "right" else bounds >= x
    return reduce("add", convert(~is_past, torch.int64), [is_past.rank - 1])


def norm(x: Value, p: float) -> Value:
    """Returns the p-norm along the last dimension."""
    gaps, last = magnitude(x), [x.rank - 1]
    if p == math.inf:
        return apply("maximum", reduce("maximum", gaps, last), 0)
    if p in (0, 1):
        return reduce("add", gaps if p else convert(gaps.ne(0), gaps.dtype), last)
    if p == 2:
        return apply("sqrt", reduce("add", gaps * gaps, last))
    return apply("power", reduce("add", apply("power", gaps, p), last), 1 / p)


@rule("_cdist_forward")
def cross_distances(call: Call, x: Value, y: Value, p: float, *_: object) -> Value:
    return norm(
        reshape(wide(x), (*x.shape[:-1], 1, x.shape[-1])) - reshape(wide(y), (*y.shape[:-2], 1, *y.shape[-2:])), p
    )


@rule("_pdist_forward")
def pair_distances(call: Call, x: Value, p: float) -> Value:
    first, second = (take(x, [0], [integers(rows)]) for rows in torch.triu_indices(x.shape[0], x.shape[0], 1).tolist())
    return norm(wide(first) - wide(second), p)


add_rules(
    {
        "amax max.default": _reducing("maximum"),
        "amin min.default": _reducing("minimum"),
        "argmax": lambda *arguments: _extremum("maximum", *arguments)[1],
        "argmin": lambda *arguments: _extremum("minimum", *arguments)[1],
        "bucketize.Tensor": lambda call, x, bounds, _, right: search_sorted(call, bounds, x, _, right, None, None),
        "cummax": functools.partial(_running_extremum, "maximum"),
        "cummin": functools.partial(_running_extremum, "minimum"),
        "cumprod": _cumulating("multiply"),
        "cumsum": _cumulating("add"),
        "max.dim": functools.partial(_extremum, "maximum"),
        "mean": lambda call, x, *_: mean(widen(x, call.dtype), _dims(call, x)),
        "min.dim": functools.partial(_extremum, "minimum"),
        "prod": _reducing("multiply"),
        "sum": _reducing("add"),
        "var.correction": lambda *arguments: variance_and_mean(*arguments)[0],
    }
)
