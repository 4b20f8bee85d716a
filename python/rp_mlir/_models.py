"""Takes a model to its framework's front end."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack, cast, overload

import numpy as np

from . import _jax_tracing, _native, _saved
from ._arrays import Bytes, TensorType, from_bytes, is_from
from ._lowered import Lowered
from ._options import Names, Numbers, Options, as_flags, without_weights
from ._programs import Recent, compile, shapes_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def is_torch_model(model: object) -> bool:
    owner = getattr(model, "__self__", model)
    return is_from("torch.nn", "Module", owner) or is_from("torch.export", "ExportedProgram", owner)


def _kinds_of_arrays(given: object) -> tuple[bool, bool]:
    """Whether there is a tensor of PyTorch's, and an array of JAX's."""
    if "torch" not in sys.modules:
        return False, False
    leaves = sys.modules["torch.utils._pytree"].tree_leaves(given)
    kinds = {type(leaf): leaf for leaf in leaves}.values()
    has_jax = any(is_from("jax", "Array", leaf) for leaf in kinds)
    if any(is_from("torch", "Tensor", leaf) or is_from("torch.nn", "Module", leaf) for leaf in kinds):
        return True, has_jax
    # A dataclass or a cache is no pytree.
    fields = [
        vars(leaf) for leaf in kinds if hasattr(leaf, "__dict__") and not (callable(leaf) or hasattr(leaf, "dtype"))
    ]
    return any(is_from("torch", "Tensor", x) for x in sys.modules["torch.utils._pytree"].tree_leaves(fields)), has_jax


def is_torch_call(model: object, given: object) -> bool:
    """A function is PyTorch's if it is given a tensor, or if JAX has not even been imported."""
    if is_torch_model(model):
        return True
    has_tensors, has_jax = _kinds_of_arrays(given)
    if has_tensors and has_jax:
        raise _native.Error("the arguments hold both PyTorch's tensors and JAX's arrays; give a function those of one")
    if has_tensors or "torch" not in sys.modules or sys.modules.get("jax"):
        return has_tensors
    return not any(isinstance(leaf, np.ndarray) for leaf in sys.modules["torch.utils._pytree"].tree_leaves(given))


@overload
def jit(
    function: Callable[Parameters, Result],
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    **options: Unpack[Options],
) -> Callable[Parameters, Result]: ...
@overload
def jit(function: object, **options: Unpack[Options]) -> Callable[..., Any]: ...
def jit(
    function: Any,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    **options: Unpack[Options],
) -> Callable[..., Any]:
    """Runs a JAX function or export, or a PyTorch module, function or exported program, on rp.

    It compiles again when `jax.jit` would, or when anything that a PyTorch model's code reads has changed, other than
    a tensor's values. A donated argument is left as it is.
    """
    as_flags(options, _native.PROGRAM_OPTIONS)
    function = _saved.as_model(function)
    if isinstance(function, str):
        return compile(function, **options)

    @functools.cache
    def for_torch() -> Any:
        from ._torch.jitted import Jitted

        return Jitted(function, options)

    @functools.cache
    def for_jax() -> _jax_tracing.Jitted:
        return _jax_tracing.Jitted(_jax_tracing.Function(function, static_argnums, static_argnames), options)

    def run(*arguments: Any, **keywords: Any) -> Any:
        return (for_torch if is_torch_call(function, (arguments, keywords)) else for_jax)()(arguments, keywords)

    return functools.update_wrapper(run, function, updated=())


def split_keywords(
    model: Any, given: Mapping[str, Any], table: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's keywords, and the options.

    The model's are those that it names, or that hold tensors. Many models take any, and would hide a mistyped option.
    """
    function = getattr(model, "forward", model)
    others = {key: value for key, value in given.items() if key.replace("_", "-") not in table}
    named = inspect.signature(function).parameters if others and callable(function) else ()
    keywords = {key: value for key, value in others.items() if key in named or _kinds_of_arrays(value)[0]}
    return keywords, {key: value for key, value in given.items() if key not in keywords}


def _is_narrow(array: Any) -> bool:
    import jax

    return hasattr(array, "dtype") and jax.numpy.issubdtype(array.dtype, np.floating) and array.dtype.itemsize < 4


def has_narrow_jax_arrays(model: object, given: object) -> bool:
    if isinstance(model, str) or is_torch_call(model, given):
        return False
    import jax

    return any(map(_is_narrow, jax.tree.leaves(given)))


def widened_copy(model: Any) -> Any:
    """A PyTorch module as `float()` would make it, if it has weights of 16 bits and can be copied. Otherwise None."""
    if not is_from("torch.nn", "Module", model):
        return None
    narrow = [x for x in (*model.parameters(), *model.buffers()) if x.is_floating_point() and x.itemsize == 2]
    try:
        return copy.deepcopy(model).float() if narrow else None
    except (TypeError, RuntimeError):
        return None


def in_precision_of(model: object, given: Result) -> Result:
    """With its float arrays in the type of a module's parameters, and for any other model in f32 at least."""
    if is_torch_call(model, given):
        torch = sys.modules["torch"]
        held: Any = getattr(getattr(model, "__self__", model), "parameters", list)()
        own = next((x.dtype for x in held if x.is_floating_point()), None)

        def tensor(x: Any) -> Any:
            return x.to(own or (x.dtype if x.itemsize >= 4 else torch.float32)) if x.is_floating_point() else x

        return cast(Result, torch.utils._pytree.tree_map_only(torch.Tensor, tensor, given))
    if isinstance(model, str | bytes | bytearray) or _saved.is_exported(model):
        return given
    import jax

    return cast(Result, jax.tree.map(lambda x: x.astype(np.float32) if _is_narrow(x) else x, given))


class Lowerer:
    """Gives a model's program for each call, and lowers the model once for each kind of call."""

    def __init__(self, model: Any, static: Numbers, options: Mapping[str, Any], is_measured: bool = True) -> None:
        """A model that `is_measured` must not be left in training mode."""
        self._is_measured = is_measured
        self.model, self.static, self._options = _saved.as_model(model), static, options
        # What is left for the program.
        self.options = options if isinstance(self.model, str) else without_weights(options)
        self._texts: Recent[tuple[str, Any]] = Recent()

    @functools.cached_property
    def _for_torch(self) -> Any:
        from ._torch import studied

        return studied.Lowerer(self.model, self._options, self._is_measured)

    def __call__(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Lowered:
        def on_jax() -> Lowered:
            call = _jax_tracing.Call(_jax_tracing.Function(self.model, self.static), arguments, dict(keywords))
            text, results = self._texts.get(call.key(), lambda: call.lower(self._options))
            unpack = functools.partial(call.unpack, results)
            return Lowered(call.function.name, text, call.leaves, (), call.places_of_leaves, unpack)

        def unpack_plainly(buffers: Sequence[Bytes], types: Sequence[TensorType]) -> Any:
            results = from_bytes(buffers, types, arguments)
            return results[0] if len(results) == 1 else tuple(results)

        if isinstance(self.model, str):
            shapes, entry = shapes_of(arguments), self._options.get("entry")
            text, _ = self._texts.get(shapes, lambda: (_saved.text_for(self.model, shapes, entry), None))
            return Lowered("<program>", text, list(arguments), (), lambda: range(len(arguments)), unpack_plainly)
        if is_torch_call(self.model, (arguments, keywords)):
            return cast(Lowered, self._for_torch(arguments, keywords))
        return on_jax()
