"""Equal layers are recorded once, and compiled once."""

import warnings
import weakref

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import rp_mlir as rp
from torch_models import language_model, same, tokens, transformer

MODELS = ["Llama", "Qwen3", "Gemma", "GPT2", "Mixtral", "OPT", "Mistral"]


class Block(nn.Module):
    def __init__(self, factor=1.0):
        super().__init__()
        self.linear, self.factor = nn.Linear(8, 8), factor

    def forward(self, x):
        return x + self.linear(x).relu_() * self.factor


def blocks(*factors):
    torch.manual_seed(0)
    return nn.Sequential(*map(Block, factors)).requires_grad_(False)


def test_equal_layers_are_recorded_once():
    class Counted(Block):
        def forward(self, x):
            # rp does not count a warning as an effect that it must repeat.
            warnings.warn("running", stacklevel=1)
            return super().forward(x)

    model, x = nn.Sequential(*map(Counted, (1.0, 1.0, 0.5, 1.0, 0.5))).requires_grad_(False), torch.randn(3, 8)
    with pytest.warns(UserWarning, match="running") as runs:
        got = rp.jit(model)(x)
    assert len(runs) == 2
    with pytest.warns(UserWarning, match="running"):
        torch.testing.assert_close(got, model(x))


@pytest.mark.parametrize("name", MODELS)
def test_a_language_models_layers_are_recorded_once(name):
    model = language_model(name, num_hidden_layers=4)
    for layer in next(x for x in model.modules() if isinstance(x, nn.ModuleList)):
        layer._forward_pre_hooks[0] = warn_of_running
    with pytest.warns(UserWarning, match="running") as runs:
        rp.jit(model.requires_grad_(False))(tokens(1, 5))
    assert sum("running" in str(each.message) for each in runs) == 1


def warn_of_running(*_):
    warnings.warn("running", stacklevel=1)


def test_equal_layers_keep_their_names():
    model, x = blocks(1.0, 1.0, 1.0, 1.0), torch.randn(3, 8)
    got = rp.jit(model, recipe={"weights & in:2": "f8E5M2"})(x)
    model[2].linear.weight.copy_(model[2].linear.weight.to(torch.float8_e5m2))
    same(got, rp.jit(model)(x))


def test_layers_that_only_look_equal_are_not_shared():
    model, x, seen = blocks(1.0, 1.0, 1.0, 1.0), torch.randn(3, 8), []
    model[1].linear.register_forward_hook(lambda module, inputs, output: -output)
    model[3].linear.weight = model[2].linear.weight
    torch.testing.assert_close(rp.jit(model)(x), model(x))
    for block in model:
        block.register_forward_hook(lambda module, inputs, output: seen.append(module))
    rp.jit(model)(x)
    assert seen == list(model)


WEAK_FACTORS, FACTORS_BY_ID, FACTORS_BY_KEY, LAST = weakref.WeakKeyDictionary(), {}, {}, []


@pytest.mark.parametrize(
    "factor",
    [
        lambda self, x: x[:, self.layer_idx, None],
        lambda self, x: torch.tensor([self.layer_idx]),
        lambda self, x: x.roll(self.layer_idx, 1),
        lambda self, x: float(np.exp(self.layer_idx)),
        lambda self, x: 2 if type(self.layer_idx) is int else 3,
        lambda self, x: vars(self)["layer_idx"] + 1,
        lambda self, x: 2 if type(vars(self)["layer_idx"]) is int else 3,
        lambda self, x: self.__dict__["layer_idx"] + 1,
        lambda self, x: FACTORS_BY_ID[id(self)],
        lambda self, x: FACTORS_BY_KEY[str(id(self))],
        lambda self, x: FACTORS_BY_KEY[hash(self.linear)],
        lambda self, x: FACTORS_BY_KEY[self.linear.weight.data_ptr()],
        lambda self, x: WEAK_FACTORS[self],
        lambda self, x: 3 if self in LAST else 1,
    ],
)
def test_a_layer_may_ask_which_it_is(factor):
    class Numbered(Block):
        def forward(self, x):
            return super().forward(x) * factor(self, x)

    model, x = nn.Sequential(*(Numbered() for _ in range(4))).requires_grad_(False), torch.rand(3, 8)
    for number, layer in enumerate(model):
        layer.layer_idx, FACTORS_BY_ID[id(layer)], WEAK_FACTORS[layer] = number, number + 1, number + 1
        keys = str(id(layer)), hash(layer.linear), layer.linear.weight.data_ptr()
        FACTORS_BY_KEY.update(dict.fromkeys(keys, number + 1))
    LAST[:] = [model[-1]]
    torch.testing.assert_close(rp.jit(model)(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Llama", {"round": "bf16"}),
        ("Llama", {"recipe": {"weights": "int4+scale=32", "weights & in:layers.[1,3]": "int8+scale=row"}}),
        ("GPT2", {"recipe": "w4a4_nvfp4", "frozen": True}),
        ("Mixtral", {"recipe": "w8a8"}),
    ],
)
def test_shared_functions_give_the_bits_of_separate_layers(name, options):
    model = language_model(name, num_hidden_layers=4)
    jitted = rp.jit(model, **options)
    for shape in [(1, 5), (2, 19)]:
        got, wanted = jitted(tokens(*shape)), rp.jit(model, **options, optimize=False)(tokens(*shape))
        same(got.logits, wanted.logits)
        same(got.cache.layers[2].values, wanted.cache.layers[2].values)


def test_each_layer_fills_its_own_part_of_any_cache():
    class Doubling(transformers.DynamicCache):
        def update(self, keys, values, layer_idx, *rest, **named):
            return super().update(keys * (layer_idx + 1), values, layer_idx, *rest, **named)

    model = language_model("Mistral", num_hidden_layers=4, sliding_window=4)
    for make in (transformers.DynamicCache, lambda: transformers.DynamicCache(config=model.config), Doubling):
        got, wanted = make(), make()
        for text in (tokens(1, 6), tokens(1, 2)):
            logits = rp.jit(model)(text, cache=got).logits
            torch.testing.assert_close(logits, model(text, cache=wanted).logits, rtol=1e-4, atol=1e-4)
        assert got.get_seq_length(3) == 8
        for ours, theirs in zip(got.layers, wanted.layers, strict=True):
            torch.testing.assert_close(ours.keys, theirs.keys, rtol=1e-4, atol=1e-4)


def test_a_failed_check_names_its_own_layer():
    class Lookup(nn.Module):
        def __init__(self, row):
            super().__init__()
            self.table, self.row = nn.Embedding(4, 8), nn.Parameter(torch.tensor([row]), requires_grad=False)

        def forward(self, x):
            return x + self.table(self.row)

    with pytest.raises(IndexError, match=r"in the module '2\.table'"):
        rp.jit(nn.Sequential(*map(Lookup, (0, 3, 4, 1))).requires_grad_(False))(torch.randn(3, 8))


def test_an_export_has_each_layers_ops(tmp_path):
    text = rp.export(blocks(1.0, 1.0, 1.0), torch.randn(3, 8), path=tmp_path).program.read_text()
    assert text.count("rp.dot_general") == 3 and "call" not in text and '"2.linear/linear"' in text


def test_layers_are_shared_in_eval_mode_until_a_gradient_is_wanted():
    model, x = language_model("Llama", num_hidden_layers=4).requires_grad_(), tokens(1, 5)
    for layer in model.model.layers:
        layer._forward_pre_hooks[0] = warn_of_running
    weight, jitted = model.model.layers[2].mlp.up_proj.weight, rp.jit(model, recipe="w8a8")
    with pytest.warns(UserWarning, match="running") as runs:
        logits = jitted(x).logits
    # One run finds the upcasts.
    assert sum("running" in str(each.message) for each in runs) == 2 and jitted.compilations == 1
    with pytest.warns(UserWarning, match="running"):
        wanted = rp.jit(model.train(), recipe="w8a8")(x).logits
    same(logits, wanted)
    same(*(torch.autograd.grad(y.square().sum(), weight)[0] for y in (logits, wanted)))


@pytest.mark.parametrize("change", ["input", "bias", "weight"])
def test_a_late_backward_pass_sees_the_values_of_its_call(change):
    model, x = blocks(1.0, 1.0, 1.0, 1.0).eval().requires_grad_(), torch.randn(3, 8)
    weight = model[2].linear.weight
    (wanted,), result = torch.autograd.grad(model(x).sum(), weight), rp.jit(model)(x)
    {"input": x, "bias": model[1].linear.bias, "weight": model[0].linear.weight}[change].data.add_(1)
    if change == "weight":
        with pytest.raises(rp.Error, match="a weight has been changed in place"):
            result.sum().backward()
    else:
        torch.testing.assert_close(torch.autograd.grad(result.sum(), weight)[0], wanted)


@pytest.mark.parametrize("layers", [1, 4])
def test_the_weights_of_an_unused_result_get_no_gradient(layers):
    model = transformer("BertModel", num_hidden_layers=layers).requires_grad_()
    rp.jit(model)(tokens(1, 5)).last_hidden_state.sum().backward()
    assert [name for name, x in model.named_parameters() if x.grad is None] == [
        "pooler.dense.weight",
        "pooler.dense.bias",
    ]


def test_a_backward_pass_within_the_call_sees_every_layer():
    model = blocks(1.0, 1.0, 1.0, 1.0).requires_grad_()

    def gradient(x):
        return torch.autograd.grad(model(x).sum(), model[2].linear.weight)[0]

    jitted = rp.jit(gradient, round="f32")
    for batch in (2, 3, 4):
        x = torch.randn(batch, 8)
        torch.testing.assert_close(jitted(x), gradient(x))
