"""Turns JAX functions into programs."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from ._arrays import to_numpy
from ._programs import Executable, Options, check_names

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _is_key(dtype: Any) -> bool:
    import jax

    return jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)


class Call:
    """A call's arguments as `jax.jit` would take them."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        import jax

        self.given, self.tree = jax.tree.flatten((arguments, keywords))
        self.leaves: list[Any] = []
        self.types: list[jax.ShapeDtypeStruct] = []
        for leaf in self.given:
            if isinstance(leaf, jax.Array) and _is_key(leaf.dtype):
                self.leaves.append(to_numpy(jax.random.key_data(leaf)))
                self.types.append(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype))
                continue
            array = to_numpy(leaf)
            is_weak = type(leaf) in (int, float, complex) or getattr(leaf, "weak_type", False)
            self.leaves.append(array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False))
            self.types.append(jax.ShapeDtypeStruct(array.shape, self.leaves[-1].dtype, weak_type=is_weak))

    def lower(self, function: Callable[..., object]) -> tuple[str, Any]:
        """The function's StableHLO for these arguments, and the tree of its results."""
        import jax

        arguments, keywords = jax.tree.unflatten(self.tree, self.types)
        traced = jax.jit(function, keep_unused=True).trace(*arguments, **keywords)
        lowered = traced.lower(lowering_platforms=("cpu",))
        return lowered.as_text(debug_info=True), lowered.out_info


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def jit(function: Callable[Parameters, Result], **options: Unpack[Options]) -> Callable[Parameters, Result]:
    """Like `jax.jit`, but runs on rp: pytrees go in and out, and each new set of shapes compiles once."""
    import jax

    check_names(options, Options)
    compiled: dict[object, tuple[Executable, Any]] = {}

    def run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        call = Call(arguments, keywords)
        key = call.tree, tuple(call.types), jax.default_matmul_precision.value
        if key not in compiled:
            text, results = call.lower(function)
            compiled[key] = Executable(text, name_of(function), options), results
        executable, results = compiled[key]
        outputs = iter(executable.run(call.leaves, like=call.given))

        def next_leaf(info: Any) -> Any:
            return jax.random.wrap_key_data(next(outputs), dtype=info.dtype) if _is_key(info.dtype) else next(outputs)

        return cast(Result, jax.tree.map(next_leaf, results))

    return functools.update_wrapper(run, function, updated=())
