"""Precision studies."""

import html
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from . import _native
from ._arrays import to_bytes, types_of
from ._options import SharedOptions, as_flags
from ._tracing import Call, Function, Numbers


@dataclass(frozen=True)
class Report:
    """What rp-sweep prints and writes: `data` is its JSON, and `program` is what a search found."""

    text: str
    html: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    program: str | None = field(repr=False)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox title="Precision study" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def sweep(
    model: Callable[..., object] | str,
    *arguments: Any,
    exponent: Iterable[int] | None = None,
    mantissa: Iterable[int] | None = None,
    formats: Sequence[str] = (),
    tolerance: float | None = None,
    sensitivity: str | None = None,
    profile: str | None = None,
    search: float | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[SharedOptions],
) -> Report:
    """Studies a JAX function or program text on these arguments. The options are rp-sweep's flags."""
    study = {"exponent": exponent, "mantissa": mantissa, "formats": formats, "tolerance": tolerance}
    study |= {"sensitivity": sensitivity, "profile": profile or None, "search": search}
    flags = as_flags({**options, **study}, _native.STUDY_OPTIONS)
    if isinstance(model, str):
        text, name, leaves = model, "<program>", list(arguments)
    else:
        call = Call(Function(model, static_argnums), arguments, {})
        text, name, leaves = call.lower(flags)[0], call.function.name, call.leaves
    program = _native.Program(text, name, flags)
    reports = program.sweep(to_bytes(leaves, types_of(program.inputs), program.advice), name)
    if "warning" in reports:
        warnings.warn(reports["warning"], stacklevel=2)
    return Report(reports["text"], reports["html"], json.loads(reports["json"]), reports.get("program"))
