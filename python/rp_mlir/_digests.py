"""Digests of a custom metric and of its batches. They are the same in any process, so `resume` can detect a change."""

import copyreg
import functools
import hashlib
import inspect
import io
import os
import pickle
import site
import sys
import sysconfig
import threading
import types
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._arrays import bytes_of, to_numpy
from ._native import Error

_MOST_NESTED = 8
_SCALARS = type(None), bool, int, float, complex, str, bytes
_LOCKS = type(threading.Lock()), type(threading.RLock())
_LIBRARY_FOLDERS = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)


def _parts_of(value: Any, depth: int, is_setting: bool) -> Iterator[Any]:
    """With `is_setting`, mutable objects are left to `digest_of_state`. Saved studies hold digests of these parts."""
    yield type(value).__name__.encode()
    children: Any = ()
    if isinstance(value, _SCALARS):
        yield repr(value).encode()
    elif _is_array(value):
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
    """A digest of the function's code, and of the numbers, strings, tuples and arrays that it reads."""
    is_plain = inspect.isroutine(function) or isinstance(function, functools.partial)
    return digest_of(function if is_plain else function.__call__, is_setting=True)


def _is_library(module_name: str | None) -> bool:
    """Whether the module is part of Python, of rp or of an installed package. Their own variables are not followed."""
    package = (module_name or "").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None)
    if path is None:
        return package in sys.stdlib_module_names
    return __name__.startswith(f"{package}.") or any(path.startswith(each + os.sep) for each in _LIBRARY_FOLDERS)


def _names_in(code: types.CodeType) -> list[str]:
    """The names of the globals and attributes that the code uses, also in its nested functions."""
    nested = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names_in(each)]
    return list(dict.fromkeys([*code.co_names, *nested]))


def _variables_of(function: types.FunctionType) -> dict[str, Any]:
    """What the function reads besides its arguments. For a module of the user's, that is the attributes it names."""
    code, names = function.__code__, _names_in(function.__code__)
    variables = dict(inspect.getclosurevars(function).nonlocals)
    if _is_library(_defining_module(function)):
        return variables
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__} | variables
    pending, modules = list(variables.items()), set()
    for path, value in pending:
        if isinstance(value, types.ModuleType) and not _is_library(value.__name__) and value not in modules:
            modules.add(value)
            pending += [(f"{path}.{name}", vars(value)[name]) for name in names if name in vars(value)]
    defaults = {"defaults": (function.__defaults__, *(function.__kwdefaults__ or {}).values())}
    return dict(pending) | vars(function) | defaults | {"code": code}


class _StateHasher:
    """Hashes everything that a function can reach, without calling it."""

    def __init__(self, function: Any) -> None:
        self._globals = getattr(function, "__globals__", None)
        # Whether anything was found that `digest_of_function` does not cover.
        self.has_state = False

    def digest(self, root: Any, root_path: str, visited: ChainMap[int, tuple[int, Any]]) -> bytes:
        """`visited` numbers the objects by their ids, and keeps them alive so that no id is reused."""
        digest, pending, count = hashlib.blake2b(digest_size=8), [(root_path, root)], 0
        while pending:
            path, value = pending.pop()
            if id(value) in visited:
                digest.update(b"repeat %d;" % visited[id(value)][0])
                continue
            if not isinstance(value, (*_SCALARS, tuple)):
                visited[id(value)] = (count := count + 1), value
            try:
                summary, children = self._split(value, path, visited)
            except (TypeError, pickle.PicklingError) as error:
                raise Error(
                    f"resume cannot tell whether the metric has changed, because '{path}' holds a "
                    f"{type(value).__name__}, which cannot be hashed ({error}). Create that object inside the metric, "
                    "or leave out resume"
                ) from None
            digest.update(f"{type(value).__name__} {summary!r} {len(children)};".encode())
            pending += children
        return digest.digest()

    def _split(self, value: Any, path: str, visited: ChainMap[int, Any]) -> tuple[object, list[tuple[str, Any]]]:
        """Returns a summary of the value itself, and the values in it, each with a name for error messages."""

        def parts(values: Iterable[Any]) -> list[tuple[str, Any]]:
            return [(path, each) for each in values]

        if isinstance(value, _SCALARS):
            return value, []
        if isinstance(value, types.ModuleType):
            self.has_state |= not _is_library(value.__name__)
            return value.__name__, []
        if isinstance(value, tuple):
            return None, parts(value)
        if isinstance(value, types.CodeType):
            return value.co_code, parts([value.co_consts, value.co_names])
        if isinstance(value, types.MethodType):
            return None, parts([value.__func__, value.__self__])
        if isinstance(value, types.BuiltinFunctionType):
            return value.__name__, parts([] if isinstance(value.__self__, type) else [value.__self__])
        if isinstance(value, type):
            return value.__qualname__, [] if _is_library(value.__module__) else self._members_of(value)
        # A wrapper such as `functools.cache` or `jax.jit` holds caches, which differ between processes.
        if callable(value) and hasattr(value, "__wrapped__") and _is_library(_defining_module(value)):
            self.has_state |= not _is_library(getattr(value, "__module__", None))
            return None, parts([value.__wrapped__])
        if isinstance(value, types.FunctionType):
            self.has_state |= value.__globals__ is not self._globals and not _is_library(value.__module__)
            return value.__name__, list(_variables_of(value).items())
        if _is_array(value):
            return digest_of(value), []
        self.has_state = True
        if isinstance(value, set | frozenset):
            # The order of a set differs between processes.
            return sorted(self.digest(each, path, visited.new_child()) for each in value), []
        return None, parts(_contents_of(value))

    def _members_of(self, kind: type) -> list[tuple[str, Any]]:
        """A class's bases, methods and variables, without the entries that Python adds for its own use."""
        self.has_state = True
        members = [(kind.__name__, base) for base in kind.__bases__]
        for name, member in vars(kind).items():
            if isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc_")):
                members.append((f"{kind.__name__}.{name}", member))
        return members


def _defining_module(wrapper: Any) -> str | None:
    """The module of the wrapper's own code. Its `__module__` is copied from the function that it wraps."""
    return getattr(wrapper, "__globals__", {}).get("__name__") or type(wrapper).__module__


def _contents_of(value: Any) -> Iterable[Any]:
    """The values that make up an object, as pickle would save them."""
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, types.MappingProxyType):
        return value.items()
    # A lock, or a file that is open only for writing, cannot affect a score.
    if isinstance(value, _LOCKS) or (isinstance(value, io.IOBase) and not value.readable()):
        return []
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if isinstance(reduced, str):
        return [reduced]
    # The arguments and the state are followed by iterators over a list's items and a dict's.
    return [type(value), *reduced[1:3], *(item for items in reduced[3:5] for item in items or ())]


def digest_of_state(function: Any) -> str:
    """A digest of the lists, dicts and objects that the function can reach. It is empty if there are none."""
    hasher = _StateHasher(function)
    digest = hasher.digest(function, "metric", ChainMap())
    return digest.hex() if hasher.has_state else ""
