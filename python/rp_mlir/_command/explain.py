"""`rp explain`, which finds the layer and the op at which a model goes wrong."""

import argparse
from typing import Any

from .._native import Error
from .._studies import explain
from . import flags, inputs
from .messages import counted, say, some
from .outputs import Outcome, Status

SUMMARY = "Finds the layer and the op at which a type or a recipe breaks a model"
_ROUNDING_OPTIONS = "recipe", "round", "round-at", "accumulate"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, "The type in which to load the model, as from_pretrained does").add_argument(
        "--cast-all",
        action="store_true",
        help="Also convert what from_pretrained keeps in f32, as model.half() does",
    )
    flags.add_options(parser, "what to round", _ROUNDING_OPTIONS, action=flags.Once)
    flags.add_text(parser, windows=1)
    flags.add_report(parser, "The largest relative error of the output that counts as acceptable")
    flags.add_options(parser, "how to run", flags.RUN_OPTIONS)


def run(arguments: argparse.Namespace) -> Outcome:
    rounding = flags.given_options(arguments, _ROUNDING_OPTIONS)
    options = rounding | flags.given_options(arguments, flags.RUN_OPTIONS)
    flags.check_options(options)
    if arguments.cast_all and arguments.dtype == "auto":
        raise Error("--cast-all needs --dtype, which says what to convert the model to")
    checkpoint, sample = inputs.open_inputs(arguments, filter(None, [arguments.recipe]), is_uniform=True)
    from . import calls

    model = checkpoint.load(arguments.dtype, arguments.cast_all)
    is_narrow = model.dtype.itemsize < 4
    # A second load keeps the digits and the range that a conversion to 16 bits has lost.
    reference = checkpoint.load("f32") if is_narrow else None
    say(f"Running the model beside its reference on {counted(sample.tokens, 'token')}")
    [batch] = calls.batches_of(checkpoint, [sample.windows])
    report = explain(model, reference=reference, **calls.keywords_of(checkpoint, batch), **options)

    measured, introduction = inputs.describe(checkpoint, model, sample)
    measured |= {"cast_all": arguments.cast_all, "tolerance": arguments.tolerance, **rounding}
    if rounding:
        given = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in rounding.items())
        introduction.append(f"Rounding: {given}.")
    if is_narrow and (kept := [name for name, weight in model.named_parameters() if weight.itemsize == 4]):
        introduction.append(f"transformers keeps {some(kept)} in f32. --cast-all converts those too.")
    if not (is_narrow or rounding):
        introduction.append("Nothing was rounded. To round the model, give --dtype, --recipe or --round.")
    status, conclusion = _conclude(report.data, arguments.tolerance)
    return Outcome(report, status, measured, introduction, [conclusion])


def _conclude(data: dict[str, Any], tolerance: float) -> tuple[Status, str]:
    if data["error"] is None:
        return Status.BEYOND, "Broken: the output is not finite."
    # The JSON spells a value that is not finite as a string.
    if (first := data["first_non_finite"]) and not isinstance(first["reference_result"], str):
        return Status.BEYOND, "Broken: rounding causes an infinity or a NaN inside the model."
    if data["error"] > tolerance:
        return Status.BEYOND, f"Beyond the tolerance: the output's relative error is over {tolerance:g}."
    return Status.WITHIN, f"Within the tolerance: the output's relative error is at most {tolerance:g}."
