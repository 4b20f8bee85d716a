"""Reads saved programs: text, bytecode, and the serialized form of `jax.export`."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._frontends import is_jax_export, jax_reader

Shapes = tuple[tuple[int, ...], ...]

_BYTECODE_MAGIC = b"ML\xefR"


def decode(model: Any) -> Any:
    """Returns the text or the `jax.export.Exported` that some bytes hold. Anything else is returned unchanged."""
    # A program has a function's body, in braces.
    if isinstance(model, os.PathLike) or (isinstance(model, str) and re.fullmatch(r"[^\s{]+", model)):
        raise _native.Error(
            f"'{model}' is not a model or a program. Open a checkpoint with rp.load, or give a program file's contents"
        )
    if not isinstance(model, bytes | bytearray | memoryview):
        return model
    data = bytes(model)
    if _BYTECODE_MAGIC not in data:
        return data.decode("utf-8-sig")
    if text := _native.bytecode_as_text(data):
        return text
    return jax_reader().bytecode_as_text(data) if data.startswith(_BYTECODE_MAGIC) else jax_reader().deserialize(data)


def as_model(model: Any) -> Any:
    """Like `decode`, but turns a `jax.export.Exported` into a JAX function."""
    model = decode(model)
    return jax_reader().function_of(model) if is_jax_export(model) else model


def has_own_sizes(program: Any) -> bool:
    """Whether the program is text that lists symbolic sizes in rp's own way."""
    return isinstance(program, str) and "#rp.size<" in program


def is_symbolic(program: Any) -> bool:
    """Whether program text or an export has inputs whose sizes are not fixed."""
    if is_jax_export(program):
        return not all(isinstance(size, int) for aval in program.in_avals for size in aval.shape)
    return has_own_sizes(program) or (
        "?" in program and "stablehlo." in program and bool(re.search(r"tensor<[0-9x]*\?", program))
    )


def symbolic_text(program: Any) -> str:
    """Returns the text of a program or an export, with its symbolic shapes."""
    return str(jax_reader().symbolic_text(program) if is_jax_export(program) else program)


def shapes_of(arrays: Sequence[Any]) -> Shapes:
    return tuple(tuple(np.shape(array)) for array in arrays)


def text_for(program: Any, shapes: Shapes | None, entry: str | None) -> str:
    """Returns the text of a program or an export. Its symbolic sizes take their values from `shapes`."""
    if is_jax_export(program):
        return str(jax_reader().export_as_text(program, shapes))
    if shapes is None or has_own_sizes(program) or not is_symbolic(program):
        return str(program)
    return str(jax_reader().specialize(program, shapes, entry or "main"))
