"""Keywords for the compiler's table of options, which has their defaults and parses their values."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict, cast


class SharedOptions(TypedDict, total=False):
    """The types of rp-run's and rp-sweep's flags of these names."""

    accumulate: str | None
    cpu: str | None
    entry: str
    optimize: bool
    precision_model: Literal["cpu", "tpu", "gpu"]
    round_at: str
    seed: int
    threads: int | None
    verify_each: bool


class Options(SharedOptions, total=False):
    """The types of rp-run's flags of these names."""

    round: str | None


def _text(value: object) -> str:
    is_list = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    return ",".join(map(str, cast(Iterable[object], value))) if is_list else str(value)


def as_flags(options: Mapping[str, object], table: Mapping[str, str]) -> dict[str, str]:
    """Each option's value as text, by its name in `table`. None leaves an option out."""
    names = {name.replace("-", "_"): name for name in table}
    if unknown := options.keys() - names.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(names)}")
    return {names[keyword]: _text(value) for keyword, value in options.items() if value is not None}
