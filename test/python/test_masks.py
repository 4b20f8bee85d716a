"""Attention masks are no sites."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import rp_mlir as rp
from tools import assert_same, normal

Q = normal(32, 16) / 2
SEEN = np.tril(np.ones((32, 32), bool))
LEAST = float(np.finfo(np.float32).min)
MASKINGS = {
    "where": lambda scores, value: jnp.where(SEEN, scores, value),
    "added": lambda scores, value: scores + jnp.where(SEEN, 0, value).astype(scores.dtype),
    "table": lambda scores, value: scores + np.where(SEEN, 0, value).astype(np.float32),
}


def attention(mask):
    return lambda q, *others: jax.nn.softmax(mask(q @ q.T, *others)) @ q


def errors(report):
    return [result["error"] for result in report.data["results"]]


@pytest.mark.parametrize("value", [LEAST, -np.inf, -1e9, -1e4])
@pytest.mark.parametrize("way", MASKINGS)
def test_a_mask_spoils_no_format(way, value):
    report = rp.sweep(attention(lambda scores: MASKINGS[way](scores, value)), Q, formats=["f8E4M3FN", "mxfp8_e4m3"])
    assert all(0 < error < 0.2 for error in errors(report))
    assert [mask["value"] for mask in report.data["masks"]] == [value if np.isfinite(value) else None]
    assert "contains masks" in report.text and "contains masks" in report.html


def test_a_mask_of_ones_and_zeros_or_in_an_argument():
    formats = ["f8E4M3FN", "mxfp8_e4m3", "int8+scale=row"]
    multiplied = rp.sweep(attention(lambda s, m: s + (1 - m) * -1e9), Q, SEEN.astype(np.float32), formats=formats)
    given = rp.sweep(attention(lambda s, m: s + m), Q, np.where(SEEN, 0, LEAST).astype(np.float32), formats=formats)
    for report in (multiplied, given):
        assert all(0 < error < 0.2 for error in errors(report)) and len(report.data["masks"]) == 1


def test_the_scores_beside_a_mask_are_still_rounded():
    def masked(scores):
        return jnp.where(SEEN, scores, LEAST) + 0.25

    scores = normal(32, 32)
    fp8 = lambda x: x.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)  # noqa: E731
    assert_same(rp.jit(masked, round="f8E4M3FN")(scores), np.where(SEEN, fp8(fp8(scores) + 0.25), np.float32(LEAST)))


def test_masks_can_be_asked_for():
    model = attention(lambda scores: jnp.where(SEEN, scores, LEAST))
    assert np.isnan(rp.jit(model, round="f8E4M3FN", round_at="all,masks")(Q)).any()
    assert not np.isnan(rp.jit(model, round="f8E4M3FN")(Q)).any()


def test_a_softmax_alone_has_no_mask():
    report = rp.sweep(attention(lambda scores: scores), Q, formats=["f8E4M3FN"])
    assert report.data["masks"] == [] and 0 < errors(report)[0] < 0.2


def test_a_large_constant_that_masks_nothing_is_a_site():
    report = rp.explain(lambda x: x * -1e9, Q, round="f16")
    assert report.data["masks"] == [] and report.data["first_non_finite"]["op"] == "constant"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_mask_is_not_the_first_fault_in_pytorch(dtype):
    def model(q):
        scores = (q @ q.T).masked_fill(~torch.from_numpy(SEEN), -torch.inf)
        return scores.softmax(-1) @ q

    data = rp.explain(model, torch.from_numpy(Q).to(dtype), round="f8E4M3FN").data
    assert data["first_non_finite"] is None and data["masks"] and 0 < data["error"] < 0.2


def test_an_explanation_mentions_masks_only_if_it_rounded_around_one():
    def model(x):
        return jax.nn.softmax(jnp.where(np.tri(*x.shape, dtype=bool), x, -1e9))

    x = np.ones((4, 4), np.float32)
    assert "contains masks" in rp.explain(model, x, round="f16").text
    assert "contains masks" not in rp.explain(model, x).text
