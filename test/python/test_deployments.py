"""`rp.explain` on two deployments of one model: the settings that differ, and their shares of the gap."""

import runpy

import numpy as np
import pytest
import torch

import rp_mlir as rp
from test_tensor_cores import product
from tools import ROOT, normal, relative_error
from torch_models import language_model, tokens

FP8 = "f8E4M3FN+scale=row"


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def divergence(model, reference, x):
    got, wanted = (each(x).logits.double().log_softmax(-1) for each in (model, reference))
    return float((wanted.exp() * (wanted - got)).sum(-1).mean())


def settings_of(report):
    return {(each["setting"], each["place"]): each for each in report.data["settings"]}


def test_each_figure_is_that_of_a_real_run():
    model, x = language_model("Llama"), tokens(2, 24)
    rules = {"weights": "int4+scale=32", "activations": FP8, "kv": "f8E5M2"}
    reference = rp.jit(model, recipe={"weights": "int8+scale=row"})
    report = rp.explain(rp.jit(model, recipe=rules), x, reference=reference)
    found, effects = settings_of(report), {}
    assert next(iter(found)) == ("format", "weights") and len(found) == 3
    assert (found["format", "weights"]["reference"], found["format", "weights"]["model"]) == (
        ["int8+scale=row"],
        ["int4+scale=32"],
    )
    for at, place in {"weights": "weights", "activations": "activations", "kv": "keys and values"}.items():
        mixes = {at: rules[at]}, {key: rule for key, rule in rules.items() if key != at}
        alone, without = (
            divergence(rp.jit(model, recipe={"weights": "int8+scale=row"} | each), reference, x) for each in mixes
        )
        assert (found["format", place]["alone"], found["format", place]["without"]) == pytest.approx(
            (alone, without), rel=1e-4
        )
        effects[place] = max(alone + report.data["kl"] - without, 0)
    assert [found["format", place]["share"] for place in effects] == pytest.approx(
        [x / sum(effects.values()) for x in effects.values()], abs=1e-3
    )
    assert all("matters most is the format of weights" in each for each in (report.text, report.html))


def test_the_gap_is_put_on_the_accumulator_of_attention_and_on_its_layer():
    model, x = language_model("Llama"), tokens(2, 24)
    rules = {"attention & in:layers.1": {"accumulate": "e5m2"}, "attention & in:layers.0": {"accumulate": "f16"}}
    report = rp.explain(rp.jit(model, recipe=rules, accumulate="h100"), x, reference=rp.jit(model, accumulate="a100"))
    first, second = report.data["settings"]
    assert (first["setting"], first["place"], first["reference"]) == ("accumulator", "attention", ["a100"])
    assert first["share"] > 0.95 and first["layers"][0] == "model.layers.1.self_attn"
    assert (second["place"], second["model"], second["without"]) == ("layers with weights", ["h100"], first["alone"])


def test_a_format_is_not_blamed_for_the_unit_that_it_picks():
    x, y = np.abs(normal(8, 8192)), np.abs(normal(8192, 8, seed=1))
    model, reference = (
        rp.jit(product, recipe={"contractions": each}, accumulate="h100+fast") for each in ("f8E4M3FN", "bf16")
    )
    unit, rounding = rp.explain(model, x, y, reference=reference).data["settings"]
    assert (unit["reference"], unit["model"]) == (["h100+fast for bf16"], ["h100+fast for f8E4M3FN"])
    short = rp.jit(product, recipe={"contractions": "bf16"}, accumulate="unit+terms=32+fraction=13+mantissa=13")
    assert unit["alone"] == pytest.approx(relative_error(short(x, y), reference(x, y)), rel=1e-3)
    assert unit["share"] > 0.9 and rounding["setting"] == "format"


def test_the_attention_kernel_is_a_setting():
    model, x, recipe = language_model("Llama"), tokens(2, 24), {"attention": "f8E5M2"}
    plain, tiled = (rp.jit(model, recipe=recipe, attention=each) for each in (None, "tiled+keys=4"))
    server = rp.jit(model, recipe=recipe | {"weights": "bf16"}, attention="tiled+keys=4")
    found = settings_of(rp.explain(server, x, reference=plain))
    assert set(found) == {("kernel", "attention"), ("format", "weights")}
    assert found["kernel", "attention"]["model"] == ["tiled+keys=4"]
    assert found["kernel", "attention"]["alone"] == pytest.approx(divergence(tiled, plain, x), rel=1e-3)
    [result] = rp.compare(plain, {"tiled": tiled}, batches=[x], metric="kl").data["results"]
    assert result["metric"] == pytest.approx(divergence(tiled, plain, x), rel=1e-3)


class Attend(torch.nn.Module):
    """Its softmax is a layer of its own."""

    def __init__(self):
        super().__init__()
        self.project, self.softmax = torch.nn.Linear(16, 48), torch.nn.Softmax(-1)

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        return self.softmax(q @ k.mT / 4) @ v


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("is_llama", [False, True])
def test_ranking_the_layers_keeps_a_kernel_whole(is_llama, is_swapped):
    model = language_model("Llama") if is_llama else torch.nn.Sequential(Attend(), Attend())
    if is_llama:
        model.set_attn_implementation("eager")
    x = tokens(1, 20) if is_llama else torch.from_numpy(normal(2, 20, 16))
    sides = [rp.jit(model, round="bf16", attention=each) for each in (None, "flash2+keys=8")]
    report = rp.explain(sides[not is_swapped], x, reference=sides[is_swapped])
    assert ("kernel", "attention") in settings_of(report)
    worst = report.data["ranking"][0]
    assert worst["output_error"] > 0
    assert worst["layer"].endswith("self_attn") or not is_llama


def test_a_seed_is_a_setting_and_a_split_does_not_reach_reductions():
    model, x, recipe = language_model("Llama"), tokens(1, 20), {"weights": "f8E5M2+stochastic"}
    first, second = (rp.jit(model, recipe=recipe, seed=seed, accumulate="f16") for seed in (1, 2))
    split = rp.jit(model, recipe=recipe, seed=2, accumulate="f16+split=4")
    found = settings_of(rp.explain(split, x, reference=first, rank_layers=False))
    assert ("accumulator", "other values") not in found
    assert found["seed", "stochastic rounding"]["share"] > 0.9
    assert found["seed", "stochastic rounding"]["alone"] == pytest.approx(divergence(second, first, x), rel=1e-3)


def test_the_example_finds_the_fault_of_long_contexts(tmp_path):
    example, lengths = runpy.run_path(str(ROOT / "examples/long_context.py")), [512, 8192, 65536]
    layer = example["make_layer"]()
    errors = example["measure"](layer, lengths)
    fast, promoted = errors["h100+fast"], errors["h100"]
    assert 2 * fast[0] < fast[1] < fast[2] / 2 and max(promoted) < 1.5 * fast[0]
    worst, *others = example["explain"](layer, lengths[-1]).data["settings"]
    assert (worst["setting"], worst["place"]) == ("accumulator", "attention") and worst["share"] > 0.9 and others
    example["plot"](lengths, errors, tmp_path / "plot.svg")
    assert "h100+fast" in (tmp_path / "plot.svg").read_text()


def test_a_precision_model_is_a_setting():
    x, y = normal(16, 64), normal(64, 16, seed=1)
    model, reference = (
        rp.jit(product, precision_model="tpu", round="f16", round_at="inputs"),
        rp.jit(product, precision_model="h100"),
    )
    found = settings_of(rp.explain(model, x, y, reference=reference))
    assert found["accumulator", "attention"]["model"] == ["operands in bf16"]
    wanted = relative_error(np.asarray(rp.jit(product, precision_model="tpu")(x, y)), np.asarray(reference(x, y)))
    assert found["accumulator", "attention"]["alone"] == pytest.approx(wanted, rel=1e-4)
    assert found["format", "other values"]["share"] < 0.2


def test_equal_deployments_and_other_weights_have_no_settings():
    model, other, x = language_model("Llama"), language_model("Llama"), tokens(1, 8)
    other.lm_head.weight.mul_(2)
    for reference in (rp.jit(model, recipe="fp8"), other):
        assert rp.explain(rp.jit(model, recipe="fp8"), x, reference=reference, rank_layers=False).data["settings"] == []


def test_the_gap_in_the_log_probabilities_of_the_sampled_tokens():
    model, x = language_model("Llama"), tokens(2, 16)
    mask = (torch.arange(16) < torch.tensor([[16], [11]])).long()
    server, trainer = rp.jit(model, recipe="fp8"), rp.jit(model)
    got, wanted = (
        each(x, mask).logits.double().log_softmax(-1)[:, :-1].gather(2, x[:, 1:, None])[..., 0]
        for each in (server, trainer)
    )
    for labels, counted in (
        (None, mask),
        (x.where((torch.arange(16) >= 6) & (mask == 1), -100), mask * (torch.arange(16) >= 6)),
    ):
        gap = (got - wanted)[counted[:, 1:] == 1]
        given = {} if labels is None else {"labels": labels}
        found = rp.explain(server, x, attention_mask=mask, reference=trainer, rank_layers=False, **given).data
        figures = {
            "tokens": len(gap),
            "mean": gap.mean(),
            "mean_magnitude": gap.abs().mean(),
            "largest_magnitude": gap.abs().max(),
        }
        assert found["log_probability_gap"] == pytest.approx(
            {key: float(each) for key, each in figures.items()}, abs=1e-5
        )
