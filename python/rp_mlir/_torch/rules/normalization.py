"""Softmax and the norms."""

from collections.abc import Sequence

from ..region_ops import reduce
from ..shape_ops import dim_of, reshape
from ..values import Number, Value, apply, wide
from .reduction import mean
from .table import Call, rule


def _shifted(x: Value, dim: int) -> Value:
    return x - reduce("maximum", x, [dim])


@rule("_softmax")
def softmax(call: Call, x: Value, dim: int, *_: object) -> Value:
    powers = apply("exponential", _shifted(wide(x), dim_of(dim, x)))
    return powers * (1 / reduce("add", powers, [dim_of(dim, x)]))


@rule("_log_softmax")
def log_softmax(call: Call, x: Value, dim: int, *_: object) -> Value:
    x = _shifted(wide(x), dim_of(dim, x))
    return x - apply("log", reduce("add", apply("exponential", x), [dim_of(dim, x)]))


def _standardized(x: Value, dims: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Returns the standardized values, the mean, and the reciprocal of the standard deviation."""
    middle = mean(x, dims)
    centered = x - middle
    scale = apply("rsqrt", mean(centered * centered, dims) + epsilon)
    return centered * scale, middle, scale


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * wide(weight)
    return x if bias is None else x + wide(bias)


def _by_channel(values: Value | None, x: Value) -> Value | None:
    return values and reshape(values, (values.count, *[1] * (x.rank - 2)))


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: Value, shape: list[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, ...]:
    y, middle, scale = _standardized(wide(x), range(x.rank - len(shape), x.rank), epsilon)
    return _affine(y, weight, bias), middle, scale


@rule("native_group_norm")
def group_norm(call: Call, x: Value, weight: Value | None, bias: Value | None, *_: object) -> tuple[Value, ...]:
    rows = x.shape[0] * call.arguments["group"]
    y, middle, scale = _standardized(reshape(wide(x), (rows, x.count // rows)), [1], call.arguments["eps"])
    return _affine(reshape(y, x.shape), _by_channel(weight, x), _by_channel(bias, x)), middle, scale


@rule("_weight_norm_interface_backward")
def weight_norm_backward(call: Call, gradient: Value, v: Value, g: Value, norms: Value, dim: int) -> list[Value]:
    gradient, direction = wide(gradient), wide(v) / wide(norms)
    of_length = reduce("add", gradient * direction, (other for other in range(v.rank) if other != dim))
    return [wide(g) / wide(norms) * (gradient - direction * of_length), of_length]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, middle: Value, variance: Value, *_: object
) -> tuple[Value | Number, ...]:
    scale = _affine(apply("rsqrt", wide(variance) + call.arguments["eps"]), weight, None)
    shift = _affine(-wide(middle) * scale, None, bias)
    return _affine(wide(x), _by_channel(scale, x), _by_channel(shift, x)), 0, 0
