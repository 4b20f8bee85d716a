"""Studies on batches, by a metric."""

import json
import os
import signal
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from scipy import special, stats
from torch import nn

import rp_mlir as rp
from tools import normal, relative_error, tool

TABLE, BODY, HEAD = normal(40, 32), normal(32, 32) / 4, normal(32, 40, seed=1) / 4
RECIPES = {"int4": {"weights & !head": "int4+scale=row"}, "fp8": "fp8"}


def language_model(tokens):
    with jax.named_scope("head"):
        return jnp.tanh(jnp.asarray(TABLE)[tokens] @ BODY) @ HEAD


def tokens(count, rows=3, lengths=(12,)):
    random = np.random.default_rng(0)
    return [random.integers(40, size=(rows, lengths[i % len(lengths)]), dtype=np.int32) for i in range(count)]


def outputs(batches, recipe=None):
    run = rp.jit(language_model, recipe=recipe)
    return [np.asarray(run(batch), np.float64) for batch in batches]


def surprise(logits, batch):
    """Of each example's tokens after the first."""
    return -np.take_along_axis(special.log_softmax(logits, -1)[:, :-1], batch[:, 1:, None], -1)[..., 0]


def joined(function, *lists):
    return np.concatenate([function(*each).ravel() for each in zip(*lists, strict=True)])


FORMULAS = {
    "perplexity": lambda got, _, batches: np.exp(joined(surprise, got, batches).mean()),
    "kl": lambda got, exact, _: joined(
        lambda y, ref: special.rel_entr(special.softmax(ref, -1), special.softmax(y, -1)).sum(-1), got, exact
    ).mean(),
    "top1": lambda got, exact, _: joined(lambda y, ref: y.argmax(-1) == ref.argmax(-1), got, exact).mean(),
    "sqnr": lambda got, exact, _: -20 * np.log10(relative_error(joined(np.ravel, got), joined(np.ravel, exact))),
}


@pytest.mark.parametrize("metric", FORMULAS)
def test_a_built_in_metric_on_batches_of_several_shapes(metric):
    batches = tokens(5, lengths=(12, 7))
    data = rp.sweep(language_model, batches=batches, metric=metric, recipes=RECIPES).data
    exact = outputs(batches)
    assert (data["batches"], data["metric"]) == (5, metric)
    if metric != "sqnr":
        assert data["reference_metric"] == pytest.approx(FORMULAS[metric](exact, exact, batches))
    for result, (name, recipe) in zip(data["results"], RECIPES.items(), strict=True):
        got = outputs(batches, recipe)
        assert result["format"] == name and result["metric"] == pytest.approx(FORMULAS[metric](got, exact, batches))
        assert result["error"] == pytest.approx(relative_error(joined(np.ravel, got), joined(np.ravel, exact)))
        assert result["metric_interval"][0] <= result["metric"] <= result["metric_interval"][1]
    assert [result["bits_per_weight"] for result in data["results"]] == [4, 8]


@pytest.mark.parametrize("count", [2, 4, 7, 30])
def test_the_interval_is_that_of_a_paired_t_test(count):
    batches = tokens(count)
    loss = lambda logits, batch: surprise(np.asarray(logits, np.float64), batch).mean()  # noqa: E731
    (result,) = rp.sweep(language_model, batches=batches, metric=loss, recipes=["fp8"]).data["results"]
    got, exact = (list(map(loss, outputs(batches, recipe), batches)) for recipe in ("fp8", None))
    test = stats.ttest_rel(got, exact)
    assert np.array(result["metric_interval"]) - np.mean(exact) == pytest.approx(test.confidence_interval(), rel=5e-3)
    assert result["within_noise"] == (test.pvalue > 0.05)


def test_a_metric_may_give_a_count_and_take_the_reference():
    def agreeing(logits, batch, reference):
        return (logits.argmax(-1) == reference.argmax(-1)).sum(), batch.size

    batches = tokens(4, lengths=(12, 5))
    own, built_in = (rp.sweep(language_model, batches=batches, metric=f, recipes=RECIPES) for f in (agreeing, "top1"))
    assert [each["metric"] for each in own.data["results"]] == [each["metric"] for each in built_in.data["results"]]
    assert own.data["metric"] == "agreeing" and "agreeing" in own.text


def test_a_generator_is_read_once_and_its_batches_are_let_go():
    held = []

    def stream():
        for batch in tokens(12):
            copy = batch.copy()
            held.append(weakref.ref(copy))
            assert sum(each() is not None for each in held) <= 3
            yield copy

    options = {"metric": "kl", "recipes": RECIPES, "formats": ["bf16"], "sensitivity": "int4+scale=row"}
    streamed = rp.sweep(language_model, batches=stream(), **options).data
    assert streamed == rp.sweep(language_model, batches=tokens(12), **options).data and len(held) == 12


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(40, 32), nn.Linear(32, 40)

    def forward(self, input_ids, attention_mask=None, labels=None):
        return {"logits": self.head(self.embed(input_ids))}


def test_a_data_loader_with_labels():
    model, inputs = Classifier(), torch.arange(40)
    data = torch.utils.data.TensorDataset(inputs, model(inputs)["logits"].argmax(-1))
    report = rp.sweep(
        model,
        batches=torch.utils.data.DataLoader(data, batch_size=16),
        select=lambda batch: batch[0],
        metric=lambda out, batch: ((out["logits"].argmax(-1) == batch[1]).sum(), len(batch[1])),
        recipes={"int2": {"weights": "int2+scale=tensor"}},
    )
    rounded = rp.jit(model, recipe={"weights": "int2+scale=tensor"})(inputs)["logits"]
    accuracy = float((rounded.argmax(-1) == data.tensors[1]).double().mean())
    assert report.data["reference_metric"] == 1 > report.data["results"][0]["metric"] == accuracy


@pytest.mark.parametrize("keys", [["attention_mask"], ["labels"], ["attention_mask", "labels"]])
def test_perplexity_leaves_out_padding(keys):
    model, ids = Classifier(), torch.from_numpy(tokens(1)[0]).long()
    mask = (torch.arange(12) < torch.tensor([[12], [5], [9]])).long()
    extras = {"attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    batch = {"input_ids": ids, **{key: extras[key] for key in keys}}
    logits = model(ids)["logits"].detach()
    wanted = nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), extras["labels"][:, 1:]).exp()
    data = rp.sweep(model, batches=[batch], metric="perplexity", label_shift=1, recipes=["fp8"]).data
    assert data["reference_metric"] == pytest.approx(float(wanted), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batches": []}, rp.Error, "at least one batch"),
        ({"batches": {"tokens": 1}}, TypeError, "put it in a list"),
        ({"metric": "bleu"}, rp.Error, "unknown metric 'bleu'; the metrics are perplexity, kl, top1"),
        ({"metric": "loss"}, rp.Error, "needs a result that is one float"),
        ({"metric": lambda logits, _: logits}, rp.Error, "a metric must return a number"),
        ({"metric": lambda *_: 1 / 0}, ZeroDivisionError, "division"),
        ({"batches": [np.full((2, 5), 77)], "metric": "perplexity"}, rp.Error, "the label 77, but a row has 40"),
        ({"choices": ["fp8"]}, rp.Error, r"choices are for a search.*\(in Python, search=0.01\)"),
        ({"search": 0.1, "tolerance": 0.2}, rp.Error, "so leave out the option 'tolerance'"),
        ({"resume": {"version": 1}}, rp.Error, "cannot be resumed: it has no key 'state'"),
    ],
)
def test_what_cannot_be_studied_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        rp.sweep(language_model, **{"batches": tokens(2), "recipes": ["fp8"], **options})


class Counted:
    """A metric that presses Ctrl-C at one of its calls."""

    def __init__(self, last=None):
        self.calls = 0
        # Resume compares a metric's attributes, so the call at which to stop is kept elsewhere.
        os.environ["INTERRUPTED_CALL"] = str(last)

    def __call__(self, logits, batch):
        self.calls += 1
        if str(self.calls) == os.environ["INTERRUPTED_CALL"]:
            os.kill(os.getpid(), signal.SIGINT)
        return surprise(np.asarray(logits), batch).mean()


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_gives_the_report_so_far_and_the_study_resumes(tmp_path):
    def study(metric, batches=None, **options):
        return rp.sweep(language_model, batches=batches or tokens(6), metric=metric, recipes=RECIPES, **options)

    whole, path = Counted(), tmp_path / "study.json"
    wanted, partial = study(whole, resume=tmp_path / "whole.json"), study(Counted(last=11), resume=path)
    rest = Counted()
    assert partial.data["interrupted"] and partial.data["batches"] == 3 and "interrupted" in partial.text
    assert partial.data["results"] == study(Counted(), tokens(3)).data["results"]
    assert json.loads(path.read_text()) == partial.data
    assert study(rest, resume=path).data == wanted.data == study(Counted(), resume=partial).data
    assert rest.calls <= whole.calls - 8

    with pytest.raises(rp.Error, match="another model, first batch, metric or options"):
        study("kl", resume=path)
    with pytest.raises(rp.Error, match="batch 2 has changed"):
        study(Counted(), [*tokens(2), *tokens(4)], resume=path)
    path.write_text(path.read_text()[:900])
    with pytest.raises(rp.Error, match="cannot be resumed: it is not JSON"):
        study(Counted(), resume=path)
    assert len(path.read_text()) == 900


def test_progress_is_shown_when_it_is_asked_for(capsys):
    rp.sweep(language_model, batches=tokens(2), recipes=["fp8"])
    assert capsys.readouterr().err == ""
    rp.sweep(language_model, batches=tokens(2), recipes=["fp8"], progress=True)
    shown = capsys.readouterr().err
    assert shown.startswith("\rbatches") and shown.endswith(" \r")
    # The reference and the recipe each run on two batches.
    assert "] 0/4 runs" in shown


def test_the_tool_takes_a_file_for_each_batch(tmp_path):
    model, batches = Classifier(), [torch.from_numpy(batch).long() for batch in tokens(3)]
    program, arrays = rp.export(model, batches[0], path=tmp_path)
    for number, batch in enumerate([*batches, batches[0][:1]]):
        np.save(tmp_path / f"{number}.npy", batch.numpy())
    flags = [program, f"--input={arrays}", "--metric=Perplexity", "--recipe=w8a8", f"--resume={tmp_path}/study.json"]
    flags += [f"--batch={tmp_path}/{number}.npy" for number in range(3)]
    text = tool("rp-sweep", *flags).stdout
    report = rp.sweep(model, batches=batches, metric="perplexity", recipes=["w8a8"])
    assert json.loads((tmp_path / "study.json").read_text())["results"] == report.data["results"]
    assert text == tool("rp-sweep", *flags).stdout and "95% interval" in text
    refused = tool("rp-sweep", *flags, f"--batch={tmp_path}/3.npy", check=False)
    assert refused.returncode == 1 and "batch 3: " in refused.stderr and "3.npy" in refused.stderr


def test_what_no_format_reaches_is_found_again_for_each_batch():
    def model(x):
        hidden = lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ TABLE[:32]), x)
        with jax.named_scope("head"):
            return hidden @ HEAD

    batches, buffer = [normal(6, 32, seed=seed) for seed in range(3)], np.empty((6, 32), np.float32)

    def in_one_buffer():
        for batch in batches:
            buffer[...] = batch
            yield buffer

    where = {"round_at": "contractions & in:head"}
    found = rp.sweep(model, batches=in_one_buffer(), exponent=[4], mantissa=[2, 5], **where)
    exact = np.stack([np.float64(rp.jit(model)(batch)) for batch in batches])
    for name, result in zip(("e4m2", "e4m5"), found.data["results"], strict=True):
        got = np.stack([np.float64(rp.jit(model, round=name, **where)(batch)) for batch in batches])
        assert result["error"] == pytest.approx(relative_error(got, exact), rel=1e-6)
