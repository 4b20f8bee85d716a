"""`rp.jit`, which runs a framework's model on rp."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from . import _frontends, _models, _native, _saved
from ._compile import compile
from ._core.compiled import ResidentPrograms
from ._core.options import Names, Numbers, Options, as_flags

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)


class Jitted(Protocol[Parameters, Result]):
    """What `jit` returns."""

    compilations: int
    generate: Callable[..., Any]

    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result: ...


@overload
def jit(
    function: Callable[Parameters, Result],
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    **options: Unpack[Options],
) -> Jitted[Parameters, Result]: ...
@overload
def jit(function: object, **options: Unpack[Options]) -> Any: ...
def jit(
    function: Any,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    **options: Unpack[Options],
) -> Any:
    """Returns a function that takes the model's arguments and runs it on rp, with the roundings in `options`.

    The model is compiled at its first call. A JAX function is compiled again whenever `jax.jit` would do so. A PyTorch
    model is compiled for a range of sizes when it sees a second size, and again when anything that its code reads has
    changed, other than a tensor's values. Its `backward()` runs on rp too.

    The function's attribute `compilations` counts the programs that it has compiled. For a transformers model that
    generates text, it also has `generate`, with the arguments and results of the model's own.

    Args:
        function: A JAX function; a PyTorch module, method, function or `ExportedProgram`; or anything that `compile`
            takes. A plain function is run as PyTorch's if a call gives it a tensor or a module.
        static_argnums: For a JAX function, as in `jax.jit`.
        static_argnames: For a JAX function, as in `jax.jit`.
        donate_argnums: Accepted so that `rp.jit` can replace `jax.jit`. A donated argument is left unchanged.
        donate_argnames: The same, by name.
        **options: The flags of rp-run, such as `round`, `round_at`, `recipe` and `precision_model`. See `Options`.
    """
    as_flags(options, _native.PROGRAM_OPTIONS)
    function = _saved.as_model(function)

    residents = ResidentPrograms(lambda: vars(run).update(compilations=residents.compilations))

    @functools.cache
    def front_end(is_torch: bool) -> _frontends.Jitted:
        return _frontends.jit(function, is_torch, options, (static_argnums, static_argnames), residents)

    def run(*arguments: Any, **keywords: Any) -> Any:
        return front_end(_frontends.is_torch_call(function, (arguments, keywords)))(arguments, keywords)

    jitted: Any
    if isinstance(function, str):
        jitted = compile(function, **options)
    else:
        jitted = functools.update_wrapper(run, function, updated=())
        jitted.compilations = 0
    if _frontends.can_generate(function):
        generator = functools.cache(lambda: _frontends.generator(function, options, residents))
        jitted.generate = functools.wraps(function.generate)(lambda *given, **named: generator()(*given, **named))
    _models.JITTED[jitted] = _models.Model(function, options, static_argnums, static_argnames)
    return jitted
