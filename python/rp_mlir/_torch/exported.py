"""Makes a `torch.export.ExportedProgram` callable, so that it can be recorded like any other model."""

from typing import Any

import torch

from .._native import Error
from .capture import active
from .origins import origin_of
from .private import is_equivalent_spec, reorder_kwargs, share_state, tree_flatten, tree_specs_of, tree_unflatten


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        tracer = active().tracer
        before, tracer.origins.given_origin = tracer.origins.given_origin, origin_of(node)
        try:
            result = super().run_node(node)
        finally:
            tracer.origins.given_origin = before
        # A branch's nodes have origins too.
        return _Interpreter(result).run if isinstance(result, torch.fx.GraphModule) else result


class _ExportedModule(torch.nn.Module):  # type: ignore[misc]
    """Runs an exported program so that each op keeps the origin that the export recorded."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        module = program.module()
        share_state(module, self)
        constants = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
        self.__dict__.update(constants, graph_module=module)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        module = self.graph_module
        in_spec, out_spec = tree_specs_of(module)
        inputs, structure = tree_flatten((arguments, reorder_kwargs(keywords, in_spec)))
        if not is_equivalent_spec(structure, in_spec, lambda kind, _, other, __: kind == other):
            raise Error(f"the program was exported for the arguments {in_spec}, but is given {structure}")
        return tree_unflatten(_Interpreter(module).run(*inputs, enable_io_processing=False), out_spec)


def callable_of(model: Any) -> Any:
    return _ExportedModule(model) if isinstance(model, torch.export.ExportedProgram) else model
