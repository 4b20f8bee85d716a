"""`rp explain`, which finds the layer and the op at which a model goes wrong."""

import argparse
import math
from typing import Any

from .._explain import explain
from .._native import Error
from . import flags, inputs
from .messages import counted, say, some
from .outputs import Outcome, Status
from .tasks import CAUSAL, MASKED, SEQ2SEQ

SUMMARY = "Finds the layer and the op at which a type, a recipe or quantization breaks a model"
_FAULTS = "fused_scales", "exceeded_scale", "invalid_scale"
_ROUNDING_OPTIONS = "recipe", "round", "round-at", "accumulate", "attention"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = flags.add_model(parser, "The type in which to load the model, as from_pretrained does")
    group.add_argument(
        "--reference",
        action=flags.Once,
        metavar="MODEL",
        help="The model to compare with, such as the one that a quantized checkpoint was made from. The layers are "
        "then ranked by what each costs (default: the model itself, in f32)",
    )
    group.add_argument(
        "--cast-all",
        action="store_true",
        help="Also convert what from_pretrained keeps in f32, as model.half() does",
    )
    flags.add_options(parser, "what to round", _ROUNDING_OPTIONS, action=flags.Once)
    flags.add_text(parser, windows=1)
    flags.add_report(parser)
    flags.add_options(parser, "how to run", flags.RUN_OPTIONS)


def run(arguments: argparse.Namespace) -> Outcome:
    rounding = flags.given_options(arguments, _ROUNDING_OPTIONS)
    options = rounding | flags.given_options(arguments, flags.RUN_OPTIONS)
    flags.check_options(options)
    if arguments.cast_all and arguments.dtype == "auto":
        raise Error("--cast-all needs --dtype, which says what to convert the model to")
    names = [arguments.reference, arguments.model] if arguments.reference else [arguments.model]
    opened, sample = inputs.open_inputs(arguments, names, filter(None, [arguments.recipe]), is_uniform=True)
    original, checkpoint = opened[0], opened[-1]
    if checkpoint.is_quantized and not arguments.reference:
        raise Error(f"{checkpoint.name} is quantized; give the model that it was made from as --reference")
    from . import calls

    model = checkpoint.load(arguments.dtype, arguments.cast_all)
    is_narrow = model.dtype.itemsize < 4
    # A second load keeps the digits and the range that a conversion to 16 bits has lost.
    reference = original.load("f32") if is_narrow or arguments.reference else None
    say(f"Running the model beside its reference on {counted(sample.tokens, 'token')}")
    [batch] = calls.batches_of(original, [sample.windows])
    keywords = calls.keywords_of(checkpoint, batch)
    if checkpoint.task in (CAUSAL, MASKED, SEQ2SEQ):
        options["metric"] = "kl"
    if checkpoint.task is MASKED:
        # Only the picked tokens count, as in `rp compare`. The model can read the others.
        if (batch["labels"] < 0).all():
            raise Error(f"none of the {sample.tokens} tokens was picked for masking; give a longer text or window")
        keywords["labels"] = batch["labels"]
        options |= {"label_name": "labels", "label_shift": 0}
    report = explain(model, reference=reference, rank_layers=bool(arguments.reference), **keywords, **options)

    measured, introduction = inputs.describe(checkpoint, model, sample)
    measured |= {"cast_all": arguments.cast_all, "tolerance": arguments.tolerance, **rounding}
    if arguments.reference:
        measured["reference"] = original.name
        introduction.insert(1, f"Reference: {original.name}, in f32.")
    if rounding:
        given = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in rounding.items())
        introduction.append(f"Rounding: {given}.")
    if (
        is_narrow
        and not checkpoint.is_quantized
        and (kept := [name for name, weight in model.named_parameters() if weight.itemsize == 4])
    ):
        introduction.append(f"transformers keeps {some(kept)} in f32. --cast-all converts those too.")
    if not (is_narrow or rounding or arguments.reference):
        introduction.append("Nothing was rounded. To round the model, give --dtype, --recipe or --round.")
    status, conclusion = _conclude(report.data, arguments.tolerance)
    return Outcome(report, status, measured, introduction, [conclusion])


def _conclude(data: dict[str, Any], tolerance: float) -> tuple[Status, str]:
    if not data["reference_is_finite"]:
        return Status.BEYOND, "Broken: the output is not finite even in f32, with nothing rounded."
    if data["error"] is None:
        return Status.BEYOND, "Broken: the output is not finite."
    if data["hidden_damage"]:
        return Status.BEYOND, "Broken: a value overflows, and the model continues with a wrong number in its place."
    if data["kl"] is None:
        figure = data["error"]
        found = f"the output's relative error is {figure:.4g}, and the tolerance is {tolerance:g}"
    else:
        figure = math.inf if data["perplexity_rise"] is None else data["perplexity_rise"]
        found = f"the expected rise in perplexity is {100 * figure:.4g}%, and the tolerance is {100 * tolerance:g}%"
    if figure > tolerance:
        return Status.BEYOND, f"Beyond the tolerance: {found}."
    if any(finding["kind"] in _FAULTS for finding in data["findings"]):
        return Status.BEYOND, f"Faulty: the model was quantized wrongly, as described above. On this text, {found}."
    return Status.WITHIN, f"Within the tolerance: {found}."
