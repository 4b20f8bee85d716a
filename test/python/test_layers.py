"""Sensitivity by layer, and the search for a choice for each."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import rp_mlir as rp
from tools import normal, relative_error, tool

BATCHES = [torch.from_numpy(normal(24, 32, seed=seed)) for seed in range(8)]
CHOICES = {"int4": {"weights": "int4+scale=16+top=7.5"}, "int8": {"weights,activations": "int8+scale=row+top=127.5"}}


class Block(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.up, self.down, self.gain = nn.Linear(32, 32), nn.Linear(32, 32), gain

    def forward(self, x):
        return x + self.gain * self.down(self.up(x).relu())


def stack(count, loud):
    """Only block `loud` adds much to the result."""
    torch.manual_seed(0)
    return nn.Sequential(*(Block(3 if i == loud else 0.02) for i in range(count))).requires_grad_(False)


def error_of(model, batches, **options):
    got, exact = (torch.cat(list(map(rp.jit(model, **each), batches))).numpy() for each in (options, {}))
    return relative_error(got.astype(np.float64), exact)


@pytest.mark.parametrize("format", ["f8E4M3FN", "mxfp4", "int4+scale=row", "nvfp4"])
def test_a_layer_alone_has_the_error_of_a_real_run(format):
    model, batches = stack(6, loud=2), BATCHES[:2]
    data = rp.sweep(model, batches=batches, formats=[format], sensitivity=format, round_at="contractions").data
    layers = {layer["layer"]: layer for layer in data["layers"]}
    assert [data["layers"][child]["layer"] for child in layers["2"]["children"]] == ["2.up", "2.down"]
    assert {data["sites"][site]["layer"] for site in layers["2.up"]["sites"]} == {"2.up"}
    assert layers[""]["error"] == data["results"][0]["error"]
    for name in ("0.up", "2", "5.down"):
        wanted = error_of(model, batches, round=format, round_at=f"contractions & in:{name}")
        assert layers[name]["error"] == pytest.approx(wanted, rel=1e-5)
    assert {site["layer"] for site in data["sensitivity"][:4]} == {"2.up", "2.down"}


def test_the_search_spends_its_bits_where_they_matter():
    model = stack(6, loud=2)
    report = rp.sweep(model, batches=iter(BATCHES), search=0.012, choices=CHOICES)
    found = report.data["search"]
    picks = {layer["layer"]: layer["choice"] for layer in found["layers"]}
    assert [name for name, choice in picks.items() if choice != "int4"] == ["2.up", "2.down"]
    assert found["bits_per_weight"] == pytest.approx((10 * 6 + 2 * 8) / 12)
    assert found["error"] == pytest.approx(error_of(model, BATCHES, recipe=report.recipe), rel=1e-5)
    held_out = found["held_out"]
    assert held_out["error"] == pytest.approx(error_of(model, BATCHES[3::4], recipe=report.recipe), rel=1e-5)
    assert held_out["batches"] == 2 and found["error"] <= 0.012 and "held out from" in report.text

    groups = {group["weights"]["num_bits"]: group for group in report.compressed_tensors["config_groups"].values()}
    assert groups[8]["targets"] == ["2.up", "2.down"] and groups[8]["input_activations"]["strategy"] == "token"
    assert (groups[4]["weights"]["group_size"], groups[4]["input_activations"]) == (16, None)


def test_many_layers_take_few_runs():
    model = stack(60, loud=41)
    found = rp.sweep(model, BATCHES[0], search=0.02, choices=CHOICES).data["search"]
    assert [layer["layer"] for layer in found["layers"] if layer["choice"] != "int4"] == ["41.up", "41.down"]
    assert found["runs"] < 60 and found["held_out"] is None


def test_a_search_on_a_metric_of_ones_own_may_leave_layers_alone():
    def peak(outputs, batch, reference):
        return (outputs - reference).abs().max()

    model = stack(3, loud=1)
    report = rp.sweep(model, batches=BATCHES[:4], metric=peak, search=0.02, choices=[{"weights": "e5m2"}])
    found = report.data["search"]
    assert [layer["layer"] for layer in found["layers"] if layer["choice"] is None] == ["1.up", "1.down"]
    rounded, exact = rp.jit(model, recipe=report.recipe), rp.jit(model)
    assert found["metric"] == pytest.approx(np.mean([peak(rounded(x), x, exact(x)) for x in BATCHES[:4]]))
    assert report.compressed_tensors is None and "for llm-compressor: it does not support e5m2" in report.text


def test_a_function_without_names_gets_a_recipe_by_sites():
    def model(weights, x):
        return x @ weights[0] + (abs(x) @ weights[1]) / 100

    weights, x = [normal(32, 32, seed=seed) for seed in range(2)], normal(24, 32)
    report = rp.sweep(model, weights, x, search=0.02, choices=CHOICES, weight_argnums=0)
    assert [layer["choice"] for layer in report.data["search"]["layers"]] == ["int8", "int4"]
    got = rp.jit(model, recipe=report.recipe, weight_argnums=0)(weights, x)
    assert report.data["search"]["error"] == pytest.approx(relative_error(got, model(weights, x)), rel=1e-4)


def test_the_tool_writes_the_recipe_and_the_configuration(tmp_path):
    model = stack(3, loud=1)
    program, arrays = rp.export(model, BATCHES[0], path=tmp_path)
    flags = ["--search=0.015", "--choice=w4a4_mxfp4", "--choice=w8a8", f"--output={tmp_path}/found.yaml"]
    tool("rp-sweep", program, f"--input={arrays}", *flags, f"--compressed-tensors={tmp_path}/config.json")
    report = rp.sweep(model, BATCHES[0], search=0.015, choices=["w4a4_mxfp4", "w8a8"])
    assert rp.Recipe.load(tmp_path / "found.yaml") == report.recipe
    assert json.loads((tmp_path / "config.json").read_text()) == report.compressed_tensors
