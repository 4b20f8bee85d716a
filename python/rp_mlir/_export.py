"""Writes a model's program and arrays for the command-line tools."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _models, _native
from ._arrays import to_numpy
from ._options import Names, Numbers, PrecisionModel


class Exported(NamedTuple):
    """The files, which the tools take as `program --input=arrays`."""

    program: Path
    arrays: Path


def export(
    model: object,
    *arguments: Any,
    path: str | os.PathLike[str],
    static_argnums: Numbers = None,
    weight_argnums: Numbers = None,
    weight_argnames: Names = None,
    precision_model: PrecisionModel = "cpu",
    **keywords: Any,
) -> Exported:
    """Writes `model.mlir` and `model.npz` in the folder `path`, or else a `path` that ends in .mlir, and its .npz."""
    options = {"precision_model": precision_model, "weight_argnums": weight_argnums, "weight_argnames": weight_argnames}
    lowered = _models.Lowerer(model, static_argnums, options, is_measured=False)(arguments, keywords)
    name, text, arrays, names, *_ = lowered
    text = lowered.checked_text or text
    path = os.path.expanduser(path)
    # What the tools would refuse is refused here.
    _native.Program(text, name, {"precision-model": precision_model})
    program = Path(path) if Path(path).suffix == ".mlir" else Path(path) / "model.mlir"
    files = Exported(program, program.with_suffix(".npz"))
    program.parent.mkdir(parents=True, exist_ok=True)
    # A failure leaves the old files whole.
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        new = Exported(*(Path(folder, file.name) for file in files))
        new.program.write_text(text, "utf-8")
        stored = list(map(to_numpy, arrays))
        np.savez(new.arrays, *([] if names else stored), **dict(zip(names, stored, strict=False)))  # type: ignore[arg-type]
        for written, file in zip(new, files, strict=True):
            written.replace(file)
    return files
