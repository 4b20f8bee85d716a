"""Stand-ins for a layer's number and for a cache, which show whether the layer uses them only to update the cache."""

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .bytecode import updated_at
from .snapshot import LAYER_INDEX


def cache_class() -> Any:
    return getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())


def _same(value: Any) -> Any:
    return value


class StandIn:
    """Acts as `value`, and notes that it was used."""

    def __init__(self, value: Any, on_use: Callable[[], None], **own: Any) -> None:
        """To read one of its `own` attributes is no use."""
        vars(self).update(own, _rp_value=value, _rp_on_use=on_use)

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


class CacheWrapper:
    """Stands before a cache, or before None. Its `update` may use a layer's number only to hand it to that cache's."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)


def _takes_stand_in(cache: object) -> bool:
    if isinstance(cache, CacheWrapper):
        return cache.wrapped is None or type(cache.wrapped) is StandIn
    return type(cache) is StandIn


class _NumberAttribute:
    """A class attribute of all modules. No stand-in passes for an `int` everywhere, so only a cache is given one."""

    def __init__(self, on_use: Callable[[], None]) -> None:
        self._on_use, self._thread = on_use, threading.get_ident()

    def __get__(self, module: Any, _: object = None) -> Any:
        if module is None:
            return self
        if LAYER_INDEX not in vars(module):
            raise AttributeError(LAYER_INDEX)
        number, frame = vars(module)[LAYER_INDEX], sys._getframe(1)
        name = updated_at(frame.f_code, frame.f_lasti) if threading.get_ident() == self._thread else None
        if name and _takes_stand_in(frame.f_locals.get(name)) and type(number) is int:
            return StandIn(number, self._on_use, _rp_owner=module)
        self._on_use()
        return number

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[LAYER_INDEX] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[LAYER_INDEX]


def owner_of(number: Any) -> torch.nn.Module | None:
    """If this stands for a module's number, returns that module."""
    return vars(number).get("_rp_owner") if type(number) is StandIn else None


@contextlib.contextmanager
def watching_numbers(on_use: Callable[[], None]) -> Iterator[None]:
    """Calls `on_use` when a module's number is read, unless it goes straight to the `update` of a stand-in."""
    setattr(torch.nn.Module, LAYER_INDEX, _NumberAttribute(on_use))
    try:
        yield
    finally:
        delattr(torch.nn.Module, LAYER_INDEX)
