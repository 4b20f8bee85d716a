"""`rp.sweep` and `rp.compare`, which measure candidates against a reference over batches."""

import contextlib
import json
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from . import _frontends, _models, _native
from ._batches import BatchSource, ComparedSource
from ._core.lowered import Lowered, Lowerer
from ._core.options import CompareOptions, Numbers, RecipeLike, RunOptions, StudyOptions, as_flags, recipe_source
from ._core.progress import Progress
from ._generations import Generations, generating_models, prompts_of
from ._report import Report, report_of

# Recipes in a dict by name, or in a list. None stands for no rounding.
Recipes = Mapping[str, RecipeLike | None] | Sequence[RecipeLike | None]
# The name of a built-in metric, or a function.
Metric = str | Callable[..., Any]


def _named_recipes(recipes: Recipes, kind: str) -> list[tuple[str | None, str]]:
    def source(recipe: RecipeLike | None) -> str:
        return recipe_source({"all": None} if recipe is None else recipe)

    if isinstance(recipes, Mapping):
        return [(str(name), source(recipe)) for name, recipe in recipes.items()]
    if isinstance(recipes, str | os.PathLike):
        recipes = [recipes]
    # A built-in recipe and a file have names of their own.
    return [(None if isinstance(x, str | os.PathLike) else f"{kind} {i}", source(x)) for i, x in enumerate(recipes)]


def _listed_metrics(metric: Metric | Sequence[Metric] | None) -> list[Metric]:
    if metric is None:
        return []
    if isinstance(metric, str):
        return [*metric.split(",")]
    metrics: list[Any] = list(metric) if isinstance(metric, list | tuple) else [metric]
    if not metrics:
        raise _native.Error("the list of metrics is empty; name at least one, or leave it out")
    for each in metrics:
        if not (isinstance(each, str) or callable(each)):
            raise TypeError(f"metric must be a name, a function, or a list or tuple of those, but has {each!r:.200}")
    return metrics


def _named_metrics(metrics: Sequence[Metric]) -> list[tuple[str, bool]]:
    """Returns each metric's name, and whether it is a function. Several nameless functions get their positions."""
    names = [x if isinstance(x, str) else getattr(x, "__name__", "").replace("<lambda>", "") for x in metrics]
    is_alone = names.count("") == 1
    return [
        (x, False) if isinstance(x, str) else (name or ("metric" if is_alone else f"metric {i}"), True)
        for i, (x, name) in enumerate(zip(metrics, names, strict=True))
    ]


def _carried_arguments(carry: bool | Numbers, given: int, lowered: Lowered) -> list[int]:
    """Returns the program's arguments to carry: those that `carry` names, and those that the model updates itself."""
    places = list(range(given) if carry is True else carry if isinstance(carry, Iterable) else [carry or 0])
    updated = lowered.updated_arrays()
    if not (places or updated) or not all(-given <= place < given for place in places):
        raise _native.Error(
            f"carry is {carry}, but it must name arguments that come before the batch, of which there are {given}"
        )
    named = {each % given for each in places}
    return [number for number, place in enumerate(lowered.array_owners()) if place in named or number in updated]


def _resume_state(resume: object) -> tuple[str, str]:
    """Returns the JSON to resume from, and the file in which to save progress. Either may be empty."""
    if isinstance(resume, str | os.PathLike):
        resume = os.path.expanduser(resume)
        return Path(resume).read_text("utf-8", "replace") if os.path.exists(resume) else "", os.path.abspath(resume)
    return "" if resume is None else json.dumps(getattr(resume, "data", resume)), ""


@contextlib.contextmanager
def _joined_ranks(is_shared: bool) -> Iterator[object]:
    """Joins the ranks that a launcher started. If the study fails on one rank, it fails on all."""
    if not is_shared:
        yield None
        return
    try:
        world = _native.join_ranks()
    except _native.Error as error:
        raise _native.Error(f"{error}, or pass share=False") from None
    try:
        yield world
        _native.wait_for_ranks()
    except BaseException as error:
        _native.fail_all_ranks(str(error) or type(error).__name__)
        raise


@contextlib.contextmanager
def _saving_on_sigterm(has_file: bool) -> Iterator[None]:
    """Makes SIGTERM stop the study as Ctrl-C does, and end the process once the `resume` file is written."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (has_file and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        yield
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not stop:
            signal.raise_signal(signal.SIGTERM)


class _Study(contextlib.ExitStack):
    """What a study needs while it runs: its ranks, its batches, its file and its progress line."""

    def __init__(self, metrics: Sequence[Metric], resume: object, progress: bool | None, is_shared: bool) -> None:
        super().__init__()
        self.functions = [each for each in metrics if not isinstance(each, str)]
        self._metrics, self._progress, self._is_shared = metrics, progress, is_shared
        self._earlier, self._file = _resume_state(resume)

    def __enter__(self) -> Self:
        self._world = self.enter_context(_joined_ranks(self._is_shared))
        self.enter_context(_saving_on_sigterm(bool(self._file)))
        return self

    def open(self, source: BatchSource) -> BatchSource:
        self.callback(source.close)
        if not source.seek(0):
            raise _native.Error("a study needs at least one batch")
        return source

    def __call__(
        self,
        source: BatchSource,
        options: Mapping[str, Any],
        recipes: Recipes,
        choices: Recipes = (),
        models: Sequence[tuple[str, ComparedSource]] = (),
        generations: Generations | None = None,
    ) -> dict[str, str]:
        return _native.sweep(
            as_flags(options, _native.STUDY_OPTIONS),
            source,
            source.lowered.name,
            _named_recipes(recipes, "recipe"),
            _named_recipes(choices, "choice"),
            models,
            _named_metrics(self._metrics),
            self._earlier,
            self._file,
            self.enter_context(contextlib.closing(Progress(self._progress))),
            self._world,
            generations.first if generations else None,
        )


def sweep(
    model: object,
    *arguments: Any,
    batches: Iterable[Any] | None = None,
    select: Callable[[Any], Any] | None = None,
    metric: Metric | Sequence[Metric] | None = None,
    label_name: str | None = None,
    label_shift: Literal[0, 1] | None = None,
    recipes: Recipes = (),
    exponent: Iterable[int] | None = None,
    mantissa: Iterable[int] | None = None,
    formats: Sequence[str] = (),
    accumulators: Sequence[str] = (),
    fraction: Numbers = None,
    promote: Numbers = None,
    tolerance: float | None = None,
    sensitivity: str | None = None,
    profile: str | None = None,
    search: float | None = None,
    choices: Recipes = (),
    bits: float | None = None,
    weight_bytes: float | None = None,
    carry: bool | Numbers = False,
    resume: Report | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    share: bool | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[StudyOptions],
) -> Report:
    """Runs a model in many formats or recipes, and reports how far each is from the unrounded model.

    Ctrl-C returns the report so far. A search that misses its tolerance gives a warning.

    Args:
        model: Anything that `jit` takes.
        *arguments: The model's first arguments. Each batch's arguments follow them.
        batches: An iterable. Each batch is one argument, a tuple or list of arguments, or a dict of keywords.
        select: A function that picks the model's arguments from each batch. The metric still gets the whole batch.
        metric: The name of a built-in metric, or a function `f(outputs, batch)` that returns a number, or a sum and a
            count. If the function has a parameter `reference`, that gets the unrounded outputs. One run gives all the
            metrics in a list, and the verdict and a search go by the first.
        label_name: The name of the batch's array that holds the labels.
        label_shift: 1 if each position predicts the next label, and 0 if it predicts its own.
        recipes: The recipes to compare, in a list or in a dict by name.
        exponent: The exponent widths of the grid of formats, such as `range(4, 9)`.
        mantissa: The mantissa widths of that grid.
        formats: Named formats to compare.
        accumulators: The accumulator formats or devices to compare.
        fraction: For a grid of tensor cores, the numbers of bits that their sums keep.
        promote: For that grid, the numbers of products between promotions to f32. 0 means no promotion.
        tolerance: The relative error that the verdict allows.
        sensitivity: A format in which to round each site alone, to rank the sites.
        profile: A format. The report counts the values that would overflow or underflow in it.
        search: A tolerance. The study then looks for the narrowest mix of formats that stays within it.
        choices: The recipes among which that search chooses for each layer.
        bits: In place of `search`, a budget in bits per weight. The study looks for the most accurate mix of `choices`.
        weight_bytes: The same, with a budget in bytes for the whole model.
        carry: The positions of the arguments that take their values from the last batch's results, as in training.
            True means all of `arguments`. The state that a PyTorch model updates in place is carried too.
        resume: An earlier report or its `data`, to continue from; or a file, to which the study also saves.
        progress: Whether to show progress. By default it is shown in a terminal or a notebook.
        share: Whether to share the work among the ranks that `mpirun` or another launcher started.
        static_argnums: For a JAX function, as in `jax.jit`.
        **options: The other flags of rp-sweep. A keyword that the model names, or that holds tensors, goes to the
            model.
    """
    keywords, given = _models.split_keywords(model, options, _native.STUDY_OPTIONS)
    study: dict[str, Any] = {"exponent": exponent, "mantissa": mantissa, "formats": formats, "tolerance": tolerance}
    study |= {"sensitivity": sensitivity, "profile": profile or None, "search": search}
    study |= {"bits": bits, "weight_bytes": weight_bytes}
    study |= {"accumulators": accumulators, "fraction": fraction, "promote": promote}
    study |= {"label_name": label_name, "label_shift": label_shift and int(label_shift)}
    metrics = _listed_metrics(metric)
    lower = _models.ModelLowerer(model, static_argnums, given)
    carries = carry is not False and carry is not None
    if share is None:
        share = batches is not None or any((recipes, choices, accumulators))
        share |= fraction is not None or promote is not None or "TORCHELASTIC_RUN_ID" in os.environ
    names = label_name or "", given.get("mask_name", ""), given.get("padding_name", "")
    repeats = carries or search is not None or bool(choices)
    with _Study(metrics, resume, progress, share) as run:
        source = run.open(BatchSource(lower, arguments, keywords, batches, select, run.functions, repeats, names))
        study["carry"] = _carried_arguments(carry, len(arguments), source.lowered) if carries else None
        texts = run(source, {**lower.options, **study}, recipes, choices)
    if "warning" in texts:
        warnings.warn(texts["warning"], stacklevel=2)
    return report_of(texts)


class _Lowerers:
    """Traces a model only once, however many candidates round it."""

    # The options that change the program that a front end gives.
    _OPTIONS = "entry", "precision_model", "weight_argnames", "weight_argnums"

    def __init__(self, shared: Mapping[str, Any]) -> None:
        self._shared = shared
        self._known: dict[tuple[int, str], _models.ModelLowerer] = {}

    def __call__(self, model: _models.Model) -> tuple[_models.ModelLowerer, dict[str, str]]:
        """Returns the model's lowerer, and its flags for the compiler."""
        options = {**self._shared, **model.options}
        key = id(model.function), repr((model.static_argnums, model.static_argnames, *map(options.get, self._OPTIONS)))
        if key not in self._known:
            self._known[key] = _models.ModelLowerer(
                model.function, model.static_argnums, options, static_argnames=model.static_argnames
            )
        return self._known[key], as_flags(self._known[key].for_compiler(options), _native.PROGRAM_OPTIONS)


def _taking_calls_of(reference: object, lower: _models.ModelLowerer) -> Lowerer:
    """A module of another dtype than the reference gets the float arguments in its own."""
    if _frontends.precision_of(lower.model) in (None, _frontends.precision_of(reference)):
        return lower
    return lambda *call: lower(*_frontends.in_precision_of(lower.model, call))


def _compare_generations(
    run: _Study, generations: Generations, prompts: Iterable[Any], tolerance: float | None
) -> Report:
    batches = generations.batches(prompts)
    source = run.open(BatchSource(generations.lowerer(0), (), {}, batches, generations.select, run.functions))
    source.flags = {}
    names = list(enumerate(generations.names))[1:]
    models = [(name, ComparedSource(source, name, generations.lowerer(number), {})) for number, name in names]
    return report_of(run(source, {"tolerance": tolerance}, (), (), models, generations))


def compare(
    reference: object,
    candidates: Mapping[str, object],
    *arguments: Any,
    batches: Iterable[Any] | None = None,
    select: Callable[[Any], Any] | None = None,
    metric: Metric | Sequence[Metric] | None = None,
    label_name: str | None = None,
    label_shift: Literal[0, 1] | None = None,
    recipes: Recipes = (),
    max_new_tokens: int | None = None,
    tokenizer: Any = None,
    tolerance: float | None = None,
    resume: Report | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    share: bool | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[CompareOptions],
) -> Report:
    """Runs several models on the same batches, and reports how far each is from the reference.

    Each model is anything that `jit` takes, such as a module from `load`, or else what `jit` gave. It runs as `jit`
    runs it. Ctrl-C returns the report so far.

    Args:
        reference: The model to compare with.
        candidates: The other models, by name. They take the reference's arguments, and give results of its shapes.
        *arguments: The models' first arguments. Each batch's arguments follow them.
        batches: As in `sweep`.
        select: As in `sweep`.
        metric: As in `sweep`.
        label_name: As in `sweep`.
        label_shift: As in `sweep`.
        recipes: Recipes to apply to the reference, as further candidates.
        max_new_tokens: Compares transformers models as they generate. The batches are then prompts, which the reference
            continues greedily. Each candidate is fed those tokens one at a time, and also generates on its own.
        tokenizer: With `max_new_tokens`, it reads the prompts that are text, and writes the report's texts.
        tolerance: As in `sweep`.
        resume: As in `sweep`. A candidate that has changed runs again.
        progress: As in `sweep`.
        share: As in `sweep`.
        static_argnums: For the JAX functions that do not come from `jit`, as in `jax.jit`.
        **options: `mask_name`, `padding_name`, and the options of `jit` that do not round, such as `device`. They
            apply to each model for which `jit` was not given another value. A keyword that the reference names, or
            that holds tensors, goes to the models.
    """
    if not isinstance(candidates, Mapping):
        raise TypeError(f"candidates must be a dict from names to models, not a {type(candidates).__name__}")
    if not (candidates or recipes):
        raise _native.Error("there is nothing to compare; give at least one candidate")
    first = _models.behind_jit(reference, static_argnums)
    keywords, given = _models.split_keywords(
        first.function, options, {**_native.STUDY_OPTIONS, **_native.PROGRAM_OPTIONS}
    )
    if unknown := given.keys() - CompareOptions.__optional_keys__:
        raise TypeError(
            f"unknown option {min(unknown)!r}; the options are {', '.join(sorted(CompareOptions.__optional_keys__))}. "
            "To round a model, give rp.jit(model, ...) as a candidate"
        )
    shared = {key: value for key, value in given.items() if key in RunOptions.__optional_keys__}
    if max_new_tokens is not None:
        unused = {"label_name": label_name, "label_shift": label_shift, "resume": resume, "share": share or None}
        if name := next((key for key, x in (unused | given).items() if x is not None and key not in shared), None):
            raise _native.Error(f"{name} cannot be combined with max_new_tokens")
        prompts = map(select or (lambda x: x), prompts_of(batches, arguments, keywords))
        models = generating_models(first, candidates, _named_recipes(recipes, "recipe"), shared)
        with _Study(_listed_metrics(metric or "kl"), None, progress, is_shared=False) as run:
            return _compare_generations(run, Generations(models, max_new_tokens, tokenizer), prompts, tolerance)
    if tokenizer is not None:
        raise _native.Error("tokenizer is used only with max_new_tokens")
    lowerers = _Lowerers(shared)
    lower, flags = lowerers(first)
    study = {"tolerance": tolerance, "label_name": label_name, "label_shift": label_shift and int(label_shift)}
    names = label_name or "", given.get("mask_name", ""), given.get("padding_name", "")
    with _Study(_listed_metrics(metric), resume, progress, share is not False) as run:
        source = run.open(BatchSource(lower, arguments, keywords, batches, select, run.functions, names=names))
        source.flags, others = flags, []
        for name, candidate in candidates.items():
            own, own_flags = lowerers(_models.behind_jit(candidate, static_argnums))
            others.append((str(name), ComparedSource(source, str(name), _taking_calls_of(lower.model, own), own_flags)))
        return report_of(run(source, {**lower.for_compiler(given), **study}, recipes, models=others))
