"""`generate` of a transformers model, with each of its forward passes on rp."""

import contextlib
import functools
import inspect
import math
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode

from .._core.compiled import ResidentPrograms
from .._core.options import Options
from .._native import Error
from . import cache_codes
from .attached import Attached
from .caches import release_rooms
from .decoding import Steps
from .jit import Jitted
from .private import call_without_function_mode, intercept_loop, storage_key, without_hooks
from .processors import Joined
from .snapshot import ATOMS
from .stand_ins import cache_class
from .steps import find
from .token_loop import TokenLoop
from .tracer import name_of
from .undisturbed import is_undisturbed, undisturbed

_READS_NO_VALUES = {"__len__", "device", "dim", "dtype", "ndim", "numel", "shape", "size"}


class _OnlyOnRp(TorchFunctionMode):  # type: ignore[misc]
    """Refuses to compute with the model's weights in eager mode, where nothing would be rounded.

    It also gives a cache's placeholders their values before a function reads them.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._model, self._views = model, Attached[str]()

    @functools.cached_property
    def _names(self) -> dict[int, str]:
        return {id(weight): name for name, weight in self._model.named_parameters()}

    def _check_use(self, x: torch.Tensor, result: torch.Tensor) -> None:
        if (name := self._names.get(id(x)) or self._views.get(x)) is None:
            return
        # Writing to a weight computes nothing with it, and nor does taking a view of it.
        if result.layout != torch.strided or storage_key(result) != storage_key(x):
            raise Error(
                f"generate computes with {name} outside the model's forward pass, where rp cannot round it; "
                "compute that part with rp.jit, and pass its result to generate"
            )
        self._views[result] = name

    def __torch_function__(self, function: Any, kinds: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if cache_codes.has_any():
            if (result := cache_codes.select(function, args, kwargs)) is not None:
                return result
            if name_of(function) not in _READS_NO_VALUES:
                for x in find((args, kwargs), torch.Tensor):
                    cache_codes.revealed(x)
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            for x in find((args, kwargs), torch.Tensor):
                self._check_use(x, result)
        return result


def _keep_whole_caches(twin: Any) -> None:
    """Keeps the keys and values that have left a sliding window, which the mask hides anyway.

    Dropping them would shift the others within each sum, so that a token's bits would differ from those in a prompt.
    """
    caches, forward = sys.modules["transformers.cache_utils"], twin.forward

    @functools.wraps(forward)
    def keeping(*arguments: Any, **keywords: Any) -> Any:
        for cache in keywords.values():
            if isinstance(cache, caches.DynamicCache) and caches.DynamicSlidingWindowLayer in map(type, cache.layers):
                cache.layers[:] = [
                    caches.DynamicLayer() if type(x) is caches.DynamicSlidingWindowLayer and not x.is_initialized else x
                    for x in cache.layers
                ]
        return forward(*arguments, **keywords)

    vars(twin)["forward"] = keeping


def _call_encoder(model: Any, *arguments: Any, **keywords: Any) -> Any:
    return model.get_encoder()(*arguments, **keywords)


def _with_forward(module: torch.nn.Module, run: Callable[[Sequence[Any], Mapping[str, Any]], Any]) -> Any:
    """Returns a module that looks like this one, but whose forward pass is `run`. That runs the hooks too."""

    @functools.wraps(module.forward)
    def forward(*arguments: Any, **keywords: Any) -> Any:
        return call_without_function_mode(_OnlyOnRp, run, arguments, keywords)

    twin = without_hooks(module)
    vars(twin)["forward"] = forward
    return twin


def _plain_config(config: Any) -> Any:
    """Keeps the special tokens and the kind of cache, and drops all that changes the choice of a token."""
    tokens = (f"{name}_token_id" for name in ("bos", "decoder_start", "eos", "pad"))
    kept = (*tokens, "cache_config", "cache_implementation", "use_cache")
    return type(config)(**{name: getattr(config, name) for name in kept})


def _runs_only_transformers(model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether `generate` runs only the library's own code between two steps, which leaves the model alone."""
    library = sys.modules["transformers.generation.utils"]
    methods = {name: x for name, x in vars(library.GenerationMixin).items() if inspect.isfunction(x)}
    plain = (torch.Tensor, library.GenerationConfig, sys.modules["transformers.cache_utils"].DynamicCache)

    def is_data(x: object) -> bool:
        if type(x) in (list, tuple, dict):
            return all(map(is_data, x.values() if isinstance(x, dict) else cast(Sequence[object], x)))
        return type(x) in plain or isinstance(x, ATOMS)

    return (
        all(getattr(type(model), name) is method and name not in vars(model) for name, method in methods.items())
        and keywords.keys().isdisjoint(("custom_generate", "trust_remote_code"))
        and is_data([*arguments, *keywords.values()])
    )


def _loop_for(steps: Steps, config: Any, processors: list[Any], criteria: list[Any]) -> TokenLoop | None:
    """Changes the lists for less work between two steps, and returns a loop that will take over, if one can."""
    processors[:] = [Joined(processors)]
    loop = TokenLoop(steps, config, processors[0], list(criteria))
    if not loop.is_possible():
        return None
    criteria.append(loop.takes_over)
    return loop


def generator(model: Any, options: Options, residents: ResidentPrograms, is_plain: bool = False) -> Callable[..., Any]:
    """Returns the model's `generate`, on rp. With `is_plain`, the penalties in its configuration do not apply."""
    has_encoder = bool(model.config.is_encoder_decoder)
    whole = Jitted(model, options, residents, is_generating=True, is_part=has_encoder)
    # As a method of the model, the encoder keeps its layers' names.
    encoder = Jitted(types.MethodType(_call_encoder, model), options, residents, is_generating=True, is_part=True)

    def generate(*arguments: Any, **keywords: Any) -> Any:
        steps, loop, watch = Steps(whole), None, contextlib.ExitStack()

        def lighten(config: Any, processors: list[Any], criteria: list[Any]) -> None:
            nonlocal loop
            if config.get_generation_mode() in ("greedy_search", "sample"):
                # These loops read neither the weights nor the cache's values, so `_OnlyOnRp` has nothing left to do.
                watch.close()
                loop = _loop_for(steps, config, processors, criteria)

        twin = _with_forward(model, steps)
        if is_plain:
            vars(twin)["generation_config"] = _plain_config(model.generation_config)
        if not any(isinstance(x, cache_class()) for x in keywords.values()):
            _keep_whole_caches(twin)
        if has_encoder:
            vars(twin)["get_encoder"] = lambda *given, **named: _with_forward(
                model.get_encoder(*given, **named), encoder
            )
        # rp has compiled the forward pass already.
        vars(twin)["get_compiled_call"] = lambda *_: twin.__call__
        try:
            with undisturbed(_runs_only_transformers(model, arguments, keywords)), watch:
                watch.enter_context(_OnlyOnRp(model))
                if is_undisturbed():
                    intercept_loop(twin, lighten)
                begun = type(model).generate(twin, *arguments, **keywords)
                return loop.complete(begun) if loop else begun
        finally:
            # The twin is in cycles, which would keep the cache alive until the garbage collector runs.
            vars(twin).clear()
            cache_codes.reveal_all()
            release_rooms()

    return generate


def write_greedily(
    generate: Callable[..., Any], prompt: Sequence[int], count: int, given: Sequence[int] = ()
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns at most `count` new tokens, and the logits before each. With `given`, those are the new tokens."""
    remaining = iter(given)

    def force(_: object, scores: torch.Tensor) -> torch.Tensor:
        return torch.full_like(scores, -math.inf).index_fill_(-1, torch.tensor([next(remaining)]), 0)

    tokens = torch.tensor([prompt])
    found = generate(
        input_ids=tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=count,
        do_sample=False,
        num_beams=1,
        output_logits=True,
        return_dict_in_generate=True,
        **{"logits_processor": [force], "eos_token_id": None} if given else {},
    )
    return found.sequences[0, -len(found.logits) :], torch.cat(found.logits).float()
