"""`rp.export`, which writes a model's program and arrays for the command-line tools."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _models, _native
from ._arrays import to_numpy
from ._core.options import Names, Numbers


class Exported(NamedTuple):
    """The paths that `export` wrote. The tools take them as `PROGRAM --input=ARRAYS`."""

    program: Path
    arrays: Path


def export(
    model: object,
    *arguments: Any,
    path: str | os.PathLike[str],
    static_argnums: Numbers = None,
    weight_argnums: Numbers = None,
    weight_argnames: Names = None,
    precision_model: str = "cpu",
    **keywords: Any,
) -> Exported:
    """Writes the model's program, and the arrays of this call, for rp-run, rp-sweep and the other tools.

    Args:
        model: Anything that `jit` takes.
        *arguments: The model's arguments. They fix the program's shapes.
        path: A folder, in which to write `model.mlir` and `model.npz`. A path that ends in `.mlir` names the program
            itself, and the arrays go beside it with the suffix `.npz`.
        static_argnums: For a JAX function, as in `jax.jit`.
        weight_argnums: The positions of the arguments to mark as weights.
        weight_argnames: The names of the arguments to mark as weights.
        precision_model: The device whose branch `lax.platform_dependent` takes. The program is checked for it.
        **keywords: The model's keyword arguments.
    """
    options = {"precision_model": precision_model, "weight_argnums": weight_argnums, "weight_argnames": weight_argnames}
    lowered = _models.ModelLowerer(model, static_argnums, options, is_measured=False)(arguments, keywords)
    name, text, arrays, names, *_ = lowered
    text = lowered.checked_text or text
    path = os.path.expanduser(path)
    # Importing the program now reports any error that the tools would report later.
    _native.Program(text, name, {"precision-model": precision_model})
    program = Path(path) if Path(path).suffix == ".mlir" else Path(path) / "model.mlir"
    files = Exported(program, program.with_suffix(".npz"))
    program.parent.mkdir(parents=True, exist_ok=True)
    # Writing to a temporary folder first means that a failure leaves the old files intact.
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        new = Exported(*(Path(folder, file.name) for file in files))
        new.program.write_text(text, "utf-8")
        stored = list(map(to_numpy, arrays))
        np.savez(new.arrays, *([] if names else stored), **dict(zip(names, stored, strict=False)))  # type: ignore[arg-type]
        for written, file in zip(new, files, strict=True):
            written.replace(file)
    return files
