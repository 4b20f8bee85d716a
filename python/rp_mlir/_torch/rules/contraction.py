"""Matrix products and attention. Narrow floats are summed in f32, and a bias joins the sum before it is rounded."""

import math
import struct
from collections.abc import Sequence

import torch

from ..builder import current
from ..region_ops import reduce
from ..shape_ops import repeat_each, reshape, slice_dim, transpose
from ..values import (
    Number,
    Value,
    apply,
    broadcast,
    choose,
    convert,
    emit,
    full,
    iota,
    select,
    wide,
    widen,
    working_type,
)
from .table import Call, add_rules, rule


def dot(
    x: Value, y: Value, summed: tuple[int, int] = (-1, -2), algorithm: str = "", marks: Sequence[str] = ()
) -> Value:
    """Multiplies the matrices in the last two dimensions. It emits StableHLO's op, so the precision model applies."""
    batch, (left, right) = list(range(x.rank - 2)), summed
    dims = f"batching_dims = {batch} x {batch}, " * bool(batch)
    dims += f"contracting_dims = [{x.rank + left}] x [{y.rank + right}]" + (
        algorithm and f", algorithm = <{algorithm}>"
    )
    shape = (*x.shape[:-2], x.shape[-3 - left], y.shape[-3 - right])
    marks = [*marks, *current.get().contraction_marks(is_convolution=False)]
    return emit(f"stablehlo.dot_general {x}, {y}, {dims}", [x, y], shape, working_type(x.dtype), marks=marks)


@rule("dot")
def inner_product(call: Call, x: Value, y: Value) -> Value:
    marks = current.get().contraction_marks(is_convolution=False)
    text = f"stablehlo.dot_general {x}, {y}, contracting_dims = [0] x [0]"
    return emit(text, [x, y], (), working_type(x.dtype), marks=marks)


@rule("addmm baddbmm")
def add_product(call: Call, bias: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    product = dot(x, y) if alpha == 1 else dot(x, y) * alpha
    return product if beta == 0 else product + (wide(bias) if beta == 1 else wide(bias) * beta)


@rule("addmv")
def add_vector_product(call: Call, bias: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    return add_product(call, reshape(bias, (bias.count, 1)), x, reshape(y, (y.count, 1)), beta, alpha)


def _groups(length: int, ends: Value) -> Value:
    """Returns the group of each row, given the row at which each group ends."""
    return reduce("add", convert(iota((length, 1)) >= convert(ends, torch.int64), torch.int64), [1])


def _by_groups_of_rows(x: Value, matrices: Value, ends: Value) -> Value:
    """Multiplies all the rows by each group's matrix, and selects that group's rows. The compiler skips the others."""
    groups, result = _groups(x.shape[0], ends), full((), 0, working_type(x.dtype))
    for group in range(ends.count):
        matrix = reshape(slice_dim(matrices, 0, range(group, group + 1)), matrices.shape[1:])
        with current.get().marking("speculative"):
            result = choose(groups.eq(group), dot(x, matrix), result)
    # The conversion is the op's only site, so a discarded product is neither rounded nor counted.
    return apply("convert", result, dtype=x.dtype)


def _by_groups_of_terms(x: Value, y: Value, ends: Value) -> Value:
    """Splits the summed dimension into groups, and returns one product for each group."""
    shape = (ends.count, *y.shape)
    return dot(broadcast(x, (ends.count, *x.shape)), select(_groups(y.shape[0], ends).eq(iota(shape)), y, 0))


@rule("_grouped_mm transformers::grouped_mm_fallback")
def grouped_product(call: Call, x: Value, y: Value, ends: Value | None, bias: Value | None = None, *_: object) -> Value:
    if bias is not None or (x.rank, y.rank) == (3, 2):
        raise NotImplementedError("is not supported with a bias, or with groups of columns")
    if ends is None:
        return dot(x, y)
    return (_by_groups_of_rows if y.rank == 3 else _by_groups_of_terms)(x, y, ends)


@rule("transformers::grouped_mm_fallback_backward")
def grouped_product_backward(call: Call, x: Value, matrices: Value, ends: Value, gradient: Value) -> list[Value]:
    of_rows = _by_groups_of_rows(gradient, transpose(matrices, [0, 2, 1]), ends)
    return [of_rows, _by_groups_of_terms(transpose(x, [1, 0]), gradient, ends)]


def _scale(call: Call, query: Value) -> float:
    given: float | None = call.arguments["scale"]
    return 1 / math.sqrt(query.shape[-1]) if given is None else given


def _for_each_head(x: Value, query: Value) -> Value:
    return x if x.shape[1] == query.shape[1] else repeat_each(x, 1, query.shape[1] // x.shape[1])


def _weights(call: Call, query: Value, key: Value, mask: Value | None) -> tuple[Value, Value, Value]:
    """Returns the unnormalized attention weights, the factor that normalizes them, and each row's log-sum-exp."""
    scores = dot(query, _for_each_head(key, query), (-1, -1)) * _scale(call, query)
    if call.arguments["is_causal"]:
        scores = select(iota(scores.shape, 2) >= iota(scores.shape, 3), scores, -math.inf)
    scores = scores if mask is None else scores + widen(mask, scores.dtype)
    # A row that is fully masked gives zeros.
    largest = reduce("maximum", scores, [3])
    largest = select(largest.eq(-math.inf), 0, largest)
    powers = apply("exponential", scores - largest)
    total = reduce("add", powers, [3])
    total = select(total.eq(0), 1, total)
    return powers, 1 / total, largest + apply("log", total)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call, query: Value, key: Value, value: Value, chance: float, _: bool, mask: Value | None, *__: object
) -> tuple[Value, Value]:
    operands = [query, key, value]
    if mask is not None:
        operands.append(reshape(mask, (1,) * (query.rank - mask.rank) + mask.shape))
    bits = struct.pack(">d", _scale(call, query)).hex()
    attributes = f"scale = 0x{bits} : f64" + ", causal" * bool(call.arguments["is_causal"])
    text, shape = f"rp.attention {', '.join(map(str, operands))}", (*query.shape[:-1], value.shape[-1])
    marks = current.get().contraction_marks(is_convolution=False)
    # The second result is for PyTorch's own backward kernel, so it is usually dropped.
    return emit(text, operands, shape, working_type(value.dtype), attributes, marks), _weights(call, query, key, mask)[
        2
    ]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call, gradient: Value, query: Value, key: Value, value: Value, *rest: Value
) -> list[Value]:
    """Recomputes the attention weights, because the saved results may have been rounded."""
    powers, scale, _ = _weights(call, query, key, rest[4])
    weights = powers * scale
    of_weights = dot(gradient, _for_each_head(value, query), (-1, -1))
    of_scores = weights * (of_weights - reduce("add", of_weights * weights, [3])) * _scale(call, query)
    of_scores, weights = convert(of_scores, query.dtype), convert(weights, query.dtype)

    def shared(x: Value) -> Value:
        return reduce("add", reshape(x, (*key.shape[:2], query.shape[1] // key.shape[1], *x.shape[2:])), [2])

    of_query = dot(of_scores, _for_each_head(key, query))
    return [of_query, shared(dot(of_scores, query, (-2, -2))), shared(dot(weights, gradient, (-2, -2)))]


add_rules(
    {
        "_int_mm": lambda call, x, y: dot(convert(x, call.dtype), convert(y, call.dtype)),
        "bmm mm": lambda call, x, y, *_: dot(x, y),
        "mv": lambda call, x, y: dot(x, reshape(y, (y.count, 1))),
    }
)
