"""The only file that uses JAX's private interfaces. scripts/check-releases tests it on the oldest and newest JAX."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax._src import config
from jax._src.interpreters import mlir
from jax._src.lax.control_flow import conditionals
from jax._src.lib.mlir.dialects import chlo
from jaxlib import _jax as jaxlib
from jaxlib import xla_client
from numpy.typing import NDArray

Rule = Callable[..., Any]

platform_index_p = conditionals.platform_index_p
chlo_erfc: Rule = chlo.erfc
chlo_erf_inv: Rule = chlo.erf_inv
make_ir_context = mlir.make_ir_context
refine_polymorphic_shapes = mlir.refine_polymorphic_shapes


def trace_settings() -> Hashable:
    """Returns the values of all the settings whose change makes `jax.jit` trace again."""
    return cast(Hashable, config.trace_context())


def default_rule(primitive: Any) -> Rule:
    """Returns the lowering rule for platforms that have none of their own."""
    return mlir._lowerings[primitive].rule


def lower_for_cpu(traced: jax.stages.Traced, rules: Any) -> jax.stages.Lowered:
    """`rules` is a tuple of pairs, each a primitive and the lowering rule that replaces JAX's own."""
    parameters = mlir.LoweringParameters(override_lowering_rules=rules, hoist_constants_as_args=False)
    return cast(jax.stages.Lowered, traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters))


def has_symbolic_shapes(lowered: Any) -> bool:
    return bool(lowered._lowering.compile_args["shape_poly_state"].uses_dim_vars)


def read_portable_artifact(data: bytes, context: Any) -> Any:
    """Returns the module in StableHLO bytecode."""
    return jaxlib.mlir.deserialize_portable_artifact(data, context)


@functools.lru_cache(maxsize=4096)
def _placement(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Any, list[Any]]:
    # JAX would otherwise narrow a 64-bit type.
    with jax.enable_x64():
        example = jax.device_put(np.empty((0,) * len(shape), dtype), jax.devices("cpu")[0])
        return example.aval.update(shape=shape), example.sharding, list(example.devices())


def share_with_jax(arrays: Sequence[NDArray[Any]]) -> list[Any]:
    """Returns JAX arrays that share the memory of these. `jax.device_put` would take five times as long."""
    results, shares = [], xla_client.HostBufferSemantics.ZERO_COPY
    for array in arrays:
        aval, sharding, devices = _placement(array.shape, array.dtype)
        # The flags mean committed, no forced copy, and 64-bit types allowed. As keywords they would take 50% longer.
        results.append(xla_client.batched_device_put(aval, sharding, [array], devices, True, False, shares, True))
    return results


def wrap_keys(data: Any, dtype: Any) -> Any:
    """Returns the random keys of this dtype whose bits are `data`."""
    return jax.random.wrap_key_data(data, impl=dtype._impl)
