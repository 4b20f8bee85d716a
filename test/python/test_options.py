"""The tools and Python take the options of one table."""

import re

import numpy as np
import pytest

import rp_mlir as rp
from rp_mlir import _native
from tools import tool

COPY = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"


def test_the_annotations_are_the_tables():
    assert {name.replace("_", "-") for name in rp.Options.__annotations__} == _native.PROGRAM_OPTIONS.keys()


@pytest.mark.parametrize(("name", "table"), [("rp-run", _native.PROGRAM_OPTIONS), ("rp-sweep", _native.STUDY_OPTIONS)])
def test_each_option_is_a_flag(name, table):
    assert table.keys() <= set(re.findall(r"--([\w-]+)", tool(name, "--help").stdout))


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("seed", -1, "--seed takes a whole number from 0 to 2^64 - 1, not '-1'"),
        ("optimize", "no", "--optimize takes true or false, not 'no'"),
        ("threads", 1.5, "--threads takes a whole number, not '1.5'"),
        ("cpu", "z80", "unknown CPU 'z80'"),
    ],
)
def test_a_bad_value_gets_one_message(option, value, message):
    assert message in tool("rp-run", "-", f"--{option}={value}", text=COPY, check=False).stderr
    with pytest.raises(rp.Error, match=re.escape(message)):
        rp.compile(COPY, **{option: value})


def test_values_may_come_from_numpy():
    options = {"exponent": np.array([5, 3]), "mantissa": iter([2]), "seed": np.array(3), "tolerance": np.float32(0.5)}
    report = rp.sweep(COPY, np.float32(1.1), **options)
    assert [result["format"] for result in report.data["results"]] == ["e3m2", "e5m2"]
