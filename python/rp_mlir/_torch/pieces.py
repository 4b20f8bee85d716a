"""Compiles recorded steps for tensors of fixed shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from . import autograd_nodes
from .aot import PieceCompiler
from .functional import as_plain_graph, without_mutation
from .steps import Branch, Slot, expanded, graph_of, reach_of, sources_of


class Piece(NamedTuple):
    """The compiled ops between two points at which the model's Python code needs values. Often that is all ops."""

    compiler: PieceCompiler
    function: Callable[..., Any]
    has_gradients: bool
    # For each result, the others that it is computed from.
    sources: Sequence[Sequence[int]]
    # For each result, the inputs that it is computed from, if that is known.
    reach: Sequence[frozenset[int]] = ()

    def __call__(self, values: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        with torch.set_grad_enabled(self.has_gradients):
            results: Sequence[torch.Tensor] = self.function(*values)
        if self.has_gradients:
            if self.reach:
                autograd_nodes.drop_unreached_gradients(values, results, self.reach)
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
    sources = sources_of(graph.steps, results) if has_gradients and results else ()
    has_choice = has_gradients and len(graph.outputs) > 1
    functional = without_mutation(graph._replace(steps=expanded(graph.steps))) if has_choice else None
    return Piece(compiler, function, has_gradients, sources, reach_of(functional) if functional else ())
