"""`rp.round` as a PyTorch op, with a straight-through gradient."""

from typing import Any

import torch

from .. import _native
from .._core.rounding import check_roundable, round_array
from .arrays import TORCH, dtype_name
from .private import are_functorch_transforms_active

torch.library.define("rp::round", "(Tensor x, str format, int? seed) -> Tensor", tags=torch.Tag.nondeterministic_seeded)


def _run(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    return round_array(x, format, seed and seed % 2**64, TORCH)


def _fake(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    check_roundable(dtype_name(x.dtype), format)
    return x.new_empty(x.shape)


def _vmap_rule(info: Any, dims: tuple[int, ...], x: torch.Tensor, format: str, seed: int | None) -> tuple[Any, int]:
    x = x.movedim(dims[0], 0)
    if _native.is_block_format(format):
        return torch.stack([torch.ops.rp.round(example, format, seed) for example in x]), 0
    return torch.ops.rp.round(x, format, seed), 0


def _identity_backward(context: object, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
    return gradient, None, None


torch.library.impl("rp::round", "default", _run)
torch.library.register_fake("rp::round", _fake)
torch.library.register_vmap("rp::round", _vmap_rule)
torch.library.register_autograd("rp::round", _identity_backward)


class _StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    """`torch.func` ignores the gradient that is registered for an op, and needs this instead."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x, format, seed: torch.ops.rp.round(x, format, seed))
    setup_context = staticmethod(lambda context, inputs, output: None)
    backward = staticmethod(_identity_backward)
    jvp = staticmethod(lambda context, tangent, *_: tangent)


def round(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    is_transformed = not torch.compiler.is_compiling() and are_functorch_transforms_active()
    # An op's integer arguments are signed, so a large seed wraps around.
    seed = seed - 2**64 if seed is not None and 2**63 <= seed < 2**64 else seed
    return (_StraightThrough.apply if is_transformed else torch.ops.rp.round)(x, format, seed)
