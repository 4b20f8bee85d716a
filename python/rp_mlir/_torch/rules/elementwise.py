"""Elementwise ops. Each takes its operands in their common type, computes in f32 at least, and rounds once."""

import functools
import math
import operator
from collections.abc import Callable

import torch

from ..builder import quoted
from ..values import (
    Number,
    Value,
    apply,
    compare,
    conjugate,
    convert,
    emit,
    from_parts,
    full,
    is_nan,
    magnitude,
    parts,
    select,
    wide,
    widen,
    working_type,
)
from .table import Call, Rule, add_rules, rule

Operand = Value | Number


def _in_result_type(function: Callable[..., Value]) -> Rule:
    return lambda call, *operands: function(*(widen(x, call.dtype) for x in operands))


def _one_op(name: str) -> Rule:
    return _in_result_type(functools.partial(apply, name))


def _on_floats(name: str) -> Rule:
    """For ops such as `floor`, which leave an integer unchanged."""
    return lambda call, x: apply(name, wide(x)) if x.dtype.is_floating_point else x


def _comparison(direction: str) -> Rule:
    def lower(call: Call, x: Operand, y: Operand) -> Value:
        common = torch.result_type(*(0 if isinstance(v, torch.SymInt) else v for v in call.arguments.values()))
        return compare(direction, widen(x, common), widen(y, common))

    return lower


def _is_integer(x: Value) -> bool:
    return not (x.dtype.is_floating_point or x.dtype.is_complex)


def _factor(call: Call, y: Operand) -> Value:
    """PyTorch does not round a scalar factor or divisor to the tensor's dtype first."""
    is_lone = not isinstance(y, Value) or y.rank == 0
    return convert(y, working_type(call.dtype)) if is_lone else widen(y, call.dtype)


def _scaled(call: Call, y: Operand, alpha: Number) -> Value:
    return widen(y, call.dtype) if alpha == 1 else widen(y, call.dtype) * widen(alpha, call.dtype)


def truncate(x: Value) -> Value:
    return x if _is_integer(x) else select(x < 0, apply("ceil", x), apply("floor", x))


def _modulo(call: Call, x: Value, y: Value) -> Value:
    if _is_integer(y):
        call.lowerer.require(y.ne(0), RuntimeError, "ZeroDivisionError")
    return x % y


def _differs_in_sign(rest: Value, y: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (y < 0))


@rule("fmod")
def fmod(call: Call, x: Operand, y: Operand) -> Value:
    return _modulo(call, widen(x, call.dtype), widen(y, call.dtype))


@rule("remainder")
def remainder(call: Call, x: Operand, y: Operand) -> Value:
    rest, y = fmod(call, x, y), widen(y, call.dtype)
    return select(_differs_in_sign(rest, y), rest + y, rest)


@rule("div")
def divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    x, y = widen(x, call.dtype), _factor(call, y)
    if rounding_mode is None:
        return x / y
    rest = _modulo(call, x, y)
    if rounding_mode == "trunc":
        return truncate(wide(convert(x / y, call.dtype)))
    # Taking the remainder off first keeps a quotient just below an integer from rounding up to it.
    quotient = (x - rest) / y - convert(_differs_in_sign(rest, y), x.dtype)
    if _is_integer(x):
        return quotient
    return select(y.eq(0), x / y, select(quotient.eq(0), x / y * 0, apply("floor", quotient + 0.5)))


@rule("pow")
def power(call: Call, x: Operand, y: Operand) -> Value:
    x = widen(x, call.dtype)

    def square() -> Value:
        # PyTorch's kernel for bf16 multiplies in bf16.
        return widen(x * x, call.dtype) if call.dtype == torch.bfloat16 else x * x

    shortcuts: dict[object, Callable[[], Value]] = {
        2: lambda: x * x,
        3: lambda: square() * x,
        0.5: lambda: apply("sqrt", x),
        -0.5: lambda: apply("rsqrt", x),
        -1: lambda: 1 / x,
        -2: lambda: 1 / square(),
    }
    return shortcuts[y]() if y in shortcuts and not _is_integer(x) else apply("power", x, widen(y, call.dtype))


@rule("clamp hardtanh")
def clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = widen(x, call.dtype)
    x = x if low is None else apply("maximum", x, widen(low, call.dtype))
    return x if high is None else apply("minimum", x, widen(high, call.dtype))


@rule("gelu")
def gelu(call: Call, x: Value, approximate: str) -> Value:
    x = wide(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


@rule("elu")
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = wide(x)
    return select(x > 0, x * scale, apply("exponential_minus_one", x * input_scale) * (alpha * scale))


@rule("digamma")
def digamma(call: Call, x: Value) -> Value:
    x = widen(x, call.dtype)
    return select(x.eq(0), -1 / x, apply("digamma", x))


@rule("polygamma")
def polygamma(call: Call, order: int, x: Value) -> Value:
    return apply("polygamma", order, widen(x, call.dtype)) if order else digamma(call, x)


def _zeta(x: Value, start: Value) -> Value:
    """PyTorch gives positive infinity at every pole."""
    return select((start <= 0) & start.eq(apply("floor", start)) & (x >= 1), math.inf, apply("zeta", x, start))


def _bessel(order: int) -> Rule:
    def lower(call: Call, x: Value) -> Value:
        # The exponential is applied in two halves, so that it cannot overflow unless the result does.
        x = widen(x, call.dtype)
        half = apply("exponential", magnitude(x) * 0.5)
        return apply(f"bessel_i{order}e", x) * half * half

    return lower


@rule("isinf")
def is_infinite(call: Call, x: Value) -> Value:
    if _is_integer(x):
        return full((), False, torch.bool)
    return functools.reduce(operator.or_, (magnitude(part).eq(math.inf) for part in parts(wide(x))))


def _sign_bit(x: Value) -> Value:
    return x < 0 if _is_integer(x) else compare("LT", wide(x), 0.0, "TOTALORDER")


@rule("sign")
def sign(call: Call, x: Value) -> Value:
    return x if x.dtype == torch.bool else widen(x > 0, call.dtype) - widen(x < 0, call.dtype)


@rule("rp::round")
def round_to_format(call: Call, x: Value, format: str, seed: int | None) -> Value:
    attributes = "" if seed is None else f"seed = {seed} : i64, site = 0 : i64"
    return emit(f"rp.round {x}, format = {quoted(format)}", [x], x.shape, x.dtype, attributes)


_SAME_NAMES = (
    "acos acosh asin asinh atan atan2 atanh cosh erf erfc exp2 igamma igammac lgamma log log2 maximum minimum rsqrt "
    "sinh sqrt tan tanh"
)
_OTHER_NAMES = {
    "bitwise_and logical_and": "and",
    "bitwise_left_shift __lshift__": "shift_left",
    "bitwise_not logical_not": "not",
    "bitwise_or logical_or": "or",
    "bitwise_xor logical_xor": "xor",
    "cos": "cosine",
    "erfinv": "erf_inv",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "neg _neg_view": "negate",
    "sigmoid": "logistic",
    "sin": "sine",
    "special_i0e": "bessel_i0e",
    "special_i1e": "bessel_i1e",
}
add_rules({name: _one_op(name) for name in _SAME_NAMES.split()})
add_rules({key: _one_op(name) for key, name in _OTHER_NAMES.items()})
add_rules({name: _comparison(name.upper()) for name in ("eq", "ge", "gt", "le", "lt", "ne")})
add_rules(
    {
        "abs": lambda call, x: magnitude(wide(x)),
        "add": lambda call, x, y, alpha: widen(x, call.dtype) + _scaled(call, y, alpha),
        "angle": lambda call, z: apply("atan2", *parts(widen(z, z.dtype if z.dtype.is_complex else call.dtype))[::-1]),
        "bitwise_right_shift __rshift__": _in_result_type(
            lambda x, y: apply("shift_right_arithmetic" if x.dtype.is_signed else "shift_right_logical", x, y)
        ),
        "ceil": _on_floats("ceil"),
        "complex": lambda call, x, y: from_parts(x, y),
        "_conj conj_physical _conj_physical": lambda call, z: conjugate(z),
        "copysign": _in_result_type(lambda x, y: select(_sign_bit(x) ^ _sign_bit(y), -x, x)),
        "floor": _on_floats("floor"),
        "fmax": _in_result_type(lambda x, y: select((x > y) | is_nan(y), x, y)),
        "fmin": _in_result_type(lambda x, y: select((x < y) | is_nan(y), x, y)),
        "hypot": _in_result_type(lambda x, y: magnitude(from_parts(x, y))),
        "floor_divide": lambda call, x, y: divide(call, x, y, "floor"),
        "i0 special_modified_bessel_i0": _bessel(0),
        "special_i1 special_modified_bessel_i1": _bessel(1),
        "special_zeta": _in_result_type(_zeta),
        "isnan": lambda call, x: is_nan(x),
        "leaky_relu": lambda call, x, slope: select(x > 0, wide(x), wide(x) * slope),
        "log10": _in_result_type(lambda x: apply("log", x) * math.log10(math.e)),
        "mul": lambda call, x, y: widen(x, call.dtype) * _factor(call, y),
        "nextafter": lambda call, x, y: apply("next_after", convert(x, call.dtype), convert(y, call.dtype)),
        "reciprocal": _in_result_type(lambda x: 1 / x),
        "relu": _in_result_type(lambda x: apply("maximum", x, 0)),
        "round.default": _on_floats("round_nearest_even"),
        "round.decimals": lambda call, x, digits: apply("round_nearest_even", wide(x) * 10.0**digits) / 10.0**digits,
        "signbit": lambda call, x: _sign_bit(x),
        "silu": _in_result_type(lambda x: x / (1 + apply("exponential", -x))),
        "sub": lambda call, x, y, alpha: widen(x, call.dtype) - _scaled(call, y, alpha),
        "trunc": _in_result_type(truncate),
        "where.self": lambda call, mask, x, y: select(
            convert(mask, torch.bool), *(convert(v, call.dtype) for v in (x, y))
        ),
    }
)
