"""Studies that run a few layers at a time."""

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


def test_a_bad_threshold_is_refused(monkeypatch):
    monkeypatch.setenv("RP_WEIGHT_MEMORY", "2GB")
    with pytest.raises(rp.Error, match="RP_WEIGHT_MEMORY is '2GB', but must be a number of bytes"):
        rp.sweep(torch.nn.Linear(2, 2), torch.ones(1, 2), formats=["bf16"])
