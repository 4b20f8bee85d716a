"""Stand-ins for a layer's number and for a cache, which show whether the layer uses them only to update the cache."""

import contextlib
import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .private import call_module
from .snapshot import LAYER_INDEX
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


@functools.lru_cache(maxsize=256)
def _updated_at(code: types.CodeType, offset: int) -> str | None:
    """If the attribute that is read at `offset` follows `name.update(` and variables alone, returns that name."""
    before = [each for each in dis.get_instructions(code) if each.offset < offset]
    while before and before[-1].opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        before.pop()
    if len(before) < 2 or before[-1].argval != "update" or not before[-2].opname.startswith("LOAD_FAST"):
        return None
    name: str | tuple[str, ...] = before[-2].argval
    return name if isinstance(name, str) else name[-1]


class _NumberAttribute:
    """A class attribute of all modules. No stand-in passes for an `int` everywhere, so only a cache is given one."""

    def __get__(self, module: Any, _: object = None) -> Any:
        if module is None:
            return self
        if LAYER_INDEX not in vars(module):
            raise AttributeError(LAYER_INDEX)
        number, frame = vars(module)[LAYER_INDEX], sys._getframe(1)
        if type(number) is not StandIn:
            return number
        name = _updated_at(frame.f_code, frame.f_lasti)
        return number if name and type(frame.f_locals.get(name)) is StandIn else _use(number)

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[LAYER_INDEX] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[LAYER_INDEX]


@contextlib.contextmanager
def numbers_for_caches_only() -> Iterator[None]:
    setattr(torch.nn.Module, LAYER_INDEX, _NumberAttribute())
    try:
        yield
    finally:
        delattr(torch.nn.Module, LAYER_INDEX)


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
