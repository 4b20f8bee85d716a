"""Autograd nodes that let a backward pass after `rp.jit` follow custom gradients, or make it fail with a reason."""

import graphlib
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._native import Error
from .private import backward_hooks_of, current_autograd_node, will_run_backward_node
from .steps import find

# The names of the autograd nodes that stand for a program.
_PROGRAM_NODE = re.compile("CompiledFunction|DifferentiatedLater")


def leaves_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the leaf tensors to which `backward()` on these tensors would give a gradient."""
    pending = [torch.autograd.graph.get_gradient_edge(x).node for x in tensors if x.requires_grad]
    seen, leaves = {None}, []
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if type(node).__name__ == "AccumulateGrad":
                leaves.append(node.variable)
            pending += (earlier for earlier, _ in node.next_functions)
    return leaves


def retain_grad_hook(tensor: torch.Tensor) -> Callable[[torch.Tensor], None]:
    """Returns a hook that does what `retain_grad` does. `retain_grad` itself would make `make_real` fail."""
    reference, sums = weakref.ref(tensor), list[torch.Tensor]()

    def retain(gradient: torch.Tensor) -> None:
        if (holder := reference()) is not None:
            sums[:] = [sums[0] + gradient if sums else gradient.clone()]
            holder.grad = sums[0]

    return retain


class _RedirectGradient(torch.autograd.Function):  # type: ignore[misc]
    """Returns `value`, and sends its gradient to `other`."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, gradient


class _UnknownGradient(torch.autograd.Function):  # type: ignore[misc]
    """Returns `value`, and gives `sources` a placeholder gradient. rp refuses to run that backward pass."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(*sources)
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(gradient.sum().to(x.dtype).expand_as(x) for x in context.saved_tensors)


def link(tensors: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Makes the results depend on the tensors, so that a backward pass reaches this point and can be refused."""
    return [_UnknownGradient.apply(value, *(x.clone() for x in tensors if x.requires_grad)) for value in results]


def custom_gradient_op(function: Any, arguments: Sequence[Any], numbers: Sequence[int]) -> Callable[..., Any]:
    """Returns an op that attaches the custom gradient of an `autograd.Function` to its recorded results.

    The op takes the tensors among `arguments`, and those results. `numbers` has each result's `output_nr`.
    """
    places = [isinstance(x, torch.Tensor) for x in arguments]
    others = [None if is_tensor else x for x, is_tensor in zip(arguments, places, strict=True)]

    def attach(tensors: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if not torch.is_grad_enabled():
            return list(results)
        given = iter(tensors)
        own = function.apply(*(next(given) if is_tensor else x for x, is_tensor in zip(others, places, strict=True)))
        own = own if isinstance(own, tuple) else (own,)
        return [_RedirectGradient.apply(value, own[number]) for value, number in zip(results, numbers, strict=True)]

    return attach


class _GuardSources(torch.autograd.Function):  # type: ignore[misc]
    """Returns `value`, and raises an error if autograd wants the gradient of one of `sources`."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)
        context.sources = list(map(weakref.ref, sources))
        return value.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        sources = (x for source in context.sources if (x := source()) is not None)
        is_watched = any(backward_hooks_of(x) or x.retains_grad for x in sources)
        if (
            gradient is not None
            and context.sources
            and (is_watched or not will_run_backward_node(context.next_functions[0][0]))
        ):
            raise Error(
                "rp.jit gives no gradient for a result that another result is computed from; call retain_grad() or "
                "register_hook() on it inside the model, for example in a forward hook"
            )
        return gradient, *[None] * len(context.sources)


def refuse_source_gradients(
    results: Sequence[torch.Tensor], sources: Sequence[Sequence[int]]
) -> Sequence[torch.Tensor]:
    """Refuses the gradient of a result that feeds another result. `sources` lists those for each result.

    Autograd sees a program's results as independent, so such a gradient would silently miss a part.
    """
    watched, needed = list(results), {number for each in sources for number in each}
    for number in graphlib.TopologicalSorter(dict(enumerate(sources))).static_order():
        earlier = [watched[i] for i in sources[number] if watched[i].grad_fn]
        if (earlier or number in needed) and watched[number].grad_fn:
            watched[number] = _GuardSources.apply(watched[number], *earlier)
    return watched


def drop_unreached_gradients(
    inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor], reach: Sequence[frozenset[int]]
) -> None:
    """Gives an input no gradient, in place of zeros, if none of the results that depend on it gets one.

    `reach` has the numbers of the inputs on which each result depends. An optimizer's weight decay tells the two apart.
    """
    numbered = [(x, each) for x, each in zip(results, reach, strict=True) if x.grad_fn]
    if not numbered or not all(x.grad_fn is numbered[0][0].grad_fn for x, _ in numbered):
        return
    of_outputs = {x.output_nr: each for x, each in numbered}

    def drop(gradients: Sequence[Any], seeds: Sequence[Any]) -> Any:
        used = {number for number, seed in enumerate(seeds) if seed is not None}
        if not used < of_outputs.keys():
            return None
        reached = frozenset[int]().union(*map(of_outputs.__getitem__, used))
        unreached = (x for number, x in enumerate(inputs) if x.requires_grad and number not in reached)
        with torch.enable_grad():
            edges = {torch.autograd.graph.get_gradient_edge(x)[:2] for x in unreached}
        pairs = zip(gradients, current_autograd_node().next_functions, strict=True)
        return tuple(None if edge in edges else gradient for gradient, edge in pairs)

    if _PROGRAM_NODE.search((node := numbered[0][0].grad_fn).name()):
        node.register_hook(drop)


class _FirstDerivative(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, gradient: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return gradient.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error("rp.jit gives no second derivative; take the first derivative inside the function given to rp.jit")


def refuse_second_derivative(inputs: Sequence[torch.Tensor], outputs: Sequence[Any]) -> None:
    """Makes a second derivative raise an error. Autograd would otherwise treat the first one as a constant."""
    nodes = {x.grad_fn for x in find(outputs, torch.Tensor) if x.grad_fn and _PROGRAM_NODE.search(x.grad_fn.name())}
    sources = [x for x in inputs if x.requires_grad] if nodes else []

    def mark(gradients: Sequence[Any], _: object) -> Any:
        if torch.is_grad_enabled():
            return tuple(None if x is None else _FirstDerivative.apply(x, *sources) for x in gradients)
        return None

    for node in nodes:
        node.register_hook(mark)
