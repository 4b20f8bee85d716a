"""Precision studies."""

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

from . import _models, _native
from ._batches import Source
from ._lowered import Lowered
from ._options import ExplainOptions, Numbers, RecipeLike, StudyOptions, as_flags, recipe_source
from ._progress import Progress
from ._recipes import Recipe

# By their names, or in a list. None rounds nothing.
Recipes = Mapping[str, RecipeLike | None] | Sequence[RecipeLike | None]


@dataclass(frozen=True)
class Report:
    """What the tools print and write: `data` is their JSON. A search finds a `program`, or with choices a `recipe`."""

    text: str
    html: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    program: str | None = field(repr=False)

    @property
    def recipe(self) -> Recipe | None:
        text = (self.data.get("search") or {}).get("recipe")
        return Recipe.load(text) if text else None

    @property
    def compressed_tensors(self) -> dict[str, Any] | None:
        """That recipe as a `quantization_config`, if applying one gives the same model. If not, `text` says why."""
        return (self.data.get("search") or {}).get("compressed_tensors")

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox title="Precision study" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def _report_of(texts: Mapping[str, str]) -> Report:
    return Report(texts["text"], texts["html"], json.loads(texts["json"]), texts.get("program"))


def _named(recipes: Recipes, kind: str) -> list[tuple[str | None, str]]:
    def source(recipe: RecipeLike | None) -> str:
        return recipe_source({"all": None} if recipe is None else recipe)

    if isinstance(recipes, Mapping):
        return [(str(name), source(recipe)) for name, recipe in recipes.items()]
    if isinstance(recipes, str | os.PathLike):
        recipes = [recipes]
    # A built-in recipe and a file have names of their own.
    return [(None if isinstance(x, str | os.PathLike) else f"{kind} {i}", source(x)) for i, x in enumerate(recipes)]


def _carried(carry: bool | Numbers, given: int, lowered: Lowered) -> list[int]:
    """The numbers of the program's arguments that come from those of the model's, or that the model updates itself."""
    places = list(range(given) if carry is True else carry if isinstance(carry, Iterable) else [carry or 0])
    updated = lowered.updated()
    if not (places or updated) or not all(-given <= place < given for place in places):
        raise _native.Error(
            f"carry is {carry}, but it names arguments that come before the batch's, of which there are {given}"
        )
    named = {each % given for each in places}
    return [number for number, place in enumerate(lowered.places()) if place in named or number in updated]


def _earlier(resume: object) -> tuple[str, str]:
    """The JSON to resume from, and the file to keep it in."""
    if isinstance(resume, str | os.PathLike):
        resume = os.path.expanduser(resume)
        return Path(resume).read_text("utf-8", "replace") if os.path.exists(resume) else "", os.path.abspath(resume)
    return "" if resume is None else json.dumps(getattr(resume, "data", resume)), ""


@contextlib.contextmanager
def _ranks(is_shared: bool) -> Iterator[object]:
    """The ranks that a launcher started. If the study fails on one, it fails on all."""
    if not is_shared:
        yield None
        return
    from . import _ranks

    try:
        world = _ranks.join()
    except _native.Error as error:
        raise _native.Error(f"{error}, or pass share=False") from None
    try:
        yield world
        _ranks.agree()
    except BaseException as error:
        _ranks.fail(str(error) or type(error).__name__)
        raise


@contextlib.contextmanager
def _saving_on_sigterm(has_file: bool) -> Iterator[None]:
    """SIGTERM stops the study as Ctrl-C does, and ends the process once the file is written."""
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
    metric: str | Callable[..., Any] | None = None,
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
    """Studies a JAX function, a PyTorch model or program text on these arguments, followed by each batch's.

    `metric` is a built-in name, or `f(outputs, batch)`, which gives a number or else a sum and a count. The other
    options are rp-sweep's flags. Other keywords that the model takes are passed to it. Ctrl-C gives the report so far.
    """
    keywords, given = _models.split_keywords(model, options, _native.STUDY_OPTIONS)
    study: dict[str, Any] = {"exponent": exponent, "mantissa": mantissa, "formats": formats, "tolerance": tolerance}
    study |= {"sensitivity": sensitivity, "profile": profile or None, "search": search}
    study |= {"accumulators": accumulators, "fraction": fraction, "promote": promote}
    study |= {"label_name": label_name, "label_shift": label_shift and int(label_shift)}
    function, study["metric"] = (metric, None) if callable(metric) else (None, metric)
    lower = _models.Lowerer(model, static_argnums, given)
    carries = carry is not False and carry is not None
    if share is None:
        share = batches is not None or any((recipes, choices, accumulators))
        share |= fraction is not None or promote is not None or "TORCHELASTIC_RUN_ID" in os.environ
    earlier, checkpoint = _earlier(resume)
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(_ranks(share))
        stack.enter_context(_saving_on_sigterm(bool(checkpoint)))
        names = label_name or "", given.get("mask_name", ""), given.get("padding_name", "")
        source = Source(lower, arguments, keywords, batches, select, function, carries or search is not None, names)
        stack.callback(source.close)
        if not source.seek(0):
            raise _native.Error("a study needs at least one batch")
        study["carry"] = _carried(carry, len(arguments), source.lowered) if carries else None
        texts = _native.sweep(
            as_flags({**lower.options, **study}, _native.STUDY_OPTIONS),
            source,
            source.lowered.name,
            _named(recipes, "recipe"),
            _named(choices, "choice"),
            getattr(function, "__name__", "").replace("<lambda>", "") if function else None,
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
    """Finds the layers and the op at which a model goes wrong, when it is run as `jit` would with these options.

    It is compared with the model `reference`, which gets the same arguments in its own precision, or else with itself
    unrounded and in f32. Other keywords that the model takes are passed to it.
    """
    table = {**_native.PROGRAM_OPTIONS, **_native.DATA_OPTIONS}
    keywords, given = _models.split_keywords(model, options, table)
    lower = _models.Lowerer(model, static_argnums, given)
    flags = as_flags(lower.options, table)
    source, other = Source(lower, arguments, keywords), None
    source.seek(0)
    title = source.lowered.name

    def source_of(reference: object) -> Source:
        call = _models.in_precision_of(reference, (arguments, keywords))
        other = Source(_models.Lowerer(reference, static_argnums, given), *call)
        other.seek(0)
        return other

    if reference is not None:
        other = source_of(reference)
    elif (wide := _models.widened_copy(model)) is not None:
        # A model may go another way in 16 bits, as T5 does. One that names such a type has no form in f32.
        with contextlib.suppress(RuntimeError):
            if "f16>" not in (candidate := source_of(wide)).lowered.text:
                other, reference = candidate, wide
    elif _models.has_narrow_jax_arrays(lower.model, (arguments, keywords)):
        # JAX rounds a Python number to its array's type as it traces, so only a trace in f32 has the number itself.
        other = Source(lower, *_models.in_precision_of(lower.model, (arguments, keywords)))
        other.seek(0)
        try:
            other.shape()
        except TypeError:  # The function takes no other types, and then its constants are what it means.
            other = None
    return _report_of(_native.explain(flags, source, other, reference is None, title))
