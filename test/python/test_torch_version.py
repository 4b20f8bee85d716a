"""A PyTorch that is too old for the front end."""

import tomllib

import pytest
import torch

import rp_mlir as rp
from tools import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("call", [lambda model, x: rp.jit(model)(x), lambda model, x: rp.sweep(model, x)])
def test_an_older_pytorch_than_pip_would_install_is_named(call, monkeypatch):
    [requirement] = PROJECT["optional-dependencies"]["torch"]
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cu128"))
    with pytest.raises(rp.Error, match=f"needs PyTorch {requirement.removeprefix('torch>=')} or later .* 2.9.1"):
        call(torch.nn.Linear(2, 2), torch.ones(2))
