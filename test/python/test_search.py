"""The search by layer: its estimates from gradients, its budgets and its curve."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax

import rp_mlir as rp
from test_layers import BATCHES, CHOICES, error_of, stack
from tools import normal
from torch_models import language_model, tokens

INT8, INT6 = "int8+scale=row", "int6+scale=row"
ORDER = np.random.default_rng(0).integers(0, 32, 32)
# Each maps [rows, 32] to [rows, 32], within each row.
STEPS = {
    "elementwise": [
        jnp.tanh,
        jax.nn.sigmoid,
        jnp.sin,
        jnp.cos,
        jnp.abs,
        jnp.square,
        jax.nn.relu,
        lax.erf,
        lax.erfc,
        lambda x: jnp.expm1(-x * x),
        lambda x: jnp.log1p(x * x),
        lambda x: jnp.log(x * x + 1),
        lambda x: jnp.sqrt(x * x + 1),
        lambda x: lax.rsqrt(x * x + 1),
        lambda x: (x * x + 1) ** 0.3,
        lambda x: x / (x * x + 1),
        lambda x: lax.clamp(np.float32(-0.5), x, np.float32(0.5)),
        lambda x: jnp.where(x > 0, -x, jnp.exp(x)),
    ],
    "moves": [
        lambda x: x.reshape(-1, 2, 4, 4).transpose(0, 3, 1, 2).reshape(-1, 32),
        lambda x: x[:, ::-1],
        lambda x: jnp.concatenate([x[:, 1::2], x[:, :16]], 1),
        lambda x: lax.pad(x[:, :12], np.float32(0), [(0, 0, 0), (-1, -1, 2)]),
        lambda x: jnp.broadcast_to(x.reshape(-1, 4, 8)[:, None, :, 0], (len(x), 8, 4)).reshape(-1, 32),
        lambda x: x[:, ORDER],
        lambda x: x.at[:, ORDER].add(x),
        lambda x: x.at[:, np.array([9, 2, 30, 4, 17])].set(3 * x[:, :5]),
        lambda x: jnp.tile(lax.top_k(x, 8)[0], (1, 4)),
        lambda x: x - x.max(1, keepdims=True) / 2 + x.min(1, keepdims=True) / 2,
        lambda x: 8 * jax.nn.softmax(x),
        lambda x: (
            jnp.einsum("rabc,rcad->rdb", x.reshape(-1, 2, 8, 2), x[:, :16].reshape(-1, 2, 2, 4)).reshape(-1, 32) / 2
        ),
        lambda x: (
            jnp.einsum("irk,rjk->rij", x.reshape(-1, 8, 4).swapaxes(0, 1), x[:, :16].reshape(-1, 4, 4)).reshape(-1, 32)
            / 2
        ),
        lax.optimization_barrier,
        *[lambda x: x] * 4,
    ],
}


def chain(steps):
    def model(weights, x, changes=None):
        for number, (step, weight) in enumerate(zip(steps, weights, strict=True)):
            y = x @ weight if changes is None else x @ (weight + changes[number])
            # With two paths, a wrong sign changes the size of the gradient.
            x = 0.7 * x + 0.3 * (step(y) + 0.5 * y)
        return x

    return model, [normal(32, 32, seed=seed) / 32**0.5 for seed in range(len(steps))]


def sensitivities(report):
    return np.array([layer["sensitivity"] for layer in report.data["search"]["layers"]])


@pytest.mark.parametrize("kind", STEPS)
def test_the_estimates_are_the_errors_of_each_layer_alone(kind):
    (model, weights), x = chain(STEPS[kind]), normal(4096, 32, seed=99)
    # Whole numbers break this model, so its gradients are taken with no rounding.
    report = rp.sweep(model, weights, x, choices=[{"weights": "int4"}], bits=4, weight_argnums=0)
    assert report.data["search"]["ranking"] == "gradients" and report.data["search"]["runs"] < 4
    errors = [np.round(w) - w for w in weights]
    exact, push = jax.linearize(lambda changes: model(weights, x, changes), [0 * w for w in weights])
    wanted = [np.linalg.norm(push([e * (i == n) for i, e in enumerate(errors)])) for n in range(len(errors))]
    np.testing.assert_allclose(sensitivities(report), np.array(wanted) / np.linalg.norm(exact), rtol=0.1)


def test_a_program_too_large_for_one_stage_has_the_same_estimates():
    (model, weights), x = chain([jnp.tanh] * 18), normal(360_000, 32)
    options = {"choices": [{"weights": INT8}], "bits": 9, "weight_argnums": 0}
    whole, staged = (sensitivities(rp.sweep(model, weights, x[:rows], **options)) for rows in (40_000, len(x)))
    np.testing.assert_allclose(staged, whole, rtol=0.05)


@pytest.mark.parametrize("name", ["Llama", "GPT2", "Mixtral"])
def test_a_language_model_is_ranked_by_its_divergence(name):
    # No gradient shows a change of expert, so each token goes to all of them.
    experts = {"num_local_experts": 3, "num_experts_per_tok": 3} if name == "Mixtral" else {}
    model, batches = (
        language_model(name, num_hidden_layers=6, **experts),
        [tokens(8, 32, seed=seed) for seed in range(4)],
    )
    choices = {"int6": {"weights, activations": INT6, "head, routers": {"round": None, "optional": True}}}
    with torch.no_grad():
        report = rp.sweep(model, batches=batches, metric="kl", choices=choices, bits=7)
    found = report.data["search"]
    assert found["ranking"] == "gradients"
    assert found["curve"][0]["estimate"] == pytest.approx(report.data["results"][0]["metric"], rel=0.2)


def test_padding_changes_no_estimate():
    model, ids = language_model("Llama", num_hidden_layers=5), tokens(8, 32)
    mask = (torch.arange(32) < 24).long().expand(8, 32)
    with torch.no_grad():
        first, second = (
            sensitivities(rp.sweep(model, input_ids=x, attention_mask=mask, metric="kl", choices=["fp8"], bits=9))
            for x in (ids, ids * mask)
        )
    np.testing.assert_array_equal(first, second)


def test_a_program_without_gradients_is_ranked_by_runs():
    model, weights = chain([lambda x: jnp.sort(x, 1)] * 18)
    report = rp.sweep(model, weights, normal(256, 32), choices=[{"weights": INT8}], bits=9, weight_argnums=0)
    assert report.data["search"]["ranking"] == "alone" and not report.data["search"]["sensitivity_estimated"]


@pytest.mark.parametrize("count", [6, 20])
def test_a_budget_goes_where_it_matters(count):
    model, bits = stack(count, loud=2), 6 + 2 / count + 0.01
    report = rp.sweep(model, batches=BATCHES, bits=bits, choices=CHOICES)
    found = report.data["search"]
    assert [layer["layer"] for layer in found["layers"] if layer["choice"] != "int4"] == ["2.up", "2.down"]
    assert found["error"] == pytest.approx(error_of(model, BATCHES, recipe=report.recipe), rel=1e-5)
    for less, picks in ((0, 2), (1, 1)):
        other = rp.sweep(model, batches=BATCHES, weight_bytes=found["weight_bytes"] - less, choices=CHOICES)
        assert sum(layer["choice"] != "int4" for layer in other.data["search"]["layers"]) == picks

    sizes, errors = ([point[key] for point in found["curve"]] for key in ("bits", "estimate"))
    assert sizes == sorted(sizes) and errors == sorted(errors, reverse=True) and sizes[0] == 6
    assert errors[2] == pytest.approx(found["error"], rel=0.2)
    assert all("The least relative error at each size" in each for each in (report.text, report.html))


def test_a_resumed_search_keeps_its_estimates(tmp_path):
    model, file = stack(20, loud=2), tmp_path / "study.json"
    first = rp.sweep(model, batches=BATCHES, bits=6.5, choices=CHOICES, resume=file)
    data = json.loads(file.read_text())
    [harms] = [totals["harms"] for totals in data["state"]["totals"].values() if "harms" in totals]
    harms.update({key: 4 * harm for key, harm in harms.items()})
    second = rp.sweep(model, batches=BATCHES, bits=6.5, choices=CHOICES, resume=data)
    np.testing.assert_allclose(sensitivities(second), 2 * sensitivities(first))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 5}, "take 6 bits each, scales included, but the budget is 5"),
        ({"weight_bytes": 1000}, "bytes, but the budget is 1000"),
        ({"bits": 7, "search": 0.1}, "a tolerance or a budget, but not both"),
        ({"bits": -1}, "a positive number"),
        ({"bits": 7, "choices": ()}, "at least one choice"),
        ({"bits": 7, "choices": [{"activations": INT8}]}, "the choices round none"),
    ],
)
def test_errors(options, message):
    with pytest.raises(rp.Error, match=message):
        rp.sweep(stack(2, loud=0), BATCHES[0], **{"choices": CHOICES} | options)
