"""Opens what every subcommand needs: checkpoints, and windows of text for them. The quickest checks come first."""

import argparse
import importlib.util
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .._native import Error
from . import outputs
from .flags import dtype_name, is_gguf
from .messages import say
from .tasks import CAUSAL
from .text import Sample, TextFile, cut

if TYPE_CHECKING:
    from .checkpoint import Checkpoint


def _check_name(name: str) -> None:
    if is_gguf(name):
        return
    if os.path.isfile(name):
        raise Error(
            f"{name} is a file, but a model is a name on the Hugging Face hub, a folder with a config.json, or a "
            ".gguf file"
        )
    # A name on the hub has at most one slash, and starts with neither a slash nor a dot.
    if not os.path.isdir(name) and (name.startswith(("/", ".", "~")) or name.endswith("/") or name.count("/") > 1):
        raise Error(f"there is no folder {name}")


def open_checkpoint(name: str, arguments: argparse.Namespace) -> "Checkpoint":
    if missing := [package for package in ("torch", "transformers") if not importlib.util.find_spec(package)]:
        raise Error(f"this command needs {' and '.join(missing)}; run: pip install torch transformers")
    say(f"Loading {name}")
    from .checkpoint import Checkpoint

    return Checkpoint(name, arguments.task, arguments.trust_remote_code, will_be_saved="output" in arguments)


def open_inputs(
    arguments: argparse.Namespace, names: Sequence[str], recipes: Iterable[str], is_uniform: bool = False
) -> tuple[list["Checkpoint"], Sample]:
    """The first of the `names` is the reference, whose tokens all get. With `is_uniform`, windows have one length."""
    configs = [os.path.join(name, "config.json") for name in names]
    outputs.check(arguments, [arguments.text, *recipes, *names, *configs])
    with TextFile(arguments.text) as file:
        file.read_more()
        for name in names:
            _check_name(name)
        checkpoint, *others = (open_checkpoint(name, arguments) for name in names)
        context = checkpoint.context_for(arguments.context)
        sample = cut(
            file,
            checkpoint.tokenizer,
            context=context,
            tokens=arguments.tokens or arguments.windows * context,
            # A window ends in the middle of the text, so a causal model must not be asked to predict its end there.
            has_suffix=checkpoint.task is not CAUSAL,
            is_uniform=is_uniform,
        )
    checkpoint.check_tokens(sample.windows)
    for other in others:
        other.check_comparable(checkpoint, sample.windows)
    return [checkpoint, *others], sample


def dtype_of(model: Any) -> str:
    return dtype_name(str(model.dtype).removeprefix("torch."))


def describe(checkpoint: "Checkpoint", model: Any, sample: Sample) -> tuple[dict[str, Any], list[str]]:
    """Returns what was measured, as JSON and as lines of text."""
    dtype = dtype_of(model)
    data = {
        "model": checkpoint.name,
        "architecture": type(model).__name__,
        "task": checkpoint.task.name,
        "dtype": dtype,
        "text": sample.file,
        "tokens": sample.tokens,
        "context": sample.context,
        "windows": len(sample.windows),
        "whole_text": sample.is_whole_text,
        "last_line": sample.last_line,
    }
    return data, [f"Model: {checkpoint.name}, {checkpoint.task.description}, in {dtype}.", f"Text: {sample}."]
