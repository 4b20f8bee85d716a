"""`rp.explain`, which finds the layers at which a model goes wrong."""

import contextlib
from collections.abc import Mapping
from typing import Any, Unpack

from . import _frontends, _models, _native
from ._batches import BatchSource, Call
from ._core.options import ExplainOptions, Numbers, RunOptions, as_flags
from ._core.progress import Progress
from ._report import Report, report_of


def _lowerer_of(model: _models.Model, options: Mapping[str, Any]) -> _models.ModelLowerer:
    return _models.ModelLowerer(model.function, model.static_argnums, options, static_argnames=model.static_argnames)


def _source_of(lower: _models.ModelLowerer, call: Call) -> BatchSource:
    """Gives a reference the call, in its own precision."""
    source = BatchSource(lower, *_frontends.in_precision_of(lower.model, call))
    source.seek(0)
    return source


def _given_reference(reference: _models.Model, call: Call, given: Mapping[str, Any]) -> BatchSource:
    """The reference is rounded only as its own `rp.jit` says."""
    shared = {key: value for key, value in given.items() if key in RunOptions.__optional_keys__}
    lower = _lowerer_of(reference, {**shared, **reference.options})
    source = _source_of(lower, call)
    source.flags = as_flags(lower.options, _native.PROGRAM_OPTIONS)
    return source


def _wide_copy(model: _models.Model, lower: _models.ModelLowerer, call: Call) -> BatchSource | None:
    """A model's code may take another path in 16 bits, as T5's does, so the default reference is an f32 copy."""
    if (wide := _frontends.widened_copy(lower.model)) is not None:
        # A model that casts to a 16-bit type by name has no f32 form.
        with contextlib.suppress(RuntimeError):
            source = _source_of(_lowerer_of(model._replace(function=wide), model.options), call)
            return None if "f16>" in source.lowered.text else source
    return None


def _wide_trace(lower: _models.ModelLowerer, call: Call) -> BatchSource | None:
    """While tracing, JAX rounds a Python number to the type of the array beside it. A trace in f32 avoids that."""
    if not _frontends.has_narrow_jax_arrays(lower.model, call):
        return None
    source = _source_of(lower, call)
    try:
        source.shape()
    except TypeError:  # The function accepts only the narrow types, so its narrow constants are intended.
        return None
    return source


def explain(
    model: object,
    *arguments: Any,
    reference: object = None,
    rank_layers: bool = True,
    progress: bool | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[ExplainOptions],
) -> Report:
    """Finds the layers and the op at which a model goes wrong, when it runs as `jit` would run it with these options.

    Args:
        model: Anything that `jit` takes, such as a module from `load`, or else what `jit` gave.
        *arguments: The model's arguments.
        reference: The model to compare with, of either kind. It gets the same arguments, converted to its own
            precision. The default is `model` itself, unrounded and in f32.
        rank_layers: With `reference`, whether to measure what each quantized or changed layer costs by itself. That
            takes one more run for each such layer.
        progress: Whether to show the progress of those runs. By default it is shown in a terminal or a notebook.
        static_argnums: For a JAX function, as in `jax.jit`.
        **options: The options of `jit`, and `mask_name` and `padding_name`. `metric="kl"` also measures the
            predictions; with `label_name` and `label_shift`, only at the positions that have a label. A keyword that
            the model names, or that holds tensors, goes to the model.
    """
    subject = _models.behind_jit(model, static_argnums)
    table = {**_native.PROGRAM_OPTIONS, **_native.DATA_OPTIONS}
    keywords, given = _models.split_keywords(subject.function, options, table)
    if twice := given.keys() & subject.options.keys():
        raise TypeError(f"the option {min(twice)!r} was given to rp.jit already; give it only once")
    subject = subject._replace(options={**given, **subject.options})
    table |= {name: _native.STUDY_OPTIONS[name] for name in ("metric", "label-name", "label-shift")}
    lower, call = _lowerer_of(subject, subject.options), (arguments, keywords)
    flags = as_flags(lower.options, table)
    source = BatchSource(lower, *call, names=[given.get("label_name", "")])
    source.seek(0)
    title = source.lowered.name
    other: BatchSource | None
    if reference is not None:
        other = _given_reference(_models.behind_jit(reference, static_argnums), call, given)
    else:
        other = _wide_copy(subject, lower, call)
    facts, ranks = _frontends.checkpoint_facts(lower.model), rank_layers and reference is not None
    with contextlib.closing(Progress(progress)) as show:
        return report_of(
            _native.explain(flags, source, other or _wide_trace(lower, call), not other, *facts, ranks, title, show)
        )
