"""Which of the user's ops a node comes from: its module, its name and its line."""

import itertools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from .._native import Error

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_numbers = itertools.count()

Line = tuple[str, int]


class Origin(NamedTuple):
    """All the nodes that one op of the user's turns into have the same `number`."""

    number: int
    module: str
    op: str
    line: Line | None

    @property
    def name(self) -> str:
        return f"{self.module}/{self.op}" if self.module else self.op

    def describe(self, message: str) -> str:
        line = f"{self.line[0]}:{self.line[1]}: " if self.line else ""
        return line + message + (f", in the module '{self.module}'" if self.module else "")

    def refuse(self, op: object, why: str = "is not supported") -> Error:
        within = "" if f".{self.op}." in f".{op}." else f", which {self.op} uses,"
        return Error(self.describe(f"{op}{within} {why}"))


def users_line(frames: Iterable[Line]) -> Line | None:
    """Of these frames, innermost first, the first that is neither PyTorch's nor rp's."""
    for file, line in frames:
        if not file.startswith((_OWN, _TORCH, "<eval_with_key")):
            # An installed model's file is known by its place within its package.
            return re.split(r"(?:site|dist)-packages/", file)[-1], line
    return None


def current_line() -> Line | None:
    return users_line((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))


def _found(node: Any, rename: Callable[[str], str]) -> Origin:
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    line = node.meta.get("custom", {}).get("rp_line") or users_line((file, int(n)) for file, n in reversed(frames))
    op = getattr(node.target, "__name__", str(node.target)).split(".")[0]
    return Origin(next(_numbers), rename(modules[-1]) if modules else "", op, line)


def annotate(graph_module: Any, rename: Callable[[str], str]) -> None:
    """Notes each node's origin where PyTorch copies it to all that the node becomes, backward ops too."""
    for part in graph_module.modules():
        if not isinstance(part, torch.fx.GraphModule):
            continue
        for node in part.graph.nodes:
            notes = node.meta.get("custom", {})
            node.meta = {**node.meta, "custom": {**notes, "rp": notes.get("rp") or _found(node, rename)}}
        if part is not graph_module:
            # Only an interpreter passes such notes on.
            part.forward = torch.fx.Interpreter(part).run


def origin_of(node: Any) -> Origin:
    notes: Mapping[str, Origin] = node.meta.get("custom") or {}
    return notes.get("rp") or _found(node, lambda _: "")
