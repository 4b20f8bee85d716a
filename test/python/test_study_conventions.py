"""What a study takes for labels, padding and state, and what it refuses to guess."""

import copy
import functools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import rp_mlir as rp
from tools import tool
from torch_models import FP8, Applies, error_of, mlp, r, transformer


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(6, 8)


@pytest.fixture
def words():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9)), torch.randint(9, (3, 5))


def result_of(*arguments, **options):
    (result,) = rp.sweep(*arguments, **options).data["results"]
    return result


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LlamaForCausalLM", {}),
        ("BertForMaskedLM", {}),
        ("T5ForConditionalGeneration", {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
    ],
)
def test_perplexity_is_the_models_own_loss(name, settings):
    model, (tokens, labels) = transformer(name, **settings), torch.randint(1, 50, (2, 2, 6))
    mask = (torch.arange(6) < torch.tensor([[6], [4]])).long()
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": labels.masked_fill(mask == 0, -100)}
    data = rp.sweep(model, batches=[batch], metric="perplexity", recipes=[{"weights": FP8}]).data
    assert data["reference_metric"] == pytest.approx(model(**batch).loss.exp().item(), 1e-4)
    assert not any("past_key_values" in output["name"] for output in data["results"][0]["outputs"])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (lambda t: {"labels": t}, "Set label_shift=1"),
        (lambda t: {"targets": t.clone()}, "Set label_shift=1"),
        (lambda t: {"targets": t * 0 - 1}, "use the label -100"),
        (lambda t: {"attention_mask": t * 0}, "counted nothing"),
        (lambda t: {"targets": t * 0 - 100}, "counted nothing"),
        (lambda t: {"mask": t > 2}, "Set mask_name"),
    ],
)
def test_what_is_in_doubt_is_refused(words, more, message):
    model, tokens = words
    batch = {"input_ids": tokens, **more(tokens)}
    with pytest.raises(rp.Error, match=message):
        rp.sweep(lambda input_ids, **_: model(input_ids), batches=[batch], metric="perplexity", formats=[FP8])


def test_padding_sets_no_scale_range_or_blame(words):
    model, tokens = words
    model[0].weight.data[0] = 1e5
    tokens = tokens.clamp(min=1)
    padded = functional.pad(tokens, (2, 0))

    def forward(input_ids, attention_mask):
        return model(input_ids)

    def figures(tokens):
        batch = {"input_ids": tokens, "attention_mask": tokens > 0}
        sites = rp.sweep(forward, **batch, formats=[FP8], round_at="activations").data["sites"]
        explained = rp.explain(forward, **batch, recipe={"activations": "f16"}).data
        static = rp.calibrate(forward, [batch], {"activations": "int8+scale=tensor"})
        return static, sites[0]["largest"], explained["first_non_finite"], explained["layers"][-1]["error"]

    assert figures(padded) == figures(tokens)


def test_a_padded_input_of_floats(x):
    model, kept = mlp(), torch.arange(3) < torch.tensor([[3], [1]])
    x = x.view(2, 3, 8).masked_fill(~kept[..., None], 1e4)
    data = rp.sweep(lambda x, attention_mask: model(x), x, kept, formats=[FP8]).data
    assert data["results"][0]["error"] == pytest.approx(
        error_of(rp.jit(model, round=FP8)(x)[kept], model(x)[kept]), 1e-4
    )
    assert max(site["largest"] for site in data["sites"]) < 10


def test_scores_that_are_laid_out_otherwise_are_refused(words, x):
    model, tokens = words
    for function, given, metric, message in [
        (lambda tokens: model(tokens).cumsum(0), tokens, "perplexity", r"takes its tokens as \[length, batch\]"),
        (lambda tokens: model(tokens).softmax(-1), tokens, "kl", "are probabilities"),
        (nn.Conv1d(3, 5, 1), x.view(2, 3, 8), "top1", "whose last axis has the scores"),
    ]:
        with pytest.raises(rp.Error, match=message):
            rp.sweep(function, given, metric=metric, formats=[FP8])


def test_scores_with_padding_along_their_last_axis_are_refused(words):
    model, tokens = words
    batch = {"input_ids": tokens, "attention_mask": torch.arange(5) >= torch.tensor([[0], [2], [1]])}

    def result(**options):
        return result_of(
            lambda input_ids, attention_mask: model(input_ids).mT, batches=[batch], formats=[FP8], **options
        )

    with pytest.raises(rp.Error, match="has padding along that axis"):
        result(metric="kl")
    assert result(metric="sqnr")["top1_agreement"] is None
    assert result(metric="kl", mask_name="none")["metric"] > 0


def test_every_result_is_seen_in_its_logical_order(x, tmp_path):
    def both(a, b):
        return torch.linalg.solve(a, b), (b * 3).T

    a, b = (x[:, :6] + 4 * torch.eye(6)).T, x[:, 6:]
    errors = [output["error"] for output in result_of(both, a, b, formats=[FP8])["outputs"]]
    assert errors == pytest.approx(list(map(error_of, rp.jit(both, round=FP8)(a, b), both(a, b))), 1e-4)
    program, arrays = rp.export(both, a, b, path=tmp_path)
    tool("rp-run", program, f"--input={arrays}", *(f"--output={tmp_path}/{i}.npy" for i in (0, 1)))
    for i, wanted in enumerate(both(a, b)):
        np.testing.assert_allclose(np.load(tmp_path / f"{i}.npy"), wanted, rtol=1e-4)


def test_a_study_of_nothing_is_an_error(x):
    def loader():
        yield x
        raise IndexError("no such row")

    with pytest.raises(IndexError, match="no such row"):
        rp.sweep(mlp(), batches=loader(), formats=[FP8])
    with pytest.raises(rp.Error, match=r"has a NaN at \[0.*\] in batch 1"):
        rp.sweep(torch.sqrt, batches=[x.abs(), -x.abs()], formats=[FP8])
    with pytest.raises(rp.Error, match=r"batch_norm is in training mode.*model\.eval\(\)"):
        rp.sweep(nn.BatchNorm1d(8), x, formats=[FP8])
    with pytest.raises(rp.Error, match="no backward pass"):
        rp.sweep(mlp(), x, recipes=[{"gradients": FP8}])


def test_the_tools_check_an_index(words, tmp_path):
    model, tokens = words
    program, arrays = rp.export(model, tokens, path=tmp_path)
    np.savez(arrays, **{**np.load(arrays), "input": tokens.numpy() + 9})
    for name, *flags in (["rp-run"], ["rp-sweep", "--formats=f16"], ["rp-explain", "--round=f16"]):
        run = tool(name, program, f"--input={arrays}", *flags, check=False)
        assert run.returncode == 1 and "an index is out of range" in run.stderr


def test_a_resumed_study_has_its_own_labels_and_metric(words):
    model, tokens = words
    options = {"select": lambda batch: batch[0], "formats": [FP8]}
    for first, second in [
        ({"metric": "perplexity"}, {"metric": "perplexity", "batches": [(tokens, tokens * 0 + 1)]}),
        ({"metric": lambda y, batch: y.mean()}, {"metric": lambda y, batch: y.max()}),
    ]:
        given = {"batches": [(tokens, tokens * 0)], **options}
        earlier = rp.sweep(model, **given | first)
        assert rp.sweep(model, **given | first, resume=earlier).data["results"] == earlier.data["results"]
        with pytest.raises(rp.Error, match="cannot be resumed"):
            rp.sweep(model, **given | second, resume=earlier)


def test_sigterm_saves_a_study(tmp_path):
    script = f"""
import os, numpy as np, rp_mlir as rp
def batches():
    yield from np.ones((3, 4), np.float32)
    os.kill(os.getpid(), {signal.SIGTERM})
    yield from np.ones((1000, 4), np.float32)
text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{ return %x : tensor<4xf32> }}"
rp.sweep(text, batches=batches(), formats=["f16"], resume={str(tmp_path / "study.json")!r})"""
    assert subprocess.run([sys.executable, "-c", script], cwd=rp.__path__[0] + "/..").returncode == -signal.SIGTERM
    assert json.loads((tmp_path / "study.json").read_text())["batches"] == 3


def test_torchrun_is_refused(tmp_path):
    script = "import torch, rp_mlir as rp; rp.sweep(torch.neg, torch.ones(2))"
    environment = {**os.environ, "RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=rp.__path__[0] + "/..", env=environment, capture_output=True
    )
    assert run.returncode == 1 and b"torchrun" in run.stderr


def with_backward(model, x):
    model(x).square().sum().backward()


def with_autograd(model, x):
    return torch.autograd.grad(model(x).square().sum(), [*model.parameters()])


def with_func(model, x):
    loss = torch.func.grad(lambda weights: torch.func.functional_call(model, weights, x).square().sum())
    return loss(dict(model.named_parameters()))


@pytest.mark.parametrize("step", [with_backward, with_autograd, with_func])
def test_a_step_that_takes_gradients(x, step):
    model = nn.Linear(8, 4, bias=False)
    recipe = {"activations & gradients": FP8}
    (output,) = result_of(step, model, x, recipes=[recipe])["outputs"]
    incoming = 2 * model(x)
    assert output["error"] == pytest.approx(error_of(r(incoming).T @ x, incoming.T @ x), 1e-4)
    assert rp.explain(step, model, x, recipe=recipe).data["layers"] and model.weight.grad is None


@pytest.mark.parametrize("make", [functools.partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW])
@pytest.mark.parametrize("clears", [True, False])
def test_an_optimizers_step_is_carried(x, make, clears):
    def make_step(model):
        optimizer = make(model.parameters(), 0.02)

        def step(x):
            if clears:
                optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        step(x)
        return step

    model = mlp()
    eager, step = make_step(copy.deepcopy(model)), make_step(model)
    data = rp.sweep(step, batches=[x] * 3, carry=True, formats=["bf16"]).data
    curve = data["reference_curve"]
    assert data["results"][0]["curve"] == pytest.approx(curve, 0.05)
    assert curve == pytest.approx([eager(x).item() for _ in range(3)], 1e-4)
    assert step(x).item() == pytest.approx(curve[0], 1e-5)


def test_carry_goes_by_names(x):
    def step(state, x):
        return state["count"].sum() + 0 * x.sum(), {"half": state["half"] / 2, "count": state["half"] + state["count"]}

    state = {"count": torch.zeros(1), "half": torch.ones(1)}
    assert rp.sweep(step, state, batches=[x] * 3, carry=True, formats=["bf16"]).data["reference_curve"] == [0, 1, 1.5]


def test_a_product_is_measured_by_its_change(x):
    assert result_of(lambda w: w * 0.9999, x.bfloat16().float(), formats=["bf16"])["worst_error"] == pytest.approx(1)


@pytest.mark.parametrize(("tolerance", "verdict"), [(0.5, "within"), (0.11, "inconclusive"), (0.01, "beyond")])
def test_a_verdict_needs_the_whole_interval(tolerance, verdict):
    # Each value rounds to 1, so the changes have a mean of 10% and an interval of about 6% to 14%.
    batches = [torch.tensor([value]) for value in (1.08, 1.1, 1.13, 1.14)]
    report = rp.sweep(Applies(torch.sum), batches=batches, metric="loss", formats=["e5m1"], tolerance=tolerance)
    (result,) = report.data["results"]
    assert result["verdict"] == verdict and (report.data["verdict"]["narrowest"] is None) == (verdict != "within")
    assert (result["batches_needed"] or 0) > 4 if verdict == "inconclusive" else result["batches_needed"] is None


def test_calibration_takes_its_options_and_new_data(x):
    model, recipe = nn.Linear(8, 4), {"activations": "int8+scale=tensor"}

    def amax(*arguments, **options):
        return float([*rp.calibrate(model, *arguments, **options).values()][-1].partition("amax=")[2])

    assert amax([x], recipe, percentile=75) == pytest.approx(x.abs().quantile(0.75).item(), 0.1)
    assert amax([x / 4], rp.calibrate(model, [x], recipe)) == pytest.approx(x.abs().max().item() / 4)
    with pytest.raises(rp.Error, match="takes no percentile"):
        amax([x], recipe, "mse", percentile=75)
