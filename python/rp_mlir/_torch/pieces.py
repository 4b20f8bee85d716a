"""Compiles recorded steps for tensors of fixed shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from . import autograd_nodes
from .aot import PieceCompiler
from .functional import as_plain_graph
from .steps import Branch, Slot, graph_of, sources_of


class Piece(NamedTuple):
    """The compiled ops between two points at which the model's Python code needs values. Often that is all ops."""

    compiler: PieceCompiler
    function: Callable[..., Any]
    has_gradients: bool
    # For each result, the others that it is computed from.
    sources: Sequence[Sequence[int]]

    def __call__(self, values: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        with torch.set_grad_enabled(self.has_gradients):
            results: Sequence[torch.Tensor] = self.function(*values)
        if self.has_gradients:
            autograd_nodes.refuse_second_derivative(values, results)
            return autograd_nodes.refuse_source_gradients(results, self.sources)
        return results


def compile_piece(
    compiler: PieceCompiler,
    graph: Branch,
    values: Sequence[torch.Tensor],
    has_gradients: bool,
    roots: Sequence[Any] = (),
    results: Sequence[Slot] = (),
) -> Piece:
    """`roots` lead to the state of custom backward functions. `results` are those of the whole call."""
    if plain := None if has_gradients else as_plain_graph(graph):
        return Piece(compiler, compiler.compile_plain(plain), False, ())
    function = compiler.compile(graph_of(*graph, has_gradients), values, has_gradients, roots)
    return Piece(
        compiler, function, has_gradients, sources_of(graph.steps, results) if has_gradients and results else ()
    )
