"""The structure of the Python package: its layers, and one file for each framework's private interfaces."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rp_mlir as rp

ROOT = Path(__file__).parents[2] / "python"
# By the dotted path within the package. The package itself is "", and a `.pyi` file stands for an extension module.
TREES = {
    ".".join(path.relative_to(ROOT / "rp_mlir").with_suffix("").parts).removesuffix("__init__").strip("."): (
        path,
        ast.parse(path.read_text()),
    )
    for path in (ROOT / "rp_mlir").rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}
FRAMEWORKS = {"jax": "_jax", "jaxlib": "_jax", "torch": "_torch"}
# The layers that only `_frontends` imports.
ON_DEMAND = {*FRAMEWORKS.values(), "_checkpoints"}
# The command's modules that import PyTorch and transformers.
LOADERS = {"_command.budget", "_command.calls", "_command.checkpoint", "_command.tokenizers"}
# Attributes of Python's own library and of NumPy.
OTHER_UNDERSCORES = {"_asdict", "_bit_generator", "_bootstrap", "_fields", "_find_and_load", "_getframe", "_replace"}


def layer_of(module):
    first = module.partition(".")[0]
    if first in ("_command", "__main__"):
        return "command"
    if first == "_checkpoints":
        return first
    return "core" if first in ("_core", "_native") else first if first in FRAMEWORKS.values() else "public"


def is_loader(module):
    return module in LOADERS or layer_of(module) == "_checkpoints"


def imports_in(module, node=None):
    """Yields whether each import is of the package's own, and its dotted name, wherever the statement stands."""
    path, tree = TREES[module]
    package = path.relative_to(ROOT / "rp_mlir").parts[:-1]
    for statement in ast.walk(node or tree):
        if isinstance(statement, ast.Import):
            yield from ((False, alias.name) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            yield from ((False, f"{statement.module}.{alias.name}") for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            source = [*package[: len(package) + 1 - statement.level], *filter(None, [statement.module])]
            for alias in statement.names:
                submodule = ".".join([*source, alias.name])
                yield True, submodule if submodule in TREES else ".".join(source)


def own_imports(module):
    return {name for is_own, name in imports_in(module) if is_own}


def is_private(name):
    return re.fullmatch(r"_[a-zA-Z]\w*", name) is not None and name not in OTHER_UNDERSCORES


def private_attributes(tree):
    """Yields the underscore attributes that are taken from anything but `self`, `cls` or the table of ATen's ops."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "super()", "aten"):
            yield from filter(is_private, [node.attr])
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            yield from filter(is_private, [ast.unparse(node.args[1]).strip("'")])


def test_there_is_no_cycle():
    graphlib.TopologicalSorter({module: own_imports(module) for module in TREES}).prepare()


def test_each_layer_imports_only_from_the_layers_below_it():
    for module in TREES:
        allowed = {"core", layer_of(module), *(ON_DEMAND if module == "_frontends" else ())}
        allowed |= {"_torch"} if layer_of(module) == "_checkpoints" else set()
        allowed |= {"public"} if layer_of(module) == "command" else set()
        assert {layer_of(name) for name in own_imports(module)} <= allowed, module


def test_only_its_front_end_and_the_loaders_import_a_framework():
    for module in TREES:
        packages = {name.partition(".")[0] for is_own, name in imports_in(module) if not is_own}
        allowed = "_torch" if is_loader(module) else layer_of(module)
        assert {FRAMEWORKS[name] for name in packages & FRAMEWORKS.keys()} <= {allowed}, module
        assert is_loader(module) or "transformers" not in packages, module
        assert "rp_mlir" not in packages, f"{module} must use relative imports"


def test_only_front_ends_and_loaders_are_imported_on_demand():
    for module, (_, tree) in TREES.items():
        for function in ast.walk(tree):
            for _, name in imports_in(module, function) if isinstance(function, ast.FunctionDef) else ():
                is_front_end = module == "_frontends" and layer_of(name) in ON_DEMAND
                assert is_front_end or name in LOADERS, module


def test_private_interfaces_stay_in_one_file_for_each_framework():
    for module, (_, tree) in TREES.items():
        if module in ("_checkpoints.private", "_jax.private", "_torch.private"):
            continue
        foreign = [name for is_own, name in imports_in(module) if not is_own]
        assert not [name for name in foreign if name.startswith("jaxlib") or any(map(is_private, name.split(".")))]
        if layer_of(module) in FRAMEWORKS.values() or is_loader(module):
            assert not list(private_attributes(tree)), module


def test_each_alias_of_a_private_interface_exists():
    pytest.importorskip("torch")
    from rp_mlir._torch import private

    assert all(getattr(private, name) is not None for name in private.ALIASES)


def test_importing_the_package_imports_no_framework():
    script = "import sys, rp_mlir; assert not {'jax', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=rp.__path__[0] + "/..")
