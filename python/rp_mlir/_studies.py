"""Precision studies."""

import html
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from ._arrays import to_bytes, types_of
from ._programs import SharedOptions, check_names, load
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
    tolerance: float = 0.01,
    sensitivity: str | None = None,
    profile: str | None = None,
    search: float | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[SharedOptions],
) -> Report:
    """Studies a JAX function or program text on these arguments. The options are rp-sweep's flags."""
    check_names(options, SharedOptions)
    if isinstance(model, str):
        text, name, leaves = model, "<program>", list(arguments)
    else:
        call = Call(Function(model, static_argnums), arguments, {})
        text, name, leaves = call.lower(options)[0], call.function.name, call.leaves
    program = load(text, name, options)
    has_grid = not formats or exponent is not None or mantissa is not None
    reports = program.sweep(
        to_bytes(leaves, types_of(program.inputs), program.advice),
        name,
        sorted(set(range(2, 9) if exponent is None else exponent)) if has_grid else [],
        sorted(set(range(24) if mantissa is None else mantissa)) if has_grid else [],
        formats.split(",") if isinstance(formats, str) else list(formats),
        options.get("round_at", "all"),
        tolerance if search is None else search,
        sensitivity,
        profile or sensitivity or "f16",
        search is not None,
        options.get("accumulate"),
        options.get("seed", 0),
    )
    if "warning" in reports:
        warnings.warn(reports["warning"], stacklevel=2)
    return Report(reports["text"], reports["html"], json.loads(reports["json"]), reports.get("program"))
