"""`Origin`, which says what call in the user's code an op comes from: its module, its function and its line."""

import itertools
import os
import re
import sys
import traceback
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from .._native import Error

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
next_number = itertools.count().__next__

Line = tuple[str, int]


class Origin(NamedTuple):
    """All the ops that come from one call in the user's code have the same `number`."""

    number: int
    module: str
    op: str
    line: Line | None
    # Attributes from Dialect/RP/Marks.h, without the prefix `rp.`.
    marks: tuple[str, ...] = ()
    # Whether the call would change the dtype in a 16-bit model, even if it does not in this one.
    is_cast: bool = False

    @property
    def name(self) -> str:
        return f"{self.module}/{self.op}" if self.module else self.op

    def describe(self, message: str) -> str:
        line = f"{self.line[0]}:{self.line[1]}: " if self.line else ""
        return line + message + (f", in the module '{self.module}'" if self.module else "")

    def refuse(self, op: object, why: str = "is not supported") -> Error:
        within = "" if f".{self.op}." in f".{op}." else f", which {self.op} uses,"
        return Error(self.describe(f"{op}{within} {why}"))


def moved(path: str, old: str, new: str) -> str:
    """Returns a module's path with the module `old`, if it lies in that, replaced by `new`."""
    return new + path[len(old) :] if path.startswith(old) and path[len(old) : len(old) + 1] in "./" else path


def users_line(frames: Iterable[Line]) -> Line | None:
    """Returns the first of these frames, innermost first, that belongs to neither PyTorch nor rp."""
    for file, line in frames:
        if not file.startswith((_OWN, _TORCH, "<eval_with_key")):
            # An installed model's file is named by its path within its package.
            return re.split(r"(?:site|dist)-packages/", file)[-1], line
    return None


def current_line() -> Line | None:
    """Returns the model's current line. It ignores the frames of the code that called rp."""
    frames = itertools.takewhile(lambda x: x[0].f_code.co_name != "_call_model", traceback.walk_stack(sys._getframe(1)))
    return users_line((frame.f_code.co_filename, line) for frame, line in frames)


def calling_frames() -> list[tuple[types.CodeType, int]]:
    """Returns the place in the model's code of each running frame, up to the model's call."""
    frames, frame = [], sys._getframe()
    while frame.f_back and frame.f_code.co_name != "_call_model":
        if not frame.f_globals.get("__name__", "").startswith(("rp_mlir", "contextlib", "torch._", "torch.utils")):
            frames.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return frames


def new_origin(module: str, op: str, line: Line | None) -> Origin:
    return Origin(next_number(), module, op, line)


def origin_of(node: Any) -> Origin:
    """Returns the origin that the recording put on an FX node, or else one from the metadata of `torch.export`."""
    notes: Mapping[str, Origin] = node.meta.get("custom") or {}
    if "rp" in notes:
        return notes["rp"]
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    op = getattr(node.target, "__name__", str(node.target)).split(".")[0]
    return new_origin(modules[-1] if modules else "", op, users_line((file, int(n)) for file, n in reversed(frames)))
