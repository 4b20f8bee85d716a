"""`rp quantize`, which fits a model's weights to a text, saves the checkpoint, and measures it on other text."""

import argparse
import math
from pathlib import Path
from typing import get_args

from .._core.checkpoints import check_output_folder
from .._fit import Method, fit, listed_methods, save
from .._native import OPTION_HELP, Error
from .._recipes import Recipe
from . import compare, flags, inputs
from .messages import counted, say
from .outputs import Outcome

SUMMARY = "Fits a model's quantized weights to a text, saves the checkpoint, and measures it on text that was kept back"
_WINDOWS = 160
# One window in this many is kept back, but at least the two that a verdict needs.
_KEPT_ONE_IN, _LEAST_KEPT = 5, 2


def _bits(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, such as 4.5, not '{text}'")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, "The type in which to load the model, and to save what is not quantized")
    formats = parser.add_argument_group("the formats").add_mutually_exclusive_group(required=True)
    formats.add_argument("--recipe", action=flags.Once, metavar="NAME|FILE", help=OPTION_HELP["recipe"][2])
    formats.add_argument(
        "--bits",
        action=flags.Once,
        type=_bits,
        metavar="NUMBER",
        help="Search for each layer's integer format, with at most this many bits per weight, scales included",
    )
    group = parser.add_argument_group("the fit")
    group.add_argument(
        "--method",
        action="append",
        choices=get_args(Method),
        help="How to fit the weights; repeat the flag for several, in order (default: clip, then gptq)",
    )
    group.add_argument("--resume", metavar="FOLDER", help="Keep each fitted layer here, and continue from those in it")
    group.add_argument(
        "--output", action=flags.Once, required=True, metavar="FOLDER", help="A new or empty folder for the checkpoint"
    )
    flags.add_text(parser, _WINDOWS)
    flags.add_report(parser)


def _check(arguments: argparse.Namespace) -> None:
    listed_methods(arguments.method)
    if arguments.recipe is not None:
        flags.check_options({"recipe": arguments.recipe})
    check_output_folder(arguments.output)
    if arguments.resume and Path(arguments.resume).resolve().is_relative_to(Path(arguments.output).resolve()):
        raise Error("the folder for --resume must be outside the one for --output, which has to stay empty")


def run(arguments: argparse.Namespace) -> Outcome:
    _check(arguments)
    recipes = [] if arguments.recipe is None else [arguments.recipe]
    (checkpoint,), whole = inputs.open_inputs(arguments, [arguments.model], recipes, is_uniform=True)
    if checkpoint.is_quantized:
        raise Error(f"{checkpoint.name} is quantized already; give the model that it was made from")
    kept = max(len(whole.windows) // _KEPT_ONE_IN, _LEAST_KEPT)
    if len(whole.windows) <= kept:
        raise Error(
            f"there must be a window to fit and {kept} to keep back, but there are only {whole}. Give "
            f"{'a longer text' if whole.is_whole_text else 'more --tokens'} or a smaller --context"
        )
    windows, sample = whole.split(len(whole.windows) - kept)
    model = compare.load_reference(checkpoint, arguments.dtype, sample)
    from . import budget, calls

    batches = [calls.keywords_of(checkpoint, x) for x in calls.batches_of(checkpoint, [[each] for each in windows])]
    recipe, description = arguments.recipe, " ".join(" ".join(recipes).splitlines())
    if arguments.bits is not None:
        recipe, description = budget.search(checkpoint, model, batches, arguments.bits)
    say(f"Fitting the weights to {counted(sample.skipped, 'token')}")
    fitted = fit(model, batches, recipe, arguments.method, resume=arguments.resume, must_be_savable=True)
    say(f"Saving {arguments.output}")
    save(fitted, arguments.output, tokenizer=checkpoint.tokenizer)
    del fitted
    # The report is on the files, as a user will load them.
    outcome = compare.measure(
        arguments, checkpoint, model, [inputs.open_checkpoint(arguments.output, arguments)], [], sample, {}
    )
    outcome.measured["fit"] = {"recipe": Recipe.load(recipe), "method": arguments.method, "tokens": sample.skipped}
    outcome.introduction.insert(-1, f"Fit: {description}, on the text's first {counted(sample.skipped, 'token')}.")
    return outcome
