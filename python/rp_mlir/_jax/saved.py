"""Reads StableHLO bytecode and the programs of `jax.export`, and makes symbolic shapes static."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from .._core.arrays import Bytes
from .._native import Error
from . import lowering, private

# The export behind each result of `function_of`.
EXPORTS: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise Error(f"{what}: {error.__cause__ or error}") from None


def bytecode_as_text(data: bytes) -> str:
    with _reporting("the bytecode cannot be read"), private.make_ir_context() as context:
        module: Any = private.read_portable_artifact(data, context)
        return str(module.operation.get_asm(enable_debug_info=True))


def deserialize(data: bytes) -> Any:
    with _reporting("jax.export's serialized form cannot be read"):
        return jax.export.deserialize(bytearray(data))


def function_of(exported: Any) -> Callable[..., Any]:
    """Returns an export as a JAX function, whatever platform it was exported for."""
    unchecked = (*exported.disabled_safety_checks, jax.export.DisabledSafetyCheck.platform())
    call = dataclasses.replace(exported, disabled_safety_checks=unchecked).call

    def function(*arguments: Any, **keywords: Any) -> Any:
        return call(*arguments, **keywords)

    function.__name__ = exported.fun_name
    EXPORTS[function] = exported
    return function


def _check_count(wanted: int, shapes: Sequence[object]) -> None:
    if wanted != len(shapes):
        raise Error(f"the program expects {wanted} inputs, but found {len(shapes)}")


def _on_leaves(exported: Any) -> Any:
    def flat(*leaves: Any) -> Any:
        arguments, keywords = jax.tree.unflatten(exported.in_tree, leaves)
        return function_of(exported)(*arguments, **keywords)

    return jax.jit(flat, keep_unused=True)


def symbolic_text(exported: Any, are_weights: Sequence[bool] = (), constants: list[Bytes] | None = None) -> str:
    """Returns an export's text with its symbolic shapes. The other arguments are as in `lowering.text_of`."""
    with _reporting("the export cannot be read"), jax.enable_x64(), private.make_ir_context():
        types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in exported.in_avals]
        checks = exported.disabled_safety_checks
        again = jax.export.export(_on_leaves(exported), platforms=["cpu"], disabled_checks=checks)(*types)
        return lowering.module_text(ir.Module.parse(again.mlir_module()), are_weights, constants)


def export_as_text(exported: Any, shapes: Sequence[tuple[int, ...]] | None) -> str:
    """Returns an export's text for these shapes, or for its own. Its inputs are the leaves of its arguments."""
    shapes = [aval.shape for aval in exported.in_avals] if shapes is None else shapes
    _check_count(len(exported.in_avals), shapes)

    with _reporting("the inputs do not fit the export"), jax.enable_x64():
        types = [jax.ShapeDtypeStruct(shape, aval.dtype) for shape, aval in zip(shapes, exported.in_avals, strict=True)]
        return lowering.text_of(lowering.lower(_on_leaves(exported).trace(*types), "cpu"), ())


def specialize(text: str, shapes: Sequence[tuple[int, ...]], entry: str) -> str:
    """Returns StableHLO text that has symbolic shapes with the static ones that follow from these inputs."""
    if "!quant." in text:
        raise Error("a program with quantized types needs static shapes, because jaxlib cannot specialize it")
    with private.make_ir_context(), ir.Location.unknown():
        with _reporting("the program cannot be read"):
            module = ir.Module.parse(text)
            main: Any = ir.SymbolTable(module.operation)[entry]
        _check_count(len(main.arguments), shapes)
        for number, (argument, shape) in enumerate(zip(main.arguments, shapes, strict=True)):
            old = argument.type
            sizes = zip(old.shape, shape, strict=False)
            if old.rank != len(shape) or any(own != size and not old.is_dynamic_size(own) for own, size in sizes):
                raise Error(f"input {number}: expected {old}, but found the shape {shape}")
            argument.set_type(ir.RankedTensorType.get(shape, old.element_type))
            with ir.InsertionPoint.at_block_begin(main.entry_block):
                cast: Any = stablehlo.ConvertOp(old, argument)
            argument.replace_all_uses_except(cast.result, cast.operation)
        signature = ir.FunctionType.get([argument.type for argument in main.arguments], main.type.results)
        main.attributes["function_type"] = ir.TypeAttr.get(signature)
        return str(lowering.resolvable(module).operation.get_asm(enable_debug_info=True))
