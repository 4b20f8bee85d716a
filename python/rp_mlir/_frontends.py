"""Decides which front end a model or an array belongs to, and imports that front end on demand.

No other module imports a front end, so `import rp_mlir` imports neither JAX nor PyTorch.
"""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np

from ._core.arrays import NUMPY, ArrayLibrary
from ._core.compiled import ResidentPrograms
from ._core.imports import is_instance
from ._core.lowered import Lowerer, TensorScale, WeightPart
from ._core.options import Names, Numbers, Options
from ._native import Error

OLDEST_TORCH = "2.14"

Tree = TypeVar("Tree")
# Runs a model on the positional and keyword arguments of a call.
Jitted = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]


def _is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def _is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def _is_jax_array(value: object) -> bool:
    return is_instance(value, "jax", "Array")


def is_jax_export(value: object) -> bool:
    return is_instance(value, "jax.export", "Exported")


def _one_of_each_type(values: Sequence[Any]) -> list[Any]:
    return list({type(value): value for value in values}.values())


@functools.cache
def _torch_library() -> ArrayLibrary:
    from ._torch.arrays import TORCH

    return TORCH


@functools.cache
def _jax_library() -> ArrayLibrary:
    from ._jax.arrays import JAX

    return JAX


def library_of(value: object) -> ArrayLibrary:
    """Returns the library that converts this value. NumPy's takes whatever is not a framework's array."""
    if type(value) is np.ndarray:
        return NUMPY
    return _torch_library() if _is_tensor(value) else _jax_library() if _is_jax_array(value) else NUMPY


def result_library(arguments: Sequence[object]) -> ArrayLibrary:
    """Results are PyTorch's if any argument is, or else JAX's if any argument is, or else NumPy's."""
    examples = _one_of_each_type(arguments)
    if any(map(_is_tensor, examples)):
        return _torch_library()
    return _jax_library() if any(map(_is_jax_array, examples)) else NUMPY


def traceable_round(x: object) -> Callable[[Any, str, int | None], Any] | None:
    """Returns `rp.round` as an op of the framework that may be tracing or differentiating `x`, if there is one."""
    if _is_tensor(x):
        from ._torch.rounding import round as round_tensor

        return round_tensor
    if is_instance(x, "jax.core", "Tracer"):
        from ._jax.rounding import round as round_tracer

        return round_tracer
    return None


@functools.cache
def _torch_flattener() -> Callable[[object], list[Any]]:
    from ._torch.arrays import leaves_of

    return leaves_of


def _torch_leaves(structure: object) -> list[Any]:
    return _torch_flattener()(structure)


def _has_tensors(leaves: Sequence[Any]) -> bool:
    if any(_is_tensor(leaf) or _is_module(leaf) for leaf in leaves):
        return True
    # A dataclass or a cache is not a pytree, so its fields are searched too.
    fields = [vars(x) for x in leaves if hasattr(x, "__dict__") and not (callable(x) or hasattr(x, "dtype"))]
    return bool(fields) and any(map(_is_tensor, _torch_leaves(fields)))


def holds_tensors(structure: object) -> bool:
    """Whether the structure holds a PyTorch tensor or module."""
    return bool(sys.modules.get("torch")) and _has_tensors(_one_of_each_type(_torch_leaves(structure)))


def is_torch_call(model: object, arguments: object) -> bool:
    """Whether the PyTorch front end takes this call. Otherwise the JAX front end does.

    A plain function is PyTorch's if it is given a tensor or a module. It is also PyTorch's if it is given no NumPy
    array, and PyTorch has been imported but JAX has not.
    """
    if not sys.modules.get("torch"):
        return False
    owner = getattr(model, "__self__", model)
    if _is_module(owner) or is_instance(owner, "torch.export", "ExportedProgram"):
        return True
    leaves = _one_of_each_type(_torch_leaves(arguments))
    if not _has_tensors(leaves):
        return not (sys.modules.get("jax") or any(isinstance(leaf, np.ndarray) for leaf in leaves))
    if any(map(_is_jax_array, leaves)):
        raise Error("the arguments hold both PyTorch's tensors and JAX's arrays; pass the arrays of one framework")
    return True


def _check_torch_version() -> None:
    """Tracing needs a recent PyTorch, while converting tensors does not."""
    found = sys.modules["torch"].__version__
    if found < f"{OLDEST_TORCH}.dev0":
        raise Error(f"rp needs PyTorch {OLDEST_TORCH} or later to read a model, but this is PyTorch {found}")


def as_loaded(model: Any) -> Any:
    """Turns a quantized model from `from_pretrained`, or its method, into what `rp.load` gives. Others are returned."""
    owner = getattr(model, "__self__", model)
    if not _is_module(owner):
        return model
    from ._torch.stored import is_foreign

    if not any(map(is_foreign, owner.modules())):
        return model
    from ._checkpoints.pretrained import as_loaded

    return as_loaded(owner) if owner is model else getattr(as_loaded(owner), model.__name__)


def jit(
    model: Any, is_torch: bool, options: Options, static: tuple[Numbers, Names], residents: ResidentPrograms
) -> Jitted:
    if is_torch:
        _check_torch_version()
        from ._torch.jit import Jitted as TorchJitted

        return TorchJitted(as_loaded(model), options, residents)
    from ._jax.tracing import Jitted as JaxJitted

    return JaxJitted(model, options, *static, residents)


def can_generate(model: object) -> bool:
    return is_instance(model, "transformers.generation.utils", "GenerationMixin")


def generator(model: Any, options: Options, residents: ResidentPrograms, is_plain: bool = False) -> Callable[..., Any]:
    _check_torch_version()
    from ._torch.generation import generator

    return generator(as_loaded(model), options, residents, is_plain)


def greedy_writer(model: Any, options: Any, residents: ResidentPrograms) -> Callable[..., tuple[Any, Any]]:
    """Returns `_torch.generation.write_greedily` for this model."""
    from ._torch.generation import write_greedily

    return functools.partial(write_greedily, generator(model, options, residents, is_plain=True))


def are_tokens(value: Any) -> TypeGuard[Any]:
    """Whether this is a PyTorch vector or matrix of integers."""
    return _is_tensor(value) and value.ndim in (1, 2) and not (value.is_floating_point() or value.is_complex())


def lowerer(
    model: Any, is_torch: bool, options: Mapping[str, Any], static: tuple[Numbers, Names], is_measured: bool
) -> Lowerer:
    if is_torch:
        _check_torch_version()
        from ._torch.whole_model import TorchLowerer

        return TorchLowerer(as_loaded(model), options, is_measured)
    from ._jax.tracing import JaxLowerer

    return JaxLowerer(model, options, *static)


def _missing_package(error: ModuleNotFoundError, function: str = "load") -> Error:
    return Error(f"rp.{function} needs the package {error.name}: pip install 'rp-mlir[transformers]'")


def load(source: str, dtype: Any, activations: bool) -> Any:
    try:
        from ._checkpoints.loading import load
    except ModuleNotFoundError as error:
        raise _missing_package(error) from error
    _check_torch_version()
    return load(source, dtype, activations)


def fitting(model: object, resume: str | None, must_be_savable: bool) -> Any:
    if not _is_module(model):
        raise Error(f"rp.fit takes a torch.nn.Module, not a {type(model).__name__}")
    try:
        from ._checkpoints.fitting.client import Fitting
    except ModuleNotFoundError as error:
        raise _missing_package(error, "fit") from error
    _check_torch_version()
    return Fitting(as_loaded(model), resume, must_be_savable)


def save(model: object, folder: str, tokenizer: Any, max_shard_size: int | str) -> None:
    if not _is_module(model):
        raise Error(f"rp.save takes the module that rp.fit or rp.load gave, not a {type(model).__name__}")
    try:
        from ._checkpoints.saving.files import save
    except ModuleNotFoundError as error:
        raise _missing_package(error, "save") from error
    save(as_loaded(model), folder, tokenizer, max_shard_size)


def gguf_reader() -> Any:
    """Returns the module that reads a GGUF file's config and tokenizer."""
    try:
        from ._checkpoints import gguf_metadata
    except ModuleNotFoundError as error:
        raise _missing_package(error) from error
    return gguf_metadata


def checkpoint_facts(model: Any) -> tuple[list[TensorScale], list[WeightPart]]:
    """Returns what the program of a model from `rp.load` does not show. Any other model has no such facts."""
    owner = getattr(model, "__self__", model)
    if not _is_module(owner):
        return [], []
    from ._torch.stored import StoredTensors

    if not any(isinstance(part, StoredTensors) for part in owner.modules()):
        return [], []
    from ._checkpoints.facts import tensor_scales, weight_parts

    return list(tensor_scales(owner)), list(weight_parts(owner))


def joined_experts(model: Any) -> dict[str, Any]:
    """Returns, by name, the modules of a PyTorch model that hold all their experts in one tensor."""
    from ._torch.stored import is_joined_experts

    return {name: module for name, module in model.named_modules() if is_joined_experts(module)}


def precision_of(model: Any) -> object:
    """Returns the dtype in which a PyTorch module computes, or None."""
    if not _is_module(getattr(model, "__self__", model)):
        return None
    from ._torch.widening import precision_of

    return precision_of(model)


def widened_copy(model: Any) -> Any:
    """Returns an f32 copy of a PyTorch module that has 16-bit weights and can be copied. Otherwise it returns None."""
    if not _is_module(model):
        return None
    from ._torch.widening import widened_copy

    return widened_copy(as_loaded(model))


def has_narrow_jax_arrays(model: object, arguments: object) -> bool:
    if isinstance(model, str) or is_torch_call(model, arguments):
        return False
    from ._jax.tracing import has_narrow_arrays

    return has_narrow_arrays(arguments)


def in_precision_of(model: object, arguments: Tree) -> Tree:
    """Converts the float arrays to the dtype of a module's parameters. For a function, it widens them to f32."""
    if is_torch_call(model, arguments):
        from ._torch.widening import in_precision_of

        return in_precision_of(model, arguments)
    if isinstance(model, str | bytes | bytearray) or is_jax_export(model):
        return arguments
    from ._jax.tracing import widen_arrays

    return widen_arrays(arguments)


def jax_reader() -> Any:
    """Returns the module that reads the saved programs which need jaxlib."""
    from ._jax import saved

    return saved
