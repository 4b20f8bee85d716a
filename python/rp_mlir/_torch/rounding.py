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


torch.library.impl("rp::round", "default", _run)
torch.library.register_fake("rp::round", _like)
torch.library.register_vmap("rp::round", _mapped)
torch.library.register_autograd("rp::round", lambda context, gradient: (gradient, None, None))


def round(x: torch.Tensor, format: str, seed: int | None) -> torch.Tensor:
    # An op's integers are signed.
    return torch.ops.rp.round(x, format, seed - 2**64 if seed is not None and seed >= 2**63 else seed)
