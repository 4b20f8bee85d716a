"""Backward passes within a call, and the custom gradients that one after the call must follow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._native import Error
from .steps import find


def leaves_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Those that `backward()` would give a gradient."""
    pending = [torch.autograd.graph.get_gradient_edge(x).node for x in tensors if x.requires_grad]
    seen, leaves = {None}, []
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if type(node).__name__ == "AccumulateGrad":
                leaves.append(node.variable)
            pending += (earlier for earlier, _ in node.next_functions)
    return leaves


class _Redirects(torch.autograd.Function):  # type: ignore[misc]
    """Gives `value`, whose gradient goes to `other`."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, gradient


class _Unknown(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, value: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(*sources)
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(gradient.sum().to(x.dtype).expand_as(x) for x in context.saved_tensors)


def link(tensors: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """An op by which the results depend on the tensors, so that a backward pass comes by and can be refused."""
    return [_Unknown.apply(value, *(x.clone() for x in tensors if x.requires_grad)) for value in results]


def attaching(function: Any, arguments: Sequence[Any], numbers: Sequence[int]) -> Callable[..., Any]:
    """An op that gives the recorded results of an `autograd.Function` the gradients of its results of these numbers.

    It takes the tensors among `arguments`, and then those results.
    """
    places = [isinstance(x, torch.Tensor) for x in arguments]
    others = [None if is_tensor else x for x, is_tensor in zip(arguments, places, strict=True)]

    def attach(tensors: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if not torch.is_grad_enabled():
            return list(results)
        given = iter(tensors)
        own = function.apply(*(next(given) if is_tensor else x for x, is_tensor in zip(others, places, strict=True)))
        own = own if isinstance(own, tuple) else (own,)
        return [_Redirects.apply(value, own[number]) for value, number in zip(results, numbers, strict=True)]

    return attach


class _FirstDerivative(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, gradient: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return gradient.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error("rp.jit gives no second derivative; take the first one within the function that it is given")


def refuse_second_derivative(inputs: Sequence[torch.Tensor], outputs: Sequence[Any]) -> None:
    """AOTAutograd's gradients would pass for constants."""
    nodes = {x.grad_fn for x in find(outputs, torch.Tensor) if x.grad_fn and "CompiledFunction" in x.grad_fn.name()}
    sources = [x for x in inputs if x.requires_grad] if nodes else []

    def mark(gradients: Sequence[Any], _: object) -> Any:
        if torch.is_grad_enabled():
            return tuple(None if x is None else _FirstDerivative.apply(x, *sources) for x in gradients)
        return None

    for node in nodes:
        node.register_hook(mark)
