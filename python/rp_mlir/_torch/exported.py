"""A `torch.export.ExportedProgram` as a model."""

from typing import Any

import torch
from torch.export._tree_utils import is_equivalent, reorder_kwargs
from torch.utils._pytree import tree_flatten, tree_unflatten

from .._native import Error
from .capture import active
from .origins import origin_of


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        tracer = active().tracer
        before, tracer.given_origin = tracer.given_origin, origin_of(node)
        try:
            result = super().run_node(node)
        finally:
            tracer.given_origin = before
        # A branch's nodes have origins too.
        return _Interpreter(result).run if isinstance(result, torch.fx.GraphModule) else result


class _Unlifted(torch.nn.Module):  # type: ignore[misc]
    """Its ops keep their origins."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        module = program.module()
        self._modules, self._parameters, self._buffers = module._modules, module._parameters, module._buffers
        constants = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
        self.__dict__.update(constants, graph_module=module)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        module = self.graph_module
        inputs, structure = tree_flatten((arguments, reorder_kwargs(keywords, module._in_spec)))
        if not is_equivalent(structure, module._in_spec, lambda kind, _, other, __: kind == other):
            raise Error(f"the program was exported for the arguments {module._in_spec}, but is given {structure}")
        return tree_unflatten(_Interpreter(module).run(*inputs, enable_io_processing=False), module._out_spec)


def callable_of(model: Any) -> Any:
    return _Unlifted(model) if isinstance(model, torch.export.ExportedProgram) else model
