"""Sweeps over accumulators, and other studies on tensor cores."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rp_mlir as rp
from tools import normal, relative_error, save_inputs, tool

X, W, V = np.abs(normal(16, 1024)), np.abs(normal(1024, 32)) / 32, normal(32, 32) / 6


def model(x):
    with jax.named_scope("deep"):
        x = x @ W
    with jax.named_scope("shallow"):
        return jnp.sin(x) @ V


def error_of(reference, **options):
    return pytest.approx(relative_error(rp.jit(model, **options)(X), rp.jit(model, **reference)(X)), rel=1e-5)


def test_a_grid_of_bits_and_promotions():
    report = rp.sweep(lambda x: x @ W, X, recipe="fp8", fraction=range(9, 19), promote=[0, 64], tolerance=1e-3)
    cells = {(each["promote"], each["fraction"]): each for each in report.data["accumulators"]}
    needed = {each["promote"]: each["fraction"] for each in report.data["fraction_needed"]}
    assert len(cells) == 20 and 9 < needed[64] < needed[0]
    reference = rp.jit(lambda x: x @ W, recipe="fp8")(X)
    for promote, bits in needed.items():
        assert cells[promote, bits]["error"] <= 1e-3 < cells[promote, bits - 1]["error"]
        got = rp.jit(lambda x: x @ W, recipe="fp8", accumulate=cells[promote, bits]["accumulator"])(X)
        assert cells[promote, bits]["error"] == pytest.approx(relative_error(got, reference), rel=1e-5)
    for shown in (report.text, report.html):
        assert (
            f"With promotion every 64 products, {needed[64]} bits keep the result within" in shown
            and "no promotion" in shown
        )


def test_named_accumulators_on_batches_and_from_the_tool(tmp_path):
    names = ["h100", "h100+fast", "b200", "bf16"]
    found = rp.sweep(model, X, recipe="fp8", accumulators=names).data["accumulators"]
    assert [each["accumulator"] for each in found] == names
    assert [each["error"] for each in found] == [error_of({"recipe": "fp8"}, recipe="fp8", accumulate=x) for x in names]
    report = rp.sweep(model, batches=[X[:8], X[8:]], metric="sqnr", recipes=["fp8"], accumulators=names[:2])
    assert report.data["accumulators"][0]["metric"] > report.data["accumulators"][1]["metric"]
    flags = ["--recipe=fp8", "--accumulators=" + ",".join(names), "--json=-", *save_inputs(tmp_path, [X])]
    given = json.loads(tool("rp-sweep", "-", *flags, text=jax.jit(model).lower(X).as_text()).stdout)
    assert given["accumulators"] == found


def test_a_grid_on_a_device():
    data = rp.sweep(model, X, accumulate="a100", fraction=[20], promote=[0]).data
    (cell,) = data["accumulators"]
    assert cell["accumulator"] == "a100+fraction=20+mantissa=20+promote=0"
    assert cell["error"] == error_of({}, accumulate=cell["accumulator"])


@pytest.mark.parametrize("device", [{"accumulate": "h100+fast"}, {"precision_model": "h100"}])
def test_formats_and_sensitivity_get_the_units_that_a_run_would(device):
    at = {"round_at": "contractions"}
    data = rp.sweep(model, X, formats=["f8E4M3FN", "e5m2"], sensitivity="f8E5M2+scale=row", **at, **device).data
    for each in data["results"]:
        assert each["error"] == error_of(device, round=each["format"], **at, **device)
    (deep,) = (layer for layer in data["layers"] if layer["layer"] == "deep")
    assert deep["error"] == error_of(device, round="f8E5M2+scale=row", round_at="contractions & in:deep", **device)


def test_the_loop_over_blocks_is_not_taken_for_an_endless_one():
    w = normal(4096, 8)
    recipe = {"contractions": {"round": "f8E4M3FN+scale=2", "accumulate": "h100"}}
    (result,) = rp.sweep(lambda x: x @ w, normal(8, 4096), recipes=[recipe]).data["results"]
    assert 0 < result["error"] < 0.05
    assert 0 < rp.explain(lambda x: x @ w, normal(8, 4096), recipe=recipe).data["error"] < 0.05


def test_an_explanation_blames_the_deep_sum():
    options = {"recipe": "fp8", "accumulate": "h100+fast"}
    data = rp.explain(model, X, **options).data
    assert data["error"] == error_of({}, **options) and [layer["layer"] for layer in data["layers"]] == [
        "deep",
        "shallow",
    ]
    assert data["layers"][0]["own_error"] > 2 * rp.explain(model, X, recipe="fp8").data["layers"][0]["own_error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accumulators": ["h100"], "recipes": ["fp8", "w8a8"]}, "takes one recipe at most"),
        ({"fraction": [12], "formats": ["f16"]}, "and no formats"),
        ({"fraction": [41]}, "from 0 to 40"),
        ({"promote": [100]}, "not a multiple of its .* terms per step"),
        ({"fraction": [12], "accumulate": "bf16"}, "unknown device 'bf16'"),
        ({"formats": ["f8E5M2"], "accumulate": "a100"}, "a100 cannot multiply f8E5M2"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(rp.Error, match=message):
        rp.sweep(model, X, **options)
