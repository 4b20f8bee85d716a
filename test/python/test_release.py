"""Files that earlier releases wrote still open, and give what those releases gave."""

import json

import numpy as np
import pytest

import rp_mlir as rp
from tools import ROOT, assert_same, run, tool
from upstream import call

FOLDER = ROOT / "test/Release/Inputs"
X = np.float32([[1.1, -2.2, 3.3, 0.4], [-0.5, 6.6, 0.07, 8]])
RELEASED = np.float32([[20, 0.15625, -17, 3.4375], [9.75, -11.5, 27, 1.25]])


@pytest.mark.parametrize("name", ["rp", "generic"])
def test_tensor_text(name):
    assert_same(run((FOLDER / f"{name}.mlir").read_text(), [X])[0], RELEASED)


@pytest.mark.parametrize("name", ["lrp", "lrp-generic"])
def test_buffer_text(name):
    passes = ["--lrp-to-vector", "--rp-math-to-sleef", "--convert-scf-to-cf", "--rp-vector-to-llvm"]
    lowered = tool("rp-opt", FOLDER / f"{name}.mlir", *passes, "--reconcile-unrealized-casts").stdout
    assert_same(call(lowered, [X], [RELEASED], arena=True)[0], RELEASED)


@pytest.mark.filterwarnings("error")
def test_a_study_is_resumed():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = rp.sine %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    batches = [np.float32([1.1, 2.2, 3.3, 4.4]) * i for i in (1, 2, 3)]
    earlier = json.loads((FOLDER / "study.json").read_text())
    data = rp.sweep(text, batches=batches, formats=["e5m2"], resume=earlier).data
    assert (earlier["batches"], data["batches"]) == (2, 3)
    assert data["results"][0]["error"] == pytest.approx(0.3777428235024181)
