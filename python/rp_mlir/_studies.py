"""`rp.sweep` and `rp.explain`, and the report that they return."""

import contextlib
import html
import json
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack

from . import _frontends, _models, _native
from ._batches import BatchSource
from ._core.lowered import Lowered
from ._core.options import ExplainOptions, Numbers, RecipeLike, StudyOptions, as_flags, recipe_source
from ._core.progress import Progress
from ._recipes import Recipe

# Recipes in a dict by name, or in a list. None stands for no rounding.
Recipes = Mapping[str, RecipeLike | None] | Sequence[RecipeLike | None]
# The name of a built-in metric, or a function.
Metric = str | Callable[..., Any]


@dataclass(frozen=True)
class Report:
    """The result of `sweep` or `explain`. It prints as its text, and a notebook shows it as its HTML page.

    Attributes:
        text: The report as the command-line tool prints it.
        html: The report as a page that needs no other file.
        data: The report as the tool's JSON.
        program: The rounded program that a search found, as rp text, or None.
    """

    text: str
    html: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    program: str | None = field(repr=False)

    @property
    def recipe(self) -> Recipe | None:
        """The recipe that a search among `choices` found, or None."""
        text = (self.data.get("search") or {}).get("recipe")
        return Recipe.load(text) if text else None

    @property
    def compressed_tensors(self) -> dict[str, Any] | None:
        """`recipe` as a `quantization_config`. It is None if no config gives the same model, and `text` says why."""
        return (self.data.get("search") or {}).get("compressed_tensors")

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox title="Precision study" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def _report_of(texts: Mapping[str, str]) -> Report:
    return Report(texts["text"], texts["html"], json.loads(texts["json"]), texts.get("program"))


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
    study |= {"accumulators": accumulators, "fraction": fraction, "promote": promote}
    study |= {"label_name": label_name, "label_shift": label_shift and int(label_shift)}
    metrics = _listed_metrics(metric)
    functions = [each for each in metrics if not isinstance(each, str)]
    lower = _models.ModelLowerer(model, static_argnums, given)
    carries = carry is not False and carry is not None
    if share is None:
        share = batches is not None or any((recipes, choices, accumulators))
        share |= fraction is not None or promote is not None or "TORCHELASTIC_RUN_ID" in os.environ
    earlier, checkpoint = _resume_state(resume)
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(_joined_ranks(share))
        stack.enter_context(_saving_on_sigterm(bool(checkpoint)))
        names = label_name or "", given.get("mask_name", ""), given.get("padding_name", "")
        source = BatchSource(
            lower, arguments, keywords, batches, select, functions, carries or search is not None, names
        )
        stack.callback(source.close)
        if not source.seek(0):
            raise _native.Error("a study needs at least one batch")
        study["carry"] = _carried_arguments(carry, len(arguments), source.lowered) if carries else None
        texts = _native.sweep(
            as_flags({**lower.options, **study}, _native.STUDY_OPTIONS),
            source,
            source.lowered.name,
            _named_recipes(recipes, "recipe"),
            _named_recipes(choices, "choice"),
            _named_metrics(metrics),
            earlier,
            checkpoint,
            stack.enter_context(contextlib.closing(Progress(progress))),
            world,
        )
    if "warning" in texts:
        warnings.warn(texts["warning"], stacklevel=2)
    return _report_of(texts)


def explain(
    model: object,
    *arguments: Any,
    reference: object = None,
    static_argnums: Numbers = None,
    **options: Unpack[ExplainOptions],
) -> Report:
    """Finds the layers and the op at which a model goes wrong, when it runs as `jit` would run it with these options.

    Args:
        model: Anything that `jit` takes.
        *arguments: The model's arguments.
        reference: The model to compare with. It gets the same arguments, converted to its own precision. The default
            is `model` itself, unrounded and in f32.
        static_argnums: For a JAX function, as in `jax.jit`.
        **options: The options of `jit`, and `mask_name` and `padding_name`. `metric="kl"` also measures the
            predictions; with `label_name` and `label_shift`, only at the positions that have a label. A keyword that
            the model names, or that holds tensors, goes to the model.
    """
    table = {**_native.PROGRAM_OPTIONS, **_native.DATA_OPTIONS}
    keywords, given = _models.split_keywords(model, options, table)
    table |= {name: _native.STUDY_OPTIONS[name] for name in ("metric", "label-name", "label-shift")}
    lower = _models.ModelLowerer(model, static_argnums, given)
    flags = as_flags(lower.options, table)
    source, other = BatchSource(lower, arguments, keywords, names=[given.get("label_name", "")]), None
    source.seek(0)
    title = source.lowered.name

    def source_of(reference: object) -> BatchSource:
        call = _frontends.in_precision_of(reference, (arguments, keywords))
        other = BatchSource(_models.ModelLowerer(reference, static_argnums, given), *call)
        other.seek(0)
        return other

    if reference is not None:
        other = source_of(reference)
    elif (wide := _frontends.widened_copy(model)) is not None:
        # A model's code may take another path in 16 bits, as T5's does, so the reference is an f32 copy. A model that
        # casts to a 16-bit type by name has no f32 form.
        with contextlib.suppress(RuntimeError):
            if "f16>" not in (candidate := source_of(wide)).lowered.text:
                other, reference = candidate, wide
    elif _frontends.has_narrow_jax_arrays(lower.model, (arguments, keywords)):
        # While tracing, JAX rounds a Python number to the type of the array beside it. A trace in f32 avoids that.
        other = BatchSource(lower, *_frontends.in_precision_of(lower.model, (arguments, keywords)))
        other.seek(0)
        try:
            other.shape()
        except TypeError:  # The function accepts only the narrow types, so its narrow constants are intended.
            other = None
    return _report_of(_native.explain(flags, source, other, reference is None, title))
