"""What a model does besides computing, which `torch.export` would drop without a word."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

Assignments = dict[tuple[int, str], torch.Tensor]


@contextlib.contextmanager
def attributes_as_buffers(modules: Sequence[Any]) -> Iterator[None]:
    """The export stands in for a buffer, but would change any other attribute's real tensor."""
    moved = [(module, name, x) for module in modules for name, x in vars(module).items() if isinstance(x, torch.Tensor)]
    for module, name, _ in moved:
        module._buffers[name] = vars(module).pop(name)
    try:
        yield
    finally:
        for module, name, tensor in moved:
            del module._buffers[name]
            vars(module)[name] = tensor


@contextlib.contextmanager
def undoing_assignments(modules: Sequence[Any]) -> Iterator[Assignments]:
    """Collects the tensors that are meanwhile assigned to attributes, by the module's number and the name."""
    tables = [(i, table, dict(table)) for i, module in enumerate(modules) for table in (module._buffers, vars(module))]
    assigned: Assignments = {}
    yield assigned
    for number, table, before in tables:
        new = {name: x for name, x in table.items() if isinstance(x, torch.Tensor) and x is not before.get(name)}
        for name, tensor in new.items():
            assigned[number, name] = tensor
            if name in before:
                table[name] = before[name]
            else:
                del table[name]


def custom_backward(tensors: Sequence[torch.Tensor]) -> str | None:
    """The name of an `autograd.Function` that these depend on. A registered op keeps its gradient, and is none."""
    pending, seen = [tensor.grad_fn for tensor in tensors], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if (
                isinstance(node, torch.autograd.function.BackwardCFunction)
                and "GeneratedBackwardFor" not in node.name()
            ):
                return str(node.name())
            pending += (earlier for earlier, _ in node.next_functions)
    return None
