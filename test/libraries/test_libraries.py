"""`rp.load` decodes the checkpoints of `write_checkpoints.py` to the bits that their own libraries give."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import rp_mlir as rp

DECODED = sorted(Path(os.environ["RP_LIBRARY_CHECKPOINTS"]).glob("*.safetensors"))
assert DECODED, "run scripts/check-libraries"


@pytest.mark.parametrize("decoded", DECODED, ids=lambda path: path.stem)
def test_weights_have_the_bits_of_their_library(decoded):
    weights, folder = load_file(decoded), decoded.with_suffix("")
    (dtype,) = {x.dtype for x in weights.values()}
    model = rp.load(folder, dtype, activations=False)
    assert len(weights) == 7
    for name, expected in weights.items():
        assert torch.equal(model.get_submodule(name)(torch.eye(expected.shape[1], dtype=dtype)).T, expected), name
    assert rp.jit(rp.load(folder))(torch.arange(8)[None]).logits.isfinite().all()
