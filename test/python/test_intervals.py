"""A metric's 95% interval, when the examples or batches have unequal counts."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import rp_mlir as rp
from tools import program

# Every value rounds to 1 in e5m1, so a value's change is 1 minus the value.
WIDTH, TRUE_CHANGE = 256, 0.05
TEXT = program(["rp.abs %x"], np.zeros(WIDTH, np.float32))


def values(random, shared=0.0):
    """A batch. `shared` is the deviation of a part that all its values have in common."""
    return np.float32(1 - TRUE_CHANGE + random.normal(0, shared) + random.normal(0, 0.01, WIDTH))


def study(batches, counts, **options):
    def mean(outputs, batch):
        return np.asarray(outputs, np.float64)[: batch[1]].sum(), batch[1]

    options |= {"select": lambda batch: batch[0], "metric": mean, "recipes": [{"all": "e5m1"}]}
    return rp.sweep(TEXT, batches=list(zip(batches, counts, strict=True)), **options)


def interval_of_change(report):
    return np.array(report.data["results"][0]["metric_interval"]) - report.data["reference_metric"]


@pytest.mark.parametrize("counts", [[256, 80], [256, 128], [256, 256, 2], [256, 200, 90, 7], [256, *[16] * 20]])
def test_the_interval_uses_the_effective_sample_size(counts):
    random = np.random.default_rng(0)
    batches = [values(random) for _ in counts]
    changes = [1 - np.float64(batch[:count]).mean() for batch, count in zip(batches, counts, strict=True)]
    weights = np.array(counts) / sum(counts)
    mean, size = weights @ changes, 1 / (weights @ weights)
    error = np.sqrt(size / (size - 1)) * np.linalg.norm(weights * (changes - mean))
    reach = stats.t.ppf(0.975, size - 1) * error
    # rp interpolates Student's t, which is least accurate below one degree of freedom.
    expected = pytest.approx([-reach, reach], rel=0.05 if size < 2 else 0.01)
    assert interval_of_change(study(batches, counts)) - mean == expected


@pytest.mark.parametrize("shared", [0, 0.01])
def test_the_interval_covers_the_true_change(shared):
    # An interval that takes these for 13 equal pairs covers the true change at most 3 times in 4.
    counts, trials, random = [256, 128, *[2] * 11], 60, np.random.default_rng(0)
    intervals = [interval_of_change(study([values(random, shared) for _ in counts], counts)) for _ in range(trials)]
    assert sum(low <= TRUE_CHANGE <= high for low, high in intervals) >= stats.binom.ppf(0.01, trials, 0.95)


def test_a_resumed_study_has_the_same_interval(tmp_path):
    counts, random = [256, 2, 100, 30], np.random.default_rng(0)
    batches = [values(random) for _ in counts]
    first = study(batches[:2], counts[:2], resume=tmp_path / "study.json").data["results"][0]
    assert (first["metric_interval"], first["verdict"]) == (None, "inconclusive")
    resumed = study(batches, counts, resume=tmp_path / "study.json")
    assert resumed.data["results"] == study(batches, counts).data["results"]


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(40, 32), nn.Linear(32, 40)

    def forward(self, input_ids, attention_mask):
        return self.head(self.embed(input_ids))


@pytest.mark.parametrize("metric", ["perplexity", "kl", "top1", "sqnr"])
def test_a_sequence_that_is_nearly_all_padding_settles_nothing(metric):
    torch.manual_seed(0)
    model, tokens = Language(), torch.randint(40, (2, 32))

    def sweep(length):
        batch = {"input_ids": tokens, "attention_mask": (torch.arange(32) < torch.tensor([[32], [length]])).long()}
        return rp.sweep(model, batches=[batch], metric=metric, recipes=[{"weights": "int4+scale=row"}], tolerance=0.9)

    assert sweep(32).data["results"][0]["metric_interval"] is not None
    report = sweep(2)
    (result,) = report.data["results"]
    assert (result["metric_interval"], result["verdict"]) == (None, "inconclusive")
    assert "one example or batch outweighs all the others" in report.text
