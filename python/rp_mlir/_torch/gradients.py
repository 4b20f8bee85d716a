"""Nodes for autograd, by which a backward pass after a call follows custom gradients, or is refused."""

import graphlib
import weakref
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


def retaining(tensor: torch.Tensor) -> Callable[[torch.Tensor], None]:
    """A hook that does what `retain_grad` does. That would keep a fake tensor from turning real."""
    reference, sums = weakref.ref(tensor), list[torch.Tensor]()

    def retain(gradient: torch.Tensor) -> None:
        if (holder := reference()) is not None:
            sums[:] = [sums[0] + gradient if sums else gradient.clone()]
            holder.grad = sums[0]

    return retain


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


class _Follows(torch.autograd.Function):  # type: ignore[misc]
    """Gives `value`, and has autograd come by when it wants the gradient of one of `sources`."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)
        context.sources = list(map(weakref.ref, sources))
        return value.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        sources = (x for source in context.sources if (x := source()) is not None)
        is_watched = any(x._backward_hooks or x.retains_grad for x in sources)
        if (
            gradient is not None
            and context.sources
            and (is_watched or not torch._C._will_engine_execute_node(context.next_functions[0][0]))
        ):
            raise Error(
                "rp.jit gives no gradient for a result that another is computed from; call retain_grad() or "
                "register_hook() on it within the model, as in a forward hook"
            )
        return gradient, *[None] * len(context.sources)


def watch_sources(results: Sequence[torch.Tensor], sources: Sequence[Sequence[int]]) -> Sequence[torch.Tensor]:
    """To autograd, a program's results are side by side, so one's gradient would lack what comes through another."""
    watched, needed = list(results), {number for each in sources for number in each}
    for number in graphlib.TopologicalSorter(dict(enumerate(sources))).static_order():
        earlier = [watched[i] for i in sources[number] if watched[i].grad_fn]
        if (earlier or number in needed) and watched[number].grad_fn:
            watched[number] = _Follows.apply(watched[number], *earlier)
    return watched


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
