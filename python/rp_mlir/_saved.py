"""Programs as they are saved: text, bytecode, and `jax.export`'s own form. Symbolic shapes take the inputs' sizes."""

import re
from collections.abc import Sequence
from typing import Any

from . import _native
from ._arrays import is_from

Shapes = Sequence[tuple[int, ...]]

_BYTECODE = b"ML\xefR"


def opened(model: Any) -> Any:
    """Bytes as the text or the `jax.export.Exported` that they hold, and anything else as it is."""
    if not isinstance(model, bytes | bytearray | memoryview):
        return model
    data = bytes(model)
    if _BYTECODE not in data:
        return data.decode("utf-8-sig")
    if text := _native.bytecode_as_text(data):
        return text
    from . import _jax_saved

    return _jax_saved.bytecode_as_text(data) if data.startswith(_BYTECODE) else _jax_saved.deserialize(data)


def is_exported(model: object) -> bool:
    return is_from("jax.export", "Exported", model)


def as_model(model: Any) -> Any:
    """As `opened`, but with an export as a JAX function."""
    model = opened(model)
    if not is_exported(model):
        return model
    from . import _jax_saved

    return _jax_saved.function_of(model)


def is_symbolic(program: Any) -> bool:
    """Whether the inputs of program text, or of an export, have sizes that are not fixed."""
    if is_exported(program):
        return not all(isinstance(size, int) for aval in program.in_avals for size in aval.shape)
    return "?" in program and "stablehlo." in program and bool(re.search(r"tensor<[0-9x]*\?", program))


def text_for(program: Any, shapes: Shapes | None, entry: str | None) -> str:
    """The text of a program or an export, for inputs of these shapes or else its own."""
    if not is_exported(program) and (shapes is None or not is_symbolic(program)):
        return str(program)
    from . import _jax_saved

    if is_exported(program):
        return _jax_saved.export_as_text(program, shapes)
    return _jax_saved.specialize(program, shapes or (), entry or "main")
