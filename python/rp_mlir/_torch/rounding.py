"""`rp.round` as an op of PyTorch's, with a straight-through gradient."""

from typing import Any

import torch

from .. import _native, _rounding

torch.library.define("rp::round", "(Tensor x, str format, int? seed) -> Tensor", tags=torch.Tag.nondeterministic_seeded)


def _run(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    return _rounding.round_now(x, format, seed and seed % 2**64)


def _like(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    _rounding.check(str(x.dtype).removeprefix("torch."), format)
    return x.new_empty(x.shape)


def _mapped(info: Any, dims: tuple[int, ...], x: torch.Tensor, format: str, seed: int | None) -> tuple[Any, int]:
    x = x.movedim(dims[0], 0)
    if _native.is_block_format(format):
        return torch.stack([torch.ops.rp.round(example, format, seed) for example in x]), 0
    return torch.ops.rp.round(x, format, seed), 0


def _pass_back(context: object, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
    return gradient, None, None


torch.library.impl("rp::round", "default", _run)
torch.library.register_fake("rp::round", _like)
torch.library.register_vmap("rp::round", _mapped)
torch.library.register_autograd("rp::round", _pass_back)


class _StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    """`torch.func` takes no gradient from an op's registration."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x, format, seed: torch.ops.rp.round(x, format, seed))
    setup_context = staticmethod(lambda context, inputs, output: None)
    backward = staticmethod(_pass_back)
    jvp = staticmethod(lambda context, tangent, *_: tangent)


def round(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    is_transformed = not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()
    # An op's integers are signed.
    seed = seed - 2**64 if seed is not None and 2**63 <= seed < 2**64 else seed
    return (_StraightThrough.apply if is_transformed else torch.ops.rp.round)(x, format, seed)
