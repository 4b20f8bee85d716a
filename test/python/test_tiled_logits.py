"""Logits that a study computes a tile at a time give the figures of whole ones."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import rp_mlir as rp
from torch_models import language_model

# A tile has at most 419 of these rows, and does not end where a block of the error's sum does.
CLASSES = 40009
METRICS = ["kl", "top1", "sqnr"]
# The last tile overlaps the one before: within each example, and across examples.
LONG, SHORT = (2, 421), (5, 90)

random = np.random.default_rng(0)
WEIGHTS = [random.normal(size=shape).astype(np.float32) for shape in [(CLASSES, 4), (4, CLASSES), (CLASSES,)]]


def ids(shape):
    return np.random.default_rng(1).integers(CLASSES, size=shape, dtype=np.int32)


def head(weights, tokens):
    return jnp.tanh(weights[0][tokens]) @ weights[1] + weights[2]


def with_loss(weights, tokens):
    logits = head(weights, tokens)
    chosen = jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0]
    return {"logits": logits, "loss": (jax.nn.logsumexp(logits, -1) - chosen).mean()}


def with_picks(weights, tokens):
    logits = head(weights, tokens)
    # Some of these indices are out of range, and are clamped.
    return {"logits": logits, "picks": logits[tokens % 3, tokens[::-1] % 500, 2 * tokens], "bias": weights[2]}


def centered_over_tokens(weights, tokens):
    logits = head(weights, tokens)
    return logits - logits.mean(1, keepdims=True)


def whole(outputs, batch):
    """A metric function gets whole outputs, so a study that has one makes no tiles."""
    return 1.0


def assert_tiles_change_nothing(study, metrics):
    tiled, stored = study(metrics).data, study([*metrics, whole]).data
    assert tiled["reference_metrics"].items() <= stored["reference_metrics"].items()
    assert tiled["sites"] == stored["sites"]
    assert len(tiled["results"]) > 0
    for mine, theirs in zip(tiled["results"], stored["results"], strict=True):
        assert mine["error"] > 0
        for key in ("error", "max_abs_error", "top1_agreement", "outputs"):
            assert mine[key] == theirs[key]
        for key in ("metrics", "metric_intervals"):
            assert mine[key].items() <= theirs[key].items()
    return tiled


@pytest.mark.parametrize(
    ("function", "shape", "formats"),
    [
        (with_loss, SHORT, ["bf16", "e6m3", "f8E5M2+stochastic", "mxfp8_e4m3"]),
        (with_picks, LONG, ["bf16"]),
        (lambda *given: jax.nn.log_softmax(head(*given)[..., :-2]), SHORT, ["e5m7"]),
        (centered_over_tokens, (1, 421), ["bf16"]),
    ],
)
def test_formats(function, shape, formats):
    def study(metric):
        return rp.sweep(function, WEIGHTS, ids(shape), weight_argnums=0, formats=formats, metric=metric)

    assert_tiles_change_nothing(study, METRICS)


def test_recipes_and_models_with_padding_and_labels():
    model = language_model("Llama", vocab_size=CLASSES, max_position_embeddings=512)
    other = copy.deepcopy(model).bfloat16()
    tokens = torch.from_numpy(ids(LONG)).long()
    mask = torch.arange(LONG[1]) < torch.tensor([[421], [190]])
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}
    recipes = {"w8a8": "w8a8", "noisy": {"weights": "e5m2+stochastic"}}

    def study(metric):
        return rp.compare(model, {"other": other}, batches=[batch], recipes=recipes, metric=metric)

    tiled = assert_tiles_change_nothing(study, ["perplexity", "loss", *METRICS])
    with torch.no_grad():
        loss = float(model(**batch).loss)
    assert tiled["reference_metrics"]["loss"] == pytest.approx(loss, rel=1e-5)
    assert tiled["reference_metrics"]["perplexity"] == pytest.approx(np.exp(loss), rel=1e-4)


def test_sensitivity():
    def sensitivity(metric):
        options = {"weight_argnums": 0, "formats": ["bf16"], "sensitivity": "e5m2", "metric": metric}
        sites = rp.sweep(head, WEIGHTS, ids(SHORT), **options).data["sensitivity"]
        return [(site["site"], site["error"], site["metric"]) for site in sites]

    tiled = sensitivity(["top1"])
    assert len(tiled) > 3
    assert tiled == sensitivity(["top1", whole])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda *given: head(*given) * jnp.where(jnp.arange(5) == 4, jnp.nan, 1)[:, None, None],
            r"has a NaN at \[4, 0, 0\]",
        ),
        (lambda *given: head(*given) - jnp.inf, r"has an infinity at \[0, 0, 0\]"),
        (lambda *given: jax.nn.softmax(head(*given)), "are probabilities"),
        (lambda weights, tokens: jnp.cumsum(weights[0][tokens], 0) @ weights[1], r"as \[length, batch\]"),
    ],
)
def test_a_bad_reference_is_refused(function, message):
    with pytest.raises(rp.Error, match=message):
        rp.sweep(function, WEIGHTS, ids(SHORT), weight_argnums=0, recipes=["w8a8"], metric="perplexity")
