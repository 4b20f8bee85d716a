"""rp.explain and rp-explain, on planted faults."""

import copy
import json
import linecache

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from jax import lax
from torch import nn

import rp_mlir as rp
from tools import normal, relative_error, tool

X = normal(16, 32)


def line_of(place):
    path, number = place["source"].rsplit(":", 1)
    return linecache.getline(path, int(number))


def layers_of(report):
    return {layer["layer"]: layer for layer in report.data["layers"]}


def findings(report, kind):
    return [each for each in report.data["findings"] if each["kind"] == kind]


class Norm(nn.Module):
    def forward(self, x):
        variance = (x * x).mean(-1, keepdim=True)  # squares
        return x / variance.sqrt()  # divides


class Rotary(nn.Module):
    def forward(self, x):
        positions = torch.arange(len(x)).to(x.dtype)  # positions
        return x * torch.cos(positions[:, None] * 0.7)


def blocks(*middle):
    """Three feed-forward blocks, with these modules after the first."""
    torch.manual_seed(0)
    block = lambda: nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))  # noqa: E731
    return nn.Sequential(block(), *middle, block(), block()).eval().requires_grad_(False)


def overflowing():
    model = blocks()
    model[1][0].weight *= 1e3
    model[1][2].weight *= 3e3
    model.insert(2, nn.Hardtanh())
    return model


@pytest.mark.parametrize("way", ["half", "reference", "round"])
def test_an_overflow_is_named_although_the_output_is_finite(way):
    model, x = overflowing(), torch.from_numpy(X)
    if way == "round":
        report = rp.explain(model, x, round="f16")
    else:
        report = rp.explain(copy.deepcopy(model).half(), x.half(), reference=model if way == "reference" else None)
    first = report.data["first_non_finite"]
    assert (first["op"], first["layer"]) == ("dot_general", "1.2")
    assert "overflow" in first["cause"] and "65504" in first["cause"]
    assert first["largest"] == pytest.approx(float(model[:2](x).abs().max()), rel=1e-2)
    assert report.data["worst_layer"] == "1.2" and report.data["error"] < 0.1 and not report.data["findings"]
    assert "dot_general in 1.2" in report.text


@pytest.mark.parametrize("way", ["half", "round"])
def test_a_variance_that_underflows(way):
    model, x = blocks(Norm()), torch.from_numpy(X)
    for parameter in model[0][2].parameters():
        parameter *= 2e-4
    report = rp.explain(model.half(), x.half()) if way == "half" else rp.explain(model, x, round="f16")
    first = report.data["first_non_finite"]
    assert (first["op"], first["layer"]) == ("divide", "1") and "# divides" in line_of(first)
    assert "after underflow" in first["cause"] and first["values"][1] == 0 < first["reference_values"][1]
    (origin,) = findings(report, "underflow")
    assert (origin["op"], origin["layer"]) == ("multiply", "1") and "# squares" in line_of(origin)


@pytest.mark.parametrize("way", ["bfloat16", "round"])
def test_positions_in_bf16(way):
    model, x = blocks(Rotary()), torch.from_numpy(normal(1500, 32))
    report = rp.explain(model.bfloat16(), x.bfloat16()) if way == "bfloat16" else rp.explain(model, x, round="bf16")
    (found,) = findings(report, "whole_numbers")
    assert found["layer"] == report.data["worst_layer"] == "1" and "# positions" in line_of(found)
    assert "off by up to 4" in found["text"] and "# positions" in line_of(layers_of(report)["1"])
    assert report.data["first_non_finite"] is None


def test_an_outlier_channel_under_per_tensor_int8():
    model = blocks()
    model[1][0].bias[5] = 300
    model[1][2].weight[:, 5] = 0
    report = rp.explain(model, torch.from_numpy(X), recipe={"activations": "int8+scale=tensor"})
    (found,) = findings(report, "outlier")
    assert (found["op"], found["layer"], report.data["worst_layer"]) == ("dot_general", "1.2", "1.2")
    layers = layers_of(report)
    assert layers["1.2"]["input_outlier_channels"] == layers["1.0"]["outlier_channels"] == [5]
    assert layers["0.2"]["input_outlier_channels"] == []


def scoped(steps):
    def model(x, w):
        for name, step in steps.items():
            with jax.named_scope(name):
                x = step(x, w)
        return x

    return model


def dense(x, w):
    return jnp.tanh(x @ w)


def feed_forward(x, w):
    return (x * 3e4) @ (w * 8)  # planted


def normalize(x, _):
    x = x * 1e-4
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True))  # planted


def rotate(x, _):
    positions = jnp.arange(1000, 1000 + len(x), dtype=jnp.int32).astype(x.dtype)  # planted
    return x * jnp.cos(positions)[:, None]


def with_outlier(x, w):
    return x.at[:, 7].set(500) @ w.at[7].set(0)  # planted


W = normal(32, 32) / 6


@pytest.mark.parametrize(
    ("fault", "options", "op"),
    [
        (feed_forward, {"round": "f16"}, "dot_general"),
        (normalize, {"round": "f16"}, "multiply"),
        (rotate, {"round": "bf16"}, "convert"),
        (with_outlier, {"round": "int8+scale=tensor", "round_at": "contractions"}, "dot_general"),
    ],
)
def test_the_same_faults_in_jax(fault, options, op):
    report = rp.explain(scoped({"first": dense, "fault": fault, "last": dense}), X, W, **options)
    worst = layers_of(report)[report.data["worst_layer"]]
    assert (worst["layer"], worst["op"]) == ("fault", op) and "# planted" in line_of(worst)


def test_each_layers_errors_are_those_of_real_runs():
    names = ["a", "b", "c"]
    options = {"round": "f8E4M3FN", "round_at": "contractions"}
    layers = rp.explain(scoped(dict.fromkeys(names, dense)), X, W, **options).data["layers"]
    assert [layer["layer"] for layer in layers] == names
    for count, layer in enumerate(layers, 1):
        so_far = scoped(dict.fromkeys(names[:count], dense))
        exact = rp.jit(so_far)(X, W)
        alone = rp.jit(so_far, round="f8E4M3FN", round_at=f"contractions & in:{layer['layer']}")(X, W)
        assert layer["error"] == pytest.approx(relative_error(rp.jit(so_far, **options)(X, W), exact), rel=1e-5)
        assert layer["own_error"] == pytest.approx(relative_error(alone, exact), rel=1e-5)
        assert (layer["smallest"], layer["largest"]) == (np.abs(exact).min(), np.abs(exact).max())
        assert sum(layer["histogram"]["counts"]) == exact.size


def test_a_narrow_program_is_compared_with_itself_in_f32():
    x, w = X.astype(ml_dtypes.bfloat16), W.astype(ml_dtypes.bfloat16)
    exact = rp.jit(dense)(x.astype(np.float32), w.astype(np.float32))
    error = relative_error(rp.jit(dense)(x, w).astype(np.float32), exact)
    assert rp.explain(dense, x, w).data["error"] == pytest.approx(error, rel=1e-5) and error > 0


def test_nothing_is_found_where_nothing_is_rounded():
    data = rp.explain(blocks(Norm()), torch.from_numpy(X)).data
    assert (data["error"], data["worst_layer"], data["first_non_finite"], data["findings"]) == (0, None, None, [])


@pytest.mark.parametrize(("format", "text"), [("bf16", "0.999 becomes 1"), ("f16", "1e-08 becomes 0")])
def test_a_constant_that_changes_in_kind(format, text):
    def adam(v, g):
        v = 0.999 * v + 0.25 * g * g
        return g / (jnp.sqrt(v) + 1e-8)

    (found,) = findings(rp.explain(adam, X * X, X, round=format), "constant")
    assert text in found["text"] and text.split()[0] in line_of(found).replace("1e-8", "1e-08")


@pytest.mark.parametrize(
    ("function", "op", "cause"),
    [
        (lambda x: jnp.exp(x + 20) - jnp.exp(x + 21), "subtract", "inf - inf"),
        (lambda x: jnp.exp(x + 20) / jnp.exp(x + 21), "divide", "inf / inf"),
        (lambda x: jnp.exp(x - 30) / jnp.exp(x - 31), "divide", "0/0 after underflow"),
        (lambda x: x / ((x + 1e4) - 1e4) * 0, "divide", "division by zero after cancellation"),
        (lambda x: jnp.log(jnp.exp(x - 30)), "log", "the logarithm of zero after underflow"),
    ],
)
def test_the_cause_is_given_in_words(function, op, cause):
    data = rp.explain(function, X, round="f16").data
    found = [each for each in (data["first_non_finite"], data["first_nan"]) if each and cause in each["cause"]]
    assert [each["op"] for each in found] == [op]


def test_what_the_reference_has_too_is_said_to_be_so():
    first = rp.explain(jnp.sqrt, X, round="bf16").data["first_non_finite"]
    assert "outside its domain; the reference has it too" in first["cause"] and X[tuple(first["index"])] < 0


@pytest.mark.parametrize("function", [jnp.sqrt, lambda x: jnp.exp(x * 0 + 100)])
def test_an_output_that_is_not_finite_on_both_sides_has_no_error(function):
    report = rp.explain(function, X, round="bf16")
    assert (report.data["error"], report.data["reference_is_finite"]) == (None, False)
    assert "The output is not finite, and neither is the reference's" in report.text


def test_an_overflow_is_damage_only_if_a_wrong_number_replaces_it():
    x = np.array([1, 300], np.float32)
    clamped = rp.explain(lambda x: jnp.minimum(x * x, 60000), x, round="f16").data
    assert clamped["first_non_finite"] and clamped["hidden_damage"] is None  # The reference is clamped too.
    damage = rp.explain(lambda x: x * jax.lax.rsqrt(x * x), x[1:], round="f16").data["hidden_damage"]
    assert (damage["op"], damage["result"], damage["reference_result"]) == ("rsqrt", 0, pytest.approx(1 / 300))


def test_a_fault_in_a_loop_is_found_and_one_in_a_branch_not_taken_is_not():
    def model(x):
        x = lax.cond(x.sum() > 1e3, lambda: x * 6e4, lambda: x)
        with jax.named_scope("grow"):
            return lax.fori_loop(0, 8, lambda _, h: h * 10, x)  # planted

    first = rp.explain(model, X, round="f16").data["first_non_finite"]
    assert (first["op"], first["layer"], first["values"][1]) == ("multiply", "grow", 10)
    assert "# planted" in line_of(first)


def test_a_loop_that_rounding_keeps_from_ending_is_ended():
    report = rp.explain(lambda x: lax.while_loop(lambda n: n < 1000, lambda n: n + 1, x), X[0, 0], round="bf16")
    assert report.data["gave_up"] and "was ended" in report.text


def test_an_accumulator_that_overflows():
    first = rp.explain(lambda x: (x * x * 200).sum(), X, accumulate="f16").data["first_non_finite"]
    assert first["op"] == "reduce" and "the running sum" in first["cause"]


def test_a_reference_of_another_shape_is_refused():
    with pytest.raises(rp.Error, match=r"the reference gives \(.*32x16xf32.*but the program gives"):
        rp.explain(jnp.tanh, X, reference=lambda x: x.T)


def test_the_tool_gives_what_python_does(tmp_path):
    model, x = overflowing(), torch.from_numpy(X)
    wide, weights = rp.export(model, x, path=tmp_path / "wide")
    half = copy.deepcopy(model).half()
    program, arrays = rp.export(half, x.half(), path=tmp_path / "half")
    widened = rp.export(copy.deepcopy(half).float(), x.half().float(), path=tmp_path / "widened")
    against = [f"--reference={widened.program}", f"--reference-input={widened.arrays}"]
    for flags, report in [
        ([wide, f"--input={weights}", "--recipe=fp8"], rp.explain(model, x, recipe="fp8")),
        ([program, f"--input={arrays}", *against], rp.explain(half, x.half())),
    ]:
        data = json.loads(tool("rp-explain", *flags, "--json=-").stdout)
        assert {**data, "program": ""} == {**report.data, "program": ""}
    flags = [f"--input={arrays}", f"--reference={wide}", f"--reference-input={weights}", f"--html={tmp_path}/a.html"]
    text = tool("rp-explain", program, *flags).stdout
    assert "dot_general in 1.2" in text and "against the reference" in text
    assert "dot_general in 1.2" in (tmp_path / "a.html").read_text()
    refused = tool("rp-explain", program, f"--reference-input={weights}", check=False)
    assert refused.returncode == 1 and "needs --reference" in refused.stderr


def test_the_divergence_of_the_predictions_leaves_out_padding():
    logits = torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(0))
    mask = torch.tensor([[1, 1, 1], [1, 0, 0]])

    def model(x, attention_mask):
        return x * attention_mask[..., None]

    report = rp.explain(model, logits, attention_mask=mask, round="bf16", metric="kl")
    exact, got = logits.double().log_softmax(-1), logits.bfloat16().double().log_softmax(-1)
    assert report.data["kl"] == pytest.approx((exact.exp() * (exact - got)).sum(-1)[mask == 1].mean().item())
    with pytest.raises(rp.Error, match="the only metric of an explanation is 'kl', not 'top1'"):
        rp.explain(model, logits, attention_mask=mask, metric="top1")
