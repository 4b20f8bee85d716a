"""`rp.round` as a JAX primitive, with a straight-through gradient."""

import functools
import itertools
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from .. import _native
from .._core.arrays import NUMPY
from .._core.rounding import check_roundable, round_array
from .arrays import library_of

round_p = Primitive("rp_round")
_numbers = itertools.count()


def round(x: Any, format: str, seed: int | None) -> Any:
    check_roundable(x.dtype.name, format)
    # The number keeps XLA from merging two roundings that each draw their own bits.
    return round_p.bind(x, format=format, seed=seed, number=next(_numbers))


def _call_back(x: Any, format: str, seed: int | None, number: int) -> Any:
    return jax.pure_callback(lambda x: round_array(np.asarray(x), format, seed, NUMPY), jax.typeof(x), x)


def _batching_rule(operands: Any, dims: Any, format: str, seed: int | None, number: int) -> tuple[Any, int]:
    each = functools.partial(round, format=format, seed=seed)
    if _native.is_block_format(format):
        return jax.lax.map(each, jax.numpy.moveaxis(operands[0], dims[0], 0)), 0
    return each(operands[0]), dims[0]


def lower_to_rp(context: Any, x: Any, format: str, seed: int | None, number: int) -> list[Any]:
    """The lowering rule for a program that rp runs. Under XLA, the primitive calls back to the host instead."""
    x.context.allow_unregistered_dialects = True
    attributes: dict[str, Any] = {"format": ir.StringAttr.get(format)}
    if seed is not None:
        attributes |= {"seed": ir.Attribute.parse(f"{seed} : i64"), "site": ir.Attribute.parse("0 : i64")}
    return list(ir.Operation.create("rp.round", [x.type], [x], attributes).results)


round_p.def_impl(lambda x, format, seed, number: round_array(x, format, seed, library_of(x)))
round_p.def_abstract_eval(lambda x, **_: x)
ad.defjvp(round_p, lambda tangent, x, **_: tangent)
batching.primitive_batchers[round_p] = _batching_rule
mlir.register_lowering(round_p, mlir.lower_fun(_call_back, multiple_results=False))
