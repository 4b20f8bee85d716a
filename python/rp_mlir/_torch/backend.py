"""The backend that `torch.compile(model, backend="rp")` finds by its entry point."""

import re
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._options import Options, as_flags
from .graphs import Runner
from .origins import annotate


def _dotted(source: str) -> str:
    """Dynamo's `L['self']._modules['h'][0].weight` is `h.0.weight`."""
    variable, *words = [word for word in re.findall(r"\w+", source) if word not in ("L", "G")] or [""]
    words = [word for word in words if word not in ("_buffers", "_modules", "_parameters", "getattr")]
    return ".".join(words if variable in ("self", "fn", "getattr") else [variable, *words]).removeprefix("self.")


def compile_piece(graph_module: Any, values: Sequence[Any], options: Options | None = None) -> Any:
    as_flags(options or {}, _native.PROGRAM_OPTIONS)
    annotate(graph_module, _dotted)
    nodes = graph_module.graph.find_nodes(op="placeholder")
    names = [_dotted(getattr(getattr(node, "_dynamo_source", None), "name", "")) or node.name for node in nodes]
    return Runner("<torch.compile>", names, options or {}, is_piece=True).compile(graph_module, values)
