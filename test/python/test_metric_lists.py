"""A study with a list of metrics gives what a study of each metric alone gives, from one run of each candidate."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import rp_mlir as rp
from tools import normal, program, tool


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.out = nn.Embedding(40, 16), nn.Linear(16, 16), nn.Linear(16, 40)

    def forward(self, input_ids, attention_mask):
        return self.out(self.mix(self.embed(input_ids) * attention_mask[..., None]).tanh())


torch.manual_seed(0)
MODEL = Model().requires_grad_(False)
MASK = (torch.arange(6) < torch.tensor([[6], [4], [2]])).long()
BATCHES = [{"input_ids": torch.randint(40, (3, 6)), "attention_mask": MASK} for _ in range(4)]
X = normal(4, 5)
SINE = program(["rp.sine %x"], X)


def peak(outputs, _):
    return outputs.max()


def gap(outputs, _, reference):
    return abs(outputs - reference).sum(), len(outputs)


def name_of(metric):
    return getattr(metric, "__name__", metric)


def sine_study(metric, count=3, **options):
    return rp.sweep(SINE, batches=[X * (i + 1) for i in range(count)], metric=metric, formats=["e5m2"], **options)


def test_each_value_is_that_of_the_metric_alone():
    def study(metric):
        return rp.sweep(MODEL, batches=BATCHES, metric=metric, recipes=["w4a16"])

    metrics = ("kl", peak, "perplexity", "sqnr", gap, "top1")
    report = study(metrics)
    data, result = report.data, report.data["results"][0]
    assert data["metric_names"] == list(map(name_of, metrics)) and data["metric"] == "kl"
    for metric in metrics:
        alone, name = study(metric).data, name_of(metric)
        assert data["reference_metrics"][name] == alone["reference_metric"]
        assert result["metrics"][name] == alone["results"][0]["metric"]
        assert result["metric_intervals"][name] == alone["results"][0]["metric_interval"]
        assert f"  {name}  " in report.text and f">{name}<" in report.html
        if metric == "kl":
            assert data["verdict"] == alone["verdict"] and result["metric"] == alone["results"][0]["metric"]
    assert report.text.splitlines()[1].count("95% interval") == len(metrics)

    exact, rounded = (
        torch.cat([rp.jit(MODEL, recipe=recipe)(**batch) for batch in BATCHES]).double().log_softmax(-1)
        for recipe in (None, "w4a16")
    )
    tokens, kept = torch.cat([batch["input_ids"] for batch in BATCHES]), MASK.repeat(4, 1).bool()
    assert result["metrics"]["kl"] == pytest.approx((exact.exp() * (exact - rounded)).sum(-1)[kept].mean().item())
    losses = -rounded[:, :-1].gather(-1, tokens[:, 1:, None])[kept[:, 1:]]
    assert result["metrics"]["perplexity"] == pytest.approx(losses.mean().exp().item())


def test_a_candidate_runs_once():
    """Each run takes one step of the progress bar."""

    def runs(metric):
        steps = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("rp_mlir._core.progress.Progress.__call__", lambda _, line: steps.append(line))
            sine_study(metric)
        return len(steps)

    assert runs(["kl", "top1", "sqnr", peak]) == runs("kl") > 0


def test_the_search_goes_by_the_first_metric():
    def search(metric):
        return rp.sweep(MODEL, batches=BATCHES, metric=metric, choices=["w4a16", "w8a8"], search=3e-4)

    report = search(["kl", "perplexity"])
    both, alone = report.data["search"], search("kl").data["search"]
    assert [both[key] for key in ("recipe", "runs", "metric")] == [alone[key] for key in ("recipe", "runs", "metric")]
    for found, batches in ((both, BATCHES), (both["held_out"], BATCHES[3:])):
        data = rp.sweep(MODEL, batches=batches, metric="perplexity", recipes=[report.recipe]).data
        assert found["metrics"]["perplexity"] == data["results"][0]["metric"]
    assert both["held_out"]["reference_metrics"]["perplexity"] == data["reference_metric"]


def test_grids_sensitivities_and_site_searches_show_each_metric():
    options = {"exponent": [5], "mantissa": [2, 10], "sensitivity": "e5m2", "search": 0.5}
    report, alone = sine_study([peak, "kl"], **options), sine_study("kl", **options).data
    assert "Relative change in peak of each format" in report.text and "Change in kl of each format" in report.text
    assert "relative change in peak  change in kl" in report.text
    assert report.data["layers"][0]["metrics"]["kl"] == alone["layers"][0]["metric"]
    assert report.data["search"]["metrics"].keys() == {"peak", "kl"}


def test_a_resumed_study_may_have_another_list(tmp_path):
    path = tmp_path / "study.json"
    for metric, count in [("kl", 2), (["top1", "kl"], 3), ("sqnr", 4), (["kl", "sqnr", "top1"], 5)]:
        resumed, fresh = sine_study(metric, count, resume=path).data, sine_study(metric, count).data
        assert resumed | {"state": None} == fresh | {"state": None}


def test_a_resumed_study_keeps_its_functions():
    earlier = sine_study([peak, gap])
    assert (
        sine_study(["kl", peak, gap], resume=earlier).data["results"] == sine_study(["kl", peak, gap]).data["results"]
    )
    for metric in ([gap, peak], [peak], "kl"):
        with pytest.raises(rp.Error, match="saved with another model, first batch, metric or options"):
            sine_study(metric, resume=earlier)


def test_an_interrupted_study_does_not_mix_batches():
    def batches():
        yield from (X, X * 2)
        raise KeyboardInterrupt

    def interrupted(**options):
        return rp.sweep(SINE, batches=batches(), metric=["kl", "sqnr"], formats=["e5m2"], **options)

    assert interrupted().data["results"] == sine_study(["kl", "sqnr"], 2).data["results"]
    # The saved study has kl on three batches, and sqnr reaches only two.
    report = interrupted(resume=sine_study("kl"))
    assert report.data["results"][0]["metrics"] == sine_study("kl").data["results"][0]["metrics"]
    assert report.data["interrupted"] and "sqnr" not in report.text


def test_carried_state_gives_a_curve_for_each_metric():
    def step(w, x):
        return w + x, (w * x).mean()

    def top(outputs, _):
        return outputs[0].max()

    def study(metric, **options):
        return rp.sweep(step, X, batches=[X, -X / 2, X / 3], carry=True, formats=["e5m2"], metric=metric, **options)

    data = study([top, "loss"], resume=study(top)).data
    for metric in (top, "loss"):
        alone = study(metric).data
        assert data["results"][0]["curves"][name_of(metric)] == alone["results"][0]["curve"]
        assert data["reference_curves"][name_of(metric)] == alone["reference_curve"]


def test_nameless_functions_are_numbered():
    data = sine_study(["kl", lambda y, _: 1, lambda y, _: 2]).data
    assert data["reference_metrics"] == {"kl": 0, "metric 1": 1, "metric 2": 2}


@pytest.mark.parametrize(
    ("metric", "error", "message"),
    [
        ([], rp.Error, "the list of metrics is empty"),
        (["kl", "KL divergence"], rp.Error, "two metrics are named 'kl'"),
        ([peak, "kl", peak], rp.Error, "two metrics are named 'peak'"),
        (["kl", "bleu"], rp.Error, "unknown metric 'bleu'"),
        (["kl", "loss"], rp.Error, "the metric 'loss' needs a result that is one float"),
        (["kl", lambda y, _: (0, 0)], rp.Error, "the metric 'metric' counted nothing"),
        (["kl", None], TypeError, "but has None"),
        ({"kl"}, TypeError, "a list or tuple"),
    ],
)
def test_a_bad_list_is_refused(metric, error, message):
    with pytest.raises(error, match=message):
        sine_study(metric)


def test_the_tool_takes_a_list(tmp_path):
    np.save(tmp_path / "x.npy", X)

    def run(metric):
        flags = [f"--input={tmp_path}/x.npy", "--formats=e5m2", "--json=-", f"--metric={metric}"]
        return tool("rp-sweep", "-", *flags, text=SINE, check=False)

    assert json.loads(run("sqnr,kl").stdout)["results"] == sine_study(["sqnr", "kl"], 1).data["results"]
    assert "the list of metrics is empty" in run("").stderr and "two metrics are named" in run("kl,kl").stderr
