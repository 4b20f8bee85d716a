"""Reads from a running frame's bytecode what the call that it is making is given."""

import dis
import functools
import types

_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF")


def _before(code: types.CodeType, offset: int) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.offset < offset and each.opname != "PRECALL"]


@functools.lru_cache(maxsize=256)
def updated_at(code: types.CodeType, offset: int) -> str | None:
    """If the attribute that is read at `offset` follows `name.update(` and variables alone, returns that name."""
    before = _before(code, offset)
    while before and before[-1].opname.startswith(_VARIABLE_LOADS):
        before.pop()
    if len(before) < 2 or before[-1].argval != "update" or not before[-2].opname.startswith("LOAD_FAST"):
        return None
    name: str | tuple[str, ...] = before[-2].argval
    return name if isinstance(name, str) else name[-1]


@functools.lru_cache(maxsize=256)
def sole_argument_at(code: types.CodeType, offset: int) -> str | None:
    """If the call at `offset` is `function(name)` for a global function and a variable, returns that name."""
    *_, function, argument = _before(code, offset)
    is_plain = function.opname == "LOAD_GLOBAL" and argument.opname.startswith(_VARIABLE_LOADS)
    return argument.argval if is_plain and isinstance(argument.argval, str) else None
