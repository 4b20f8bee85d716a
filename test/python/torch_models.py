"""Small PyTorch models, and comparisons."""

import torch
from torch import nn
from torch.testing import assert_close

FP8 = "f8E5M2"


def r(x):
    return x.detach().to(torch.float8_e5m2).to(x.dtype)


def same(got, wanted):
    assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def error_of(got, wanted):
    return ((got.double() - wanted.double()).norm() / wanted.double().norm()).item()


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def transformer(name, **settings):
    """A model of `transformers` with one small layer."""
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    config = kind.config_class(**sizes | {"num_attention_heads": 4, "initializer_range": 0.2} | settings)
    return kind(config).eval().requires_grad_(False)


def language_model(name, **settings):
    """A causal language model with two layers, which are wide enough for scales in groups."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 16}
    sizes = {"hidden_size": 64, "num_hidden_layers": 2} if name == "GPT2" else sizes
    special = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    return transformer("GPT2LMHeadModel" if name == "GPT2" else f"{name}ForCausalLM", **sizes | special | settings)


def tokens(*shape, seed=0):
    return torch.randint(3, 50, shape, generator=torch.Generator().manual_seed(seed))
