"""Turns a PyTorch module into a JAX function of its weights, with torchax."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import torch
import torchax.export
from numpy.typing import NDArray

import rp_mlir as rp

FORMATS = ("bf16", "f16", "f8E4M3FN+saturate", "f8E5M2", "mxfp8_e4m3", "mxint8", "mxfp6_e2m3", "nvfp4", "mxfp4")
Array = NDArray[Any]


@dataclass(frozen=True)
class Exported:
    function: Callable[[list[Array], Array], jax.Array]
    weights: list[Array]
    batch: Array
    # What PyTorch itself gives for the batch.
    expected: Array

    def by_format(self) -> Iterator[tuple[str, Array]]:
        """The outputs unrounded, then with the operands of dots and convolutions in each format."""
        yield "f32", np.asarray(rp.jit(self.function)(self.weights, self.batch))
        for format in FORMATS:
            rounded = rp.jit(self.function, round=format, round_at="contractions")
            yield format, np.asarray(rounded(self.weights, self.batch))


def export(module: torch.nn.Module, batch: torch.Tensor) -> Exported:
    with torch.no_grad():
        expected = module.eval()(batch).numpy()
    weights, function = torchax.export.exported_program_to_jax(torch.export.export(module, (batch,)))
    return Exported(
        lambda weights, batch: function(weights, (batch,))[0],
        [np.asarray(weight) for weight in weights],
        np.asarray(jax.numpy.asarray(batch.numpy())),
        expected,
    )
