"""Files that earlier releases wrote still open, and give what those releases gave."""

import json
import struct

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


# A training step. In e2m1 it overflows, and its loss is NaN.
STEP = """func.func @main(%w: tensor<2x4xf32>, %x: tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<f32>) {
  %sine = rp.sine %x : tensor<2x4xf32>
  %next = rp.add %w, %sine : tensor<2x4xf32>
  %wave = rp.cosine %next : tensor<2x4xf32>
  %corner = rp.slice %wave [1:2, 3:4] : (tensor<2x4xf32>) -> tensor<1x1xf32>
  %loss = rp.reshape %corner : (tensor<1x1xf32>) -> tensor<f32>
  return %next, %loss : tensor<2x4xf32>, tensor<f32>
}"""
SINE = """func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %y = rp.sine %x : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}"""
# rp wrote each of these to FOLDER when the state had version 2.
STUDIES = {
    "training-state-2": lambda **more: rp.sweep(
        STEP, X, batches=[X, -X / 2], carry=0, formats=["e2m1", "bf16"], **more
    ),
    "metric-state-2": lambda **more: rp.sweep(SINE, batches=[X, X / 3], metric="kl", formats=["e5m2"], **more),
}


def numbers_in(totals):
    """The named numbers of a version 3 state, in the order in which versions 1 and 2 listed them."""

    def named(entry, names):
        return [entry[name] for name in names.split()]

    numbers = named(totals, "next_batch batches gave_up agreeing_rows rows")
    numbers += named(totals["scores"], "pairs sum count reference_sum reference_count")
    numbers += named(totals["scores"], "differences difference_squares difference_count_products count_squares")
    numbers.append(len(totals["outputs"]))
    for output in totals["outputs"]:
        numbers += named(output, "difference_norm reference_norm largest_difference non_finite")
        numbers += named(output, "updated_argument update_norm")
    numbers += [len(totals["curve"]), *totals["curve"], len(totals["ranges"])]
    for profile in totals["ranges"]:
        numbers += named(profile, "values overflowed vanished smallest largest first_exponent")
        numbers += [len(profile["counts"]), *profile["counts"]]
    return numbers


def bits_of(numbers):
    return [struct.pack("d", float(number)) for number in numbers]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STUDIES)
def test_a_state_of_version_2_keeps_every_number(name):
    earlier = json.loads((FOLDER / f"{name}.json").read_text())
    data = STUDIES[name](resume=earlier).data
    old, new = earlier["state"], data["state"]
    assert (old["version"], new["version"]) == (2, 3)
    for result, saved in zip(data["results"], earlier["results"], strict=True):
        assert {key: result[key] for key in saved} == saved
    assert new["digests"] == old["batches"].split() and new["totals"].keys() == old["tallies"].keys()
    for key, text in old["tallies"].items():
        assert bits_of(numbers_in(new["totals"][key])) == bits_of(text.split())


@pytest.mark.parametrize("number", ["inf", "-inf", "nan", "-nan", "-0", "5e-324", "0.1", "1.7976931348623157e+308"])
def test_any_double_is_stored_exactly(number):
    earlier = json.loads((FOLDER / "metric-state-2.json").read_text())
    tallies, place = earlier["state"]["tallies"], 10
    numbers = tallies["e5m2, kl"].split()
    tallies["e5m2, kl"] = " ".join([*numbers[:place], number, *numbers[place + 1 :]])
    study = STUDIES["metric-state-2"]
    # The first call migrates the state, and the second reads the new one. A repeated run would lose the number.
    totals = study(resume=study(resume=earlier)).data["state"]["totals"]["e5m2, kl"]
    assert bits_of([totals["scores"]["differences"]]) == bits_of([number])


def test_a_damaged_state_is_refused():
    study, old = STUDIES["metric-state-2"], json.loads((FOLDER / "metric-state-2.json").read_text())["state"]
    new = study().data["state"]
    del new["totals"]["e5m2, kl"]["scores"]["sum"]
    for state, message in [
        (old | {"tallies": {"e5m2, kl": "1 2 3"}}, "the state of 'e5m2, kl' is damaged"),
        (new, r"missing value at state\.totals\.e5m2, kl\.scores\.sum"),
        (new | {"version": 4}, "has version 4, but this release of rp reads versions 1 to 3"),
    ]:
        with pytest.raises(rp.Error, match=message):
            study(resume={"state": state})
