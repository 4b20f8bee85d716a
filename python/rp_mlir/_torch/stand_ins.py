"""Stand-ins for a layer's number and for a cache, which show whether the layer uses them only to update the cache."""

import operator
import sys
from collections.abc import Callable
from typing import Any

from .private import (
    call_module,
)
from .steps import replace


def cache_class() -> Any:
    return getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())


def _same(value: Any) -> Any:
    return value


class StandIn:
    """Acts as `value`, and notes that it was used."""

    def __init__(self, value: Any, on_use: Callable[[], None], update: Callable[..., Any] | None = None) -> None:
        vars(self).update({"_rp_value": value, "_rp_on_use": on_use}, **{"update": update} if update else {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(value_of(self))

    def __getattr__(self, name: str) -> Any:
        return getattr(_use(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_use(self), name, value)

    def __reduce_ex__(self, _: Any) -> Any:
        return _same, (_use(self),)


def value_of(stand_in: StandIn) -> Any:
    """Returns what it stands for, without counting as a use."""
    return vars(stand_in)["_rp_value"]


def _use(stand_in: StandIn) -> Any:
    vars(stand_in)["_rp_on_use"]()
    return value_of(stand_in)


def _add_operators() -> None:
    def forward(function: Any, is_reflected: bool = False) -> Any:
        return lambda self, *rest: function(*rest, _use(self)) if is_reflected else function(_use(self), *rest)

    binary = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
    for name in (*binary, "eq", "ne", "lt", "le", "gt", "ge", "neg", "index", "getitem", "setitem", "contains"):
        setattr(StandIn, f"__{name}__", forward(getattr(operator, f"__{name}__")))
    for name in binary:
        setattr(StandIn, f"__r{name}__", forward(getattr(operator, f"__{name}__"), is_reflected=True))
    for function in (abs, bool, divmod, float, format, hash, int, iter, len, repr, round, str):
        setattr(StandIn, f"__{function.__name__}__", forward(function))


_add_operators()


def update_cache(cache: Any, arguments: Any, keywords: Any) -> Any:
    return cache.update(*arguments, **keywords)


def with_stand_ins(arguments: Any, keywords: Any, make: Callable[[Any], StandIn]) -> tuple[Any, Any]:
    def swap(x: Any) -> Any:
        return make(x) if isinstance(x, cache_class()) else x

    return tuple(map(swap, arguments)), {key: swap(x) for key, x in keywords.items()}


def run_after_updates(layer: Any, arguments: Any, keywords: Any, updated: list[Any]) -> Any:
    """Runs a layer whose first updates of the cache have been made already, and gave these results."""

    def stand_in(cache: Any) -> StandIn:
        return StandIn(cache, lambda: None, lambda *a, **k: updated.pop(0) if updated else update_cache(cache, a, k))

    arguments, keywords = with_stand_ins(arguments, keywords, stand_in)
    return replace(call_module(layer, *arguments, **keywords), StandIn, value_of)
