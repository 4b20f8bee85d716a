"""Remembers the Python state that a model's code can read, to detect a change or to undo one."""

import collections
import contextvars
import dis
import enum
import functools
import gc
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .contents import Contents
from .private import MODULE_CALL_OVERRIDE, no_dispatch_modes, no_torch_function
from .structures import SYMBOLIC_NUMBERS

_MISSING = object()
# transformers gives each layer its number under this name. rp sets it on `Module` while it records a layer.
LAYER_INDEX = "layer_idx"
_COMMON_ATOMS, _PLAIN_CONTAINERS = {type(None), bool, int, str}, {dict, collections.OrderedDict, list, set}
ATOMS = (type(None), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype, torch.dtype)
# The internal state of these packages is not the model's, although a model may replace one of their functions.
_LIBRARIES = {"jax", "mpmath", "numpy", "rp_mlir", "sympy", "torch", *sys.stdlib_module_names} - {"os", "random"}
# Objects from these library modules hold the user's data, so their attributes are followed.
_HOLDERS: tuple[str, ...] = ("argparse", "collections", "functools", "queue", "types", "weakref")
_HOLDERS += ("torch.nn", "torch.optim", "torch.distributions")
_WRAPPERS = (property, types.MappingProxyType)


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES and not (module or "").startswith("torch.nn.")


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the globals that the code uses, and the names that it may use as attributes."""
    used = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    names = frozenset((*code.co_names, *(x for x in code.co_consts if isinstance(x, str))))
    # rp itself sets this one while it records.
    return frozenset(used), names - {MODULE_CALL_OVERRIDE}


class _Variable(NamedTuple):
    """A piece of state that is not an entry of a container, such as a closure cell or a generator's state."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any
    is_same: Callable[[Any, Any], bool] = operator.is_

    def is_unchanged(self) -> bool:
        return self.is_same(self.read(), self.value)


def _contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _assign(holder: object, name: str, value: object) -> None:
    if value is not _MISSING:
        setattr(holder, name, value)
    else:
        delattr(holder, name)


class Snapshot:
    """All the state that can be reached from some objects, and from the globals of the code that has run.

    Entries are compared by identity. That may report a change needlessly, which costs only a new trace.
    """

    def __init__(self) -> None:
        # An iterator's position can be neither compared nor restored.
        self.has_iterator = False
        self._seen: dict[int, object] = {}
        self._contents = Contents()
        self._variables: list[_Variable] = []
        # Python modules and classes. Only the entries that some code mentions by name are tracked.
        self._namespaces: list[Any] = []
        self._names: set[str] = set()
        self._entries: dict[int, tuple[Any, dict[str, Any]]] = {}

    def add_code(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        """Adds the state that this code may read, given its globals. Call it before the code runs."""
        if id(code) in self._seen:
            return
        self._seen[id(code)] = code
        used, names = _names_in(code)
        found = self._note(variables, variables, used)
        new = names - self._names
        self._names |= new
        self.add(*found, *(x for owner in self._namespaces for x in self._note_attributes(owner, new)))

    def add_function(self, function: Any) -> None:
        """Adds a function that will run while no `Watcher` is active."""
        self.add(function)
        if isinstance(function, types.FunctionType):
            self.add_code(function.__code__, function.__globals__)

    def add(self, *roots: object) -> None:
        pending, seen = list(roots), self._seen
        while pending:
            value = pending.pop()
            if (kind := type(value)) in _COMMON_ATOMS or id(value) in seen:
                continue
            if kind in _PLAIN_CONTAINERS and not value:
                # Most objects are a module's empty tables of hooks.
                seen[id(value)] = value
                self._contents.add(value)
            elif not issubclass(kind, ATOMS):
                seen[id(value)] = value
                pending += self._contents_of(value) if kind in _PLAIN_CONTAINERS else self._children_of(value)

    def has_reached(self, value: object) -> bool:
        return id(value) in self._seen

    def can_identify(self, values: Iterable[object]) -> bool:
        """Whether the state holds one of these objects, or its `id`."""
        ids = set(map(id, values))
        entries = chain(self._contents.items, *(known.values() for _, known in self._entries.values()))
        return not (self._seen.keys().isdisjoint(ids) and ids.isdisjoint(x for x in entries if type(x) is int))

    def _note(self, owner: Any, table: Any, names: Iterable[str]) -> list[Any]:
        _, known = self._entries.setdefault(id(owner), (table, {}))
        new = {name: table.get(name, _MISSING) for name in names if name not in known}
        known |= new
        return list(new.values())

    def _note_attributes(self, owner: Any, names: Set[str]) -> list[Any]:
        is_class = isinstance(owner, type)
        table = vars(owner)
        names = names - {LAYER_INDEX} if owner is torch.nn.Module else names
        found = self._note(owner if is_class else table, table, table.keys() & names)
        if not is_library(owner.__module__ if is_class else table.get("__name__")):
            return found
        # The functions in `numpy.random` are methods of one generator, whose state matters.
        owners = (x.__self__ for x in found if isinstance(x, types.MethodType | types.BuiltinMethodType))
        return [x for x in chain(found, owners) if issubclass(type(x), type | types.ModuleType | np.random.RandomState)]

    def _keep(self, read: Callable[[], Any], write: Callable[[Any], object], *is_same: Any) -> list[Any]:
        self._variables.append(_Variable(read, write, read(), *is_same))
        return [] if is_same else [self._variables[-1].value]

    def _children_of(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in SYMBOLIC_NUMBERS:
            return ()
        if issubclass(kind, torch.Tensor):
            return [vars(value)] if vars(value) else []
        if issubclass(kind, type | types.ModuleType):
            self._namespaces.append(value)
            if issubclass(kind, type) and not is_library(value.__module__):
                # Pickling an object adds `__slotnames__` to its class.
                passing = LAYER_INDEX if value is torch.nn.Module else "__slotnames__"
                self._keep(lambda: len(vars(value)) - (passing in vars(value)), bool, operator.eq)
            return *self._note_attributes(value, self._names), *(value.__bases__ if issubclass(kind, type) else ())
        if kind is types.FunctionType:
            if (value.__globals__.get("__name__") or "").startswith("rp_mlir"):
                return []
            return *(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value) or None
        if kind is types.CellType:
            return self._keep(
                functools.partial(_contents_of, value), functools.partial(_assign, value, "cell_contents")
            )
        if issubclass(kind, types.MethodType | types.BuiltinMethodType | staticmethod | classmethod):
            return getattr(value, "__self__", None), getattr(value, "__func__", None)
        if issubclass(kind, functools.partial | functools.partialmethod):
            return value.func, value.args, value.keywords
        if kind is weakref.ref:
            return (value(),)
        if kind in _WRAPPERS:
            return gc.get_referents(value)
        return chain(self._contents_of(value), self._attributes_of(value))

    def _contents_of(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if issubclass(kind, dict | list | set | collections.deque):
            return self._contents.add(value)
        if issubclass(kind, tuple | frozenset):
            return tuple(value)
        if issubclass(kind, np.ndarray | bytearray) and not getattr(getattr(value, "dtype", None), "hasobject", False):
            array = np.asarray(value)
            self._keep(
                array.tobytes, lambda old: np.copyto(array, np.ndarray(array.shape, array.dtype, old)), operator.eq
            )
        elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
            self._keep(value.getstate, value.setstate, operator.eq)
        elif issubclass(kind, np.random.RandomState | np.random.Generator):
            bits = value.bit_generator if issubclass(kind, np.random.Generator) else value._bit_generator
            self._keep(lambda: bits.state, functools.partial(setattr, bits, "state"), _has_same_state)
        elif kind is torch.Generator:
            self._keep(functools.partial(_state_of, value), functools.partial(_set_state, value), operator.eq)
        elif issubclass(kind, threading.local):
            return self._keep(lambda: value.__dict__, bool)
        elif kind is contextvars.ContextVar:
            return self._keep(lambda: value.get(_MISSING), bool)
        elif issubclass(kind, Iterator) and not hasattr(kind, "write"):
            self.has_iterator = True
        return ()

    def _attributes_of(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        module = str(kind.__module__)
        if is_library(module) and not (module.startswith(_HOLDERS) or issubclass(kind, torch.nn.Module)):
            return
        if kind.__dictoffset__ and type(attributes := object.__getattribute__(value, "__dict__")) is dict:
            yield attributes
        if is_library(module):
            return
        yield kind
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    read = functools.partial(getattr, value, name, _MISSING)
                    yield from self._keep(read, functools.partial(_assign, value, name))

    def is_unchanged(self) -> bool:
        return (
            self._contents.is_unchanged()
            and _native.hold_entries(self._entries.values(), _MISSING)
            and all(is_same(read(), value) for read, _, value, is_same in self._variables)
        )

    def restore(self) -> None:
        if self.is_unchanged():
            return
        self._contents.restore()
        for owner, (table, known) in self._entries.items():
            for name, old in known.items():
                if table.get(name, _MISSING) is old:
                    continue
                if not isinstance(table, dict):
                    _assign(self._seen[owner], name, old)
                elif old is _MISSING:
                    del table[name]
                else:
                    table[name] = old
        for variable in self._variables:
            if not variable.is_unchanged():
                variable.write(variable.value)


def _state_of(generator: torch.Generator) -> bytes:
    with no_torch_function(), no_dispatch_modes():
        return bytes(generator.get_state().numpy())


def _set_state(generator: torch.Generator, state: bytes) -> None:
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _has_same_state(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_has_same_state(value, second[key]) for key, value in first.items())
    return bool(np.array_equal(first, second))
