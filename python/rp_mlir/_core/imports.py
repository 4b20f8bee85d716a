"""Recognizes the objects of optional packages without importing those packages."""

import sys


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is an instance of `module.name`. If nobody has imported the module, it cannot be."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
