"""`rp.round`, which rounds one array of any framework."""

from typing import TypeVar, cast

from . import _frontends
from ._core.rounding import round_array

Array = TypeVar("Array")


def round(x: Array, format: str, *, seed: int | None = None) -> Array:
    """Rounds each element of a float array to a format. The result has the framework, shape and dtype of `x`.

    JAX and PyTorch can trace this function. Its gradient is that of the identity.

    Args:
        x: A NumPy, JAX or PyTorch array of floats.
        format: A format such as "bf16", "f8E4M3FN+saturate" or "mxfp4". Blocks run along the last dimension.
        seed: The seed for stochastic rounding. Without one, successive calls with a format take the seeds 0, 1, 2, ...
    """
    if traceable := _frontends.traceable_round(x):
        return cast(Array, traceable(x, format, seed))
    return cast(Array, round_array(x, format, seed, _frontends.library_of(x)))
