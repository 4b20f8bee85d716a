"""`rp.fit`, which fits a model's quantized weights to data, and `rp.save`, which writes the result."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from . import _frontends, _models, _native
from ._batches import BatchSource
from ._core.options import RecipeLike, as_flags, recipe_source
from ._core.progress import Progress
from ._recipes import Recipe

Method = Literal["nearest", "clip", "gptq", "awq", "smoothquant"]


def listed_methods(method: str | Sequence[str] | None) -> list[str]:
    """An empty list stands for the default."""
    methods = [] if method is None else [method] if isinstance(method, str) else list(method)
    if method is not None and not (methods and all(isinstance(each, str) for each in methods)):
        raise _native.Error(f"method must be the name of a method or a list of those, but is {method!r}")
    _native.check_methods(methods)
    return methods


def fit(
    model: object,
    batches: Iterable[Any],
    recipe: RecipeLike,
    method: Method | Sequence[Method] | None = None,
    *,
    select: Callable[[Any], Any] | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    must_be_savable: bool = False,
    mask_name: str | None = None,
    padding_name: str | None = None,
) -> Any:
    """Returns a copy of a PyTorch model whose weights are quantized, and fitted to some batches.

    The copy is a module like those that `load` gives. `jit`, `compare`, `explain` and `save` take it.

    Args:
        model: A `torch.nn.Module` in eval mode. It is not changed.
        batches: An iterable. Each batch is one argument, a tuple or list of arguments, or a dict of keywords.
        recipe: The formats of the weights, of their activations and of the cache, in any form that `recipe=` takes.
        method: A method, or a list of them in order. The default is `["clip", "gptq"]`.
        select: A function that turns each item of `batches` into a batch.
        resume: A folder that keeps each layer once it is fitted. The same call then continues from there.
        progress: Whether to show progress. By default it is shown in a terminal or a notebook.
        must_be_savable: Whether to raise an error at the start, in place of a warning, if `save` would refuse the copy.
        mask_name: As in `sweep`.
        padding_name: As in `sweep`.
    """
    methods, rules = listed_methods(method), recipe_source(recipe)
    Recipe.load(recipe)
    fitting = _frontends.fitting(model, None if resume is None else os.path.expanduser(resume), must_be_savable)
    names = {key: x for key, x in (("mask_name", mask_name), ("padding_name", padding_name)) if x is not None}
    flags, lower = as_flags(names, _native.DATA_OPTIONS), _models.ModelLowerer(fitting.model, None, {})
    with (
        contextlib.closing(BatchSource(lower, (), {}, batches, select, repeats=True, names=flags.values())) as source,
        contextlib.closing(Progress(progress)) as show,
    ):
        # What a tokenizer or an earlier step has freed is often more than the fit needs.
        _native.release_free_memory()
        _native.fit(flags, source, rules, methods, fitting, show)
        _native.release_free_memory()
        fitted = fitting.finish(lambda of_cache: _native.calibrate(flags, source, recipe_source(of_cache), None, None))
    for remark in fitting.remarks():
        warnings.warn(remark, stacklevel=2)
    return fitted


def save(
    module: object, folder: str | os.PathLike[str], *, tokenizer: Any = None, max_shard_size: int | str = "5GB"
) -> None:
    """Writes a quantized transformers model as a compressed-tensors checkpoint, which transformers and vLLM load.

    The folder appears whole or not at all.

    Args:
        module: What `fit` or `load` gave.
        folder: A folder that does not exist yet, or is empty.
        tokenizer: The tokenizer to save. The default is the one beside the checkpoint that the model came from.
        max_shard_size: The most bytes in one file of weights, as a number or as text such as "2GB".
    """
    _frontends.save(module, os.path.expanduser(folder), tokenizer, max_shard_size)
