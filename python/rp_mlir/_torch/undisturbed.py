"""Lets a loop of calls check a model once, if no code that could change the model runs between the calls.

The checks read all of the model's Python objects, and ask which pages of its weights were written. For one token of a
small model, that takes a third as long as its program.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

# The address and the size in bytes of a tensor.
Span = tuple[int, int]
# For each program that has passed its checks, the span of each argument that is one of the model's own tensors.
Checked = dict[object, Sequence[Span | None]]

_checked = contextvars.ContextVar[Checked | None]("checked", default=None)


@contextlib.contextmanager
def undisturbed(is_certain: bool) -> Iterator[None]:
    """With `is_certain`, only rp's own calls can change a model within this block."""
    token = _checked.set({} if is_certain else None)
    try:
        yield
    finally:
        _checked.reset(token)


def checked() -> Checked:
    """Outside such a block, nothing that is added is kept."""
    known = _checked.get()
    return {} if known is None else known


def is_undisturbed() -> bool:
    return _checked.get() is not None
