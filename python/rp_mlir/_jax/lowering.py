"""Lowers a traced JAX function to the StableHLO text that rp compiles."""

import functools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import primitives
from jax.extend.mlir import ir

from .._core.arrays import Bytes, bytes_of
from .._native import Error, can_import
from . import private, rounding
from .private import Rule, default_rule

# A constant with this many elements is handed over as bytes, and not as text.
_LARGE_CONSTANT = 1 << 16

# This leaves rp's own frames out of source locations, as JAX's are.
source_info_util.register_exclusion(os.path.dirname(os.path.dirname(__file__)) + os.sep)


def _on_platform(platform: str, rule: Rule) -> Rule:
    return lambda context, *operands, **parameters: rule(
        context.replace(platforms=(platform,)), *operands, **parameters
    )


def _as_one_op(op: Rule, primitive: Any) -> Rule:
    """Lowers the primitive to `op`. A call that asks for an accuracy is left to JAX's own rule."""
    return lambda context, x, **given: (
        default_rule(primitive)(context, x, **given) if given.get("accuracy") else [op(x)]
    )


@functools.cache
def _replaced_rules(precision_model: str) -> tuple[tuple[Any, Rule], ...]:
    platform = precision_model if precision_model in ("cpu", "tpu") else "cuda"
    return (
        (rounding.round_p, rounding.lower_to_rp),
        # The CPU's rule refuses most algorithms.
        (primitives.dot_general_p, default_rule(primitives.dot_general_p)),
        # These two implement `lax.platform_dependent`.
        *((p, _on_platform(platform, default_rule(p))) for p in (primitives.cond_p, private.platform_index_p)),
        # Newer releases expand these into arithmetic that works only if it is not rounded.
        (jax.lax.erfc_p, _as_one_op(private.chlo_erfc, jax.lax.erfc_p)),
        (jax.lax.erf_inv_p, _as_one_op(private.chlo_erf_inv, jax.lax.erf_inv_p)),
    )


def lower(traced: jax.stages.Traced, precision_model: str) -> jax.stages.Lowered:
    """Lowers for the CPU under every precision model, because on other platforms JAX calls their libraries."""
    return private.lower_for_cpu(traced, _replaced_rules(precision_model))


def resolvable(module: Any) -> Any:
    """Takes a module with static arguments and dynamic shapes within, and returns one whose shapes rp can find.

    jaxlib knows more ops than rp does. But it inlines all functions, and rp finds `jax.random`'s samplers by theirs.
    """
    if can_import(module.operation.get_asm()):
        return module
    try:
        return private.refine_polymorphic_shapes(module)
    except ValueError as error:
        raise Error(f"the inputs do not fit the symbolic shapes: {error.__cause__}") from None


def _is_large_and_plain(constant: Any) -> bool:
    """MLIR's Python bindings expose the bytes of only these element types."""
    type = constant.result.type
    is_plain = re.fullmatch(r"f(16|32|64)|u?i(8|16|32|64)", str(type.element_type)) is not None
    return is_plain and math.prod(type.shape) >= _LARGE_CONSTANT and not constant.attributes["value"].is_splat


def _take_out_constants(main: Any) -> list[Bytes]:
    """Turns large constants into arguments, and returns their bytes. Their text would take many times the memory."""
    body, taken = main.body.blocks[0], []
    for op in list(body):
        if op.operation.name == "stablehlo.constant" and _is_large_and_plain(op):
            value = op.attributes["value"]
            taken.append(bytes_of(np.asarray(memoryview(value))))
            op.result.replace_all_uses_with(body.add_argument(value.type, op.location))
            op.erase()
    inputs = [argument.type for argument in body.arguments]
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, main.type.results))
    return taken


def text_of(lowered: jax.stages.Lowered, are_weights: Sequence[bool], constants: list[Bytes] | None = None) -> str:
    """Returns the program with its weight arguments marked. If `constants` is a list, large constants move to it."""
    module = lowered.compiler_ir()
    is_symbolic = private.has_symbolic_shapes(lowered)
    return module_text(resolvable(module) if is_symbolic else module, are_weights, constants)


def module_text(kept: Any, are_weights: Sequence[bool], constants: list[Bytes] | None) -> str:
    """JAX may keep the module for later calls, so this changes only a copy."""
    if not any(are_weights) and constants is None:
        return str(kept.operation.get_asm(enable_debug_info=True))
    module = kept.operation.clone()
    main: Any = ir.SymbolTable(module)["main"]
    # The tokens of ordered effects come first.
    are_weights = [False] * (len(main.arguments) - len(are_weights)) + list(are_weights)
    with module.context:
        old = main.attributes["arg_attrs"] if "arg_attrs" in main.attributes else [()] * len(are_weights)
        marks = [{"rp.weight": ir.UnitAttr.get()} if is_weight else {} for is_weight in are_weights]
        new = [{each.name: each.attr for each in given} | mark for given, mark in zip(old, marks, strict=True)]
        if constants is not None:
            constants += _take_out_constants(main)
            new += [{}] * len(constants)
        main.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, new)))
    return str(module.get_asm(enable_debug_info=True))
