"""Results that were computed without a backward pass. If one is asked for, the call is first repeated."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .._native import Error

_SAMPLE = 4096

Repeat = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def _sample_of(x: torch.Tensor) -> torch.Tensor:
    """Returns elements from all over the tensor."""
    x = x.detach()
    for dim in range(x.ndim):
        step = -(-x.numel() // _SAMPLE) if dim == x.ndim - 1 else min(x.numel() // _SAMPLE, x.shape[dim] // 16)
        x = x[(*[slice(None)] * dim, slice(None, None, max(step, 1)))]
    return x.clone()


class _DifferentiatedLater(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, results: Any, need_gradients: Any, repeat: Any, copied: Any, *values: Any) -> Any:
        # `data` has a version of its own, since eager mode lets a tensor change that it has not saved.
        context.save_for_backward(*(x.clone() if i in copied or x.ndim < 2 else x.data for i, x in enumerate(values)))
        context.repeat = repeat
        context.samples = {i: _sample_of(x) for i, x in enumerate(results) if need_gradients[i]}
        context.mark_non_differentiable(*(x for i, x in enumerate(results) if not need_gradients[i]))
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        needs = context.needs_input_grad[4:]
        values = [x.detach().requires_grad_(each) for x, each in zip(context.saved_tensors, needs, strict=True)]
        with torch.enable_grad():
            results = context.repeat(values)
        if not all(_sample_of(results[i]).allclose(x, 0, 0, equal_nan=True) for i, x in context.samples.items()):
            raise Error("a weight has been changed in place between a call of rp.jit and its backward pass")
        pairs = [(x, seed) for x, seed in zip(results, gradients, strict=True) if x.requires_grad and seed is not None]
        outputs, seeds = [x for x, _ in pairs], [seed for _, seed in pairs]
        found = iter(torch.autograd.grad(outputs, [x for x in values if x.requires_grad], seeds, allow_unused=True))
        return *[None] * 4, *(next(found) if each else None for each in needs)


def with_backward_pass(
    results: Sequence[torch.Tensor],
    need_gradients: Sequence[bool],
    repeat: Repeat,
    values: Sequence[torch.Tensor],
    arguments: Collection[int],
) -> Sequence[torch.Tensor]:
    """`repeat` computes the results from `values` again, with gradients.

    The values with the numbers in `arguments` are copied, and so are vectors. A weight matrix is too large for that,
    so the backward pass checks that it gives the same results.
    """
    given: Sequence[torch.Tensor] = _DifferentiatedLater.apply(results, need_gradients, repeat, arguments, *values)
    return given
