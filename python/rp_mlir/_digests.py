"""Digests of a user's metric and batches, which are the same in any process, so that a resumed study knows its own."""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

from ._arrays import bytes_of, to_numpy

_MOST_NESTED = 8


def _parts_of(value: Any, depth: int, is_setting: bool) -> Iterator[Any]:
    """Of a function's settings, lists and dicts are left out: they are likelier to be its notes of earlier calls."""
    yield type(value).__name__.encode()
    children: Any = ()
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        yield repr(value).encode()
    elif hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type):
        array = to_numpy(value)
        yield str(array.shape).encode()
        yield repr(array.tolist()).encode() if array.dtype.hasobject else bytes_of(array)
    elif isinstance(value, types.CodeType):
        children = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, types.FunctionType):
        variables = inspect.getclosurevars(value)
        read = {**variables.globals, **variables.nonlocals}
        own = [x for x in read.values() if getattr(x, "__globals__", value.__globals__) is value.__globals__]
        children = value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).values(), *own
    elif isinstance(value, types.MethodType):
        children = value.__func__, *getattr(value.__self__, "__dict__", {}).values()
    elif isinstance(value, functools.partial):
        children = value.func, value.args, *value.keywords.items()
    elif isinstance(value, tuple) or (isinstance(value, list) and not is_setting):
        children = value
    elif isinstance(value, Mapping) and not is_setting:
        children = value.items()
    elif not is_setting:
        children = getattr(value, "__dict__", {}).values()
    for child in children if depth < _MOST_NESTED else ():
        yield from _parts_of(child, depth + 1, is_setting)


def digest_of(value: object, is_setting: bool = False) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for part in _parts_of(value, 0, is_setting):
        digest.update(part)
    return digest.hexdigest()


def digest_of_function(function: Any) -> str:
    """Of its code, and of the numbers, strings and arrays that it reads."""
    is_plain = inspect.isroutine(function) or isinstance(function, functools.partial)
    return digest_of(function if is_plain else function.__call__, is_setting=True)
