"""How studies spend memory on weights: running a few layers at a time, and keeping rounded copies."""

import pytest
import torch

import rp_mlir as rp
from torch_models import language_model, tokens


def batches_in_one_buffer():
    buffer = torch.empty(2, 12, dtype=torch.long)
    for seed in range(11):
        yield {"input_ids": buffer.copy_(tokens(2, 12, seed=seed))}


def test_layer_by_layer_gives_the_same_report(monkeypatch, capsys):
    model = language_model("Llama", num_hidden_layers=4)
    others = {"stochastic": rp.jit(model, round="bf16+stochastic"), "other": language_model("GPT2")}

    def compare():
        batches = batches_in_one_buffer()
        return rp.compare(model, others, batches=batches, recipes=["w8a8"], metric="kl,perplexity", progress=True).data

    whole = compare()
    assert "layers" not in capsys.readouterr().err
    monkeypatch.setenv("RP_WEIGHT_MEMORY", "200000")
    assert compare() == whole
    assert "layers" in capsys.readouterr().err


def test_the_report_is_the_same_however_many_recipes_keep_their_weights(monkeypatch):
    model = language_model("Llama")
    recipes = ["w8a8", "w4a16", {"weights": "bf16+stochastic"}, {"weights": "e5m2"}, "fp8"]

    def sweep():
        return rp.sweep(model, batches=batches_in_one_buffer(), recipes=recipes, metric="kl").data

    most = sweep()
    for share in (1.01, 1.3):
        monkeypatch.setenv("RP_WEIGHT_MEMORY", str(int(share * sum(x.nbytes for x in model.parameters()))))
        assert sweep() == most


def test_weights_that_change_between_batches_are_rounded_again():
    x, w = torch.randn(8, 64), torch.empty(64, 64)

    def batches():
        for scale in (1, 1, 1, 50, 1):
            yield x, w.copy_(torch.randn(64, 64, generator=torch.Generator().manual_seed(scale)) * scale)

    recipe = {"weights": "int4+scale=row"}
    (result,) = rp.sweep(torch.matmul, batches=batches(), recipes=[recipe], weight_argnums=1).data["results"]
    rounded = rp.jit(torch.matmul, recipe=recipe, weight_argnums=1)
    errors = [(rounded(*batch) - torch.matmul(*batch)).abs().max().item() for batch in batches()]
    assert result["max_abs_error"] == pytest.approx(max(errors), rel=1e-4)


def test_a_bad_threshold_is_refused(monkeypatch):
    monkeypatch.setenv("RP_WEIGHT_MEMORY", "2GB")
    with pytest.raises(rp.Error, match="RP_WEIGHT_MEMORY is '2GB', but must be a number of bytes"):
        rp.sweep(torch.nn.Linear(2, 2), torch.ones(1, 2), formats=["bf16"])
