"""`rp compare`, which measures checkpoints and recipes against a reference model."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._native import Error
from .._studies import compare
from . import flags, inputs
from .messages import counted, say
from .outputs import Outcome, Status
from .tasks import CAUSAL, MASKED, SEQ2SEQ
from .text import Sample

if TYPE_CHECKING:
    from .checkpoint import Checkpoint

SUMMARY = "Measures what each checkpoint or recipe does to a model's perplexity, predictions and size"
_WINDOWS = 8
_HEADINGS = {
    Status.WITHIN: "Within the tolerance",
    Status.INCONCLUSIVE: "Inconclusive",
    Status.BEYOND: "Beyond the tolerance",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, "The type in which to load each model, before any recipe")
    parser.add_argument(
        "checkpoints", metavar="CHECKPOINT", nargs="*", help="A model to compare with MODEL, such as a quantized one"
    )
    flags.add_options(parser, "recipes to apply to MODEL (repeat the flag)", ["recipe"], action="append", default=[])
    flags.add_text(parser, _WINDOWS)
    flags.add_report(parser)
    flags.add_options(parser, "how to run", flags.RUN_OPTIONS)


def run(arguments: argparse.Namespace) -> Outcome:
    if not (arguments.checkpoints or arguments.recipe):
        raise Error("there is nothing to compare with MODEL; give a CHECKPOINT or a --recipe")
    options = flags.given_options(arguments, flags.RUN_OPTIONS)
    flags.check_options(options)
    for recipe in arguments.recipe:
        flags.check_options({**options, "recipe": recipe})
    names = [arguments.model, *dict.fromkeys(arguments.checkpoints)]
    (checkpoint, *others), sample = inputs.open_inputs(arguments, names, arguments.recipe)
    model = load_reference(checkpoint, arguments.dtype, sample)
    return measure(arguments, checkpoint, model, others, arguments.recipe, sample, options)


def load_reference(checkpoint: "Checkpoint", dtype: str, sample: Sample) -> Any:
    """Refuses a model that plain text cannot judge."""
    if checkpoint.task is SEQ2SEQ:
        raise Error(
            f"{checkpoint.name} is {SEQ2SEQ.description}, whose perplexity needs pairs of a source and a target, not "
            "plain text. Give such pairs to rp.sweep or rp.fit in Python, or use rp explain"
        )
    from . import calls

    model = checkpoint.load(dtype)
    # A scale that covers all the tokens would look like a view of later ones.
    if checkpoint.task is CAUSAL and not checkpoint.is_quantized:
        calls.check_causal(checkpoint, model, sample.windows[0])
    return model


def measure(
    arguments: argparse.Namespace,
    checkpoint: "Checkpoint",
    model: Any,
    others: Sequence["Checkpoint"],
    recipes: Sequence[str],
    sample: Sample,
    options: dict[str, Any],
) -> Outcome:
    """Compares the `others` and the recipes with `model`, which `checkpoint` gave."""
    from . import calls

    candidates = {other.name: other.load(arguments.dtype) for other in others}
    if checkpoint.task in (CAUSAL, MASKED):
        options |= {"metric": ["perplexity", "kl"], "label_shift": int(checkpoint.task is CAUSAL)}
    parts = [counted(len(x), noun) for x, noun in ((others, "checkpoint"), (recipes, "recipe")) if x]
    say(f"Running the model and {' and '.join(parts)} on {counted(sample.tokens, 'token')}")
    report = compare(
        model,
        candidates,
        batches=calls.batches_of(checkpoint, [[window] for window in sample.windows]),
        select=lambda batch: calls.keywords_of(checkpoint, batch),
        # Each recipe is named as it was given, which also tells inline recipes apart.
        recipes={" ".join(recipe.splitlines()): recipe for recipe in recipes},
        tolerance=arguments.tolerance,
        share=False,
        **options,
    )
    if report.data["interrupted"]:
        raise Error("the study was interrupted")
    status, conclusion = _conclude(report.data["results"], sample)
    measured, introduction = inputs.describe(checkpoint, model, sample)
    measured["checkpoints"] = [{"model": name, "dtype": inputs.dtype_of(x)} for name, x in candidates.items()]
    introduction[1:1] = [f"Checkpoint: {name}, in {inputs.dtype_of(x)}." for name, x in candidates.items()]
    return Outcome(report, status, measured, introduction, conclusion)


def _conclude(results: list[dict[str, Any]], sample: Sample) -> tuple[Status, list[str]]:
    """Returns the worst of the study's verdicts, and lines that list the candidates by their verdict."""
    worst = Status.WITHIN
    lines: list[str] = []
    for status, heading in _HEADINGS.items():
        if group := [result for result in results if Status[result["verdict"].upper()] is status]:
            names = ", ".join(result["name"] for result in group)
            advice = f" {_advice(group, sample)}" if status is Status.INCONCLUSIVE else ""
            worst, lines = status, [*lines, f"{heading}: {names}.{advice}"]
    return worst, lines


def _advice(inconclusive: list[dict[str, Any]], sample: Sample) -> str:
    if len(sample.windows) == 1:
        more = "a longer text" if sample.is_whole_text else "more --tokens"
        return f"A verdict needs at least two windows, so give {more} or a smaller --context."
    tokens = max(result["batches_needed"] or 2 * len(sample.windows) for result in inconclusive) * sample.context
    if sample.skipped:
        return f"Run rp compare on the checkpoint, with other text and --tokens {tokens}."
    return f"Try {'a longer text and ' * sample.is_whole_text}--tokens {tokens}."
