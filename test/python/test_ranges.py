"""One program for many sizes, and the same bits in any batch."""

import numpy as np
import pytest
import torch
from torch import nn

import rp_mlir as rp
from torch_models import language_model, same, tokens, transformer

MODELS = ["Llama", "Qwen3", "Gemma", "GPT2", "Mixtral"]


def exact(model, *arguments, **options):
    return rp.jit(model, **options)(*arguments)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Llama", {"recipe": "w4a4_nvfp4", "frozen": True}),
        ("Llama", {"recipe": "fp8", "accumulate": "h100"}),
        ("GPT2", {"round": "f8E5M2+stochastic"}),
        ("Mixtral", {"recipe": "w8a8"}),
    ],
)
def test_a_range_has_the_bits_of_each_shape(name, options):
    model = language_model(name, num_hidden_layers=1)
    jitted = rp.jit(model, **options)
    for shape in [(1, 12), (2, 5), (1, 1), (3, 1), (1, 2), (5, 9)]:
        jitted(tokens(*shape))
    assert jitted.compilations == 3
    # Each call draws new random bits, so only a program's first call can be compared.
    jitted = rp.jit(model, **options)
    jitted(tokens(1, 3))
    same(jitted(tokens(2, 270)).logits, exact(model, tokens(2, 270), **options).logits)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(MODELS)))
def test_a_token_has_the_same_bits_in_any_call(seed, name):
    random = np.random.default_rng(seed)
    recipe = [{"weights": "int4+scale=32", "kv": "int8+scale=row"}, "w8a8", "w8a8_mxfp8"][seed % 3]
    jitted = rp.jit(language_model(name), recipe=recipe)
    text = tokens(4, 300, seed=seed)
    whole = jitted(text).logits
    for _ in range(6):
        rows = torch.tensor(random.permutation(4)[: random.integers(1, 5)])
        length = random.integers(2, random.choice([20, 290]))
        same(jitted(text[rows, :length]).logits, whole[rows, :length])
    mask = torch.arange(40) < torch.tensor([[40], [7], [2], [33]])
    same(jitted(text[:, :40] * mask, attention_mask=mask.long()).logits[mask], whole[:, :40][mask])
    found = jitted.generate(
        text[:1, :245], max_new_tokens=20, min_new_tokens=20, output_logits=True, return_dict_in_generate=True
    )
    same(torch.stack(found.logits, 1), jitted(found.sequences).logits[:, 244:-1])


def test_scales_and_statistics_see_no_padding():
    def model(x, w):
        return ((x - x.mean(0)) @ w).softmax(0) / x.shape[0]

    jitted, w = rp.jit(model, recipe={"contractions": "int8+scale=tensor"}), torch.randn(16, 8)
    for rows in (3, 40, 1, 600):
        x = torch.randn(rows, 16)
        same(jitted(x, w), exact(model, x, w, recipe={"contractions": "int8+scale=tensor"}))
    assert jitted.compilations <= 3


def test_a_convolutional_network_takes_any_batch():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5))
    jitted = rp.jit(model.eval().requires_grad_(False), round="bf16")
    for batch in (2, 3, 1, 37):
        x = torch.randn(batch, 3, 8, 8)
        same(jitted(x), exact(model, x, round="bf16"))
    assert jitted.compilations == 2


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if len(x) % 3 else x + 1,
        lambda x: x * 2 if x.shape[0] > 6 else x[:4],
        lambda x: x * (2 if type(x.shape[0]) is int else 3),
        lambda x: sum(x[i] for i in range(len(x))),
        lambda x: x.squeeze(0) + 1,
        lambda x: x.cumsum(0)[::2],
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x * {"rows 9": 3}.get(f"rows {x.shape[0]}", 1),
        lambda x: x * (2 if str(x.shape).endswith("[8, 2])") else 1),
        lambda x: x * 2 if x.T.is_contiguous() else x + 1,
        lambda x: ((y := x + 1).T.contiguous().add_(1), y)[1],
        lambda x: ((y := x + 1).T.reshape(-1), y.zero_())[0],
    ],
)
def test_code_that_asks_about_a_size_gets_eagers_answer(model):
    jitted = rp.jit(model)
    for rows in (4, 5, 6, 1, 9, 8):
        x = torch.arange(rows * 2.0).reshape(rows, 2)
        same(jitted(x), model(x))


def test_a_range_reports_an_index_and_gives_gradients():
    table = nn.Embedding(5, 4)
    jitted = rp.jit(table)
    for length in (2, 3):
        jitted(torch.zeros(length, dtype=torch.long))
    with pytest.raises(IndexError):
        jitted(torch.tensor([0, 1, 5, 2]))
    jitted(torch.tensor([0, 1, 1, 4, 1])).sum().backward()
    assert table.weight.grad[:, 0].tolist() == [1, 3, 0, 0, 1]


@pytest.mark.parametrize("recipe", [None, "w8a8", "fp8", {"contractions": "int8+scale=tensor"}])
def test_an_expert_multiplies_only_its_own_tokens_with_the_same_bits(recipe):
    model = language_model("Mixtral", num_hidden_layers=1, num_local_experts=8)
    for length in (1, 37):
        wanted = exact(model, tokens(1, length), recipe=recipe, optimize=False).logits
        same(exact(model, tokens(1, length), recipe=recipe).logits, wanted)


def test_a_recurrence_stays_a_loop(tmp_path):
    model = transformer("MambaForCausalLM", num_hidden_layers=2, state_size=4)
    texts = [
        rp.export(model, tokens(1, n), use_cache=False, path=tmp_path / str(n)).program.read_text() for n in (8, 64)
    ]
    assert len(texts[0].splitlines()) == len(texts[1].splitlines()) and texts[0].count("while") == 2
    text = tokens(2, 40)
    torch.testing.assert_close(rp.jit(model)(text).logits, model(text).logits, rtol=1e-4, atol=1e-4)
    assert rp.jit(model).generate(text, max_new_tokens=4).equal(model.generate(text, max_new_tokens=4))
    # With gradients, each step is recorded.
    looped = rp.jit(model, round="bf16")(text[:, :5], use_cache=False).logits
    same(looped, rp.jit(model.requires_grad_(), round="bf16")(text[:, :5], use_cache=False).logits)


def test_a_range_changes_its_arguments_in_place():
    def step(state, x):
        state[:, 1:] = state[:, :-1].clone()
        state[:, 0] = x.sum(1)
        return x * state.sum(1, keepdim=True)

    jitted = rp.jit(step, round="bf16")
    for length in (2, 3, 4, 5):
        x, state = torch.randn(2, length), torch.randn(2, 7)
        wanted = state.clone()
        same(jitted(state, x), exact(step, wanted, x, round="bf16"))
        same(state, wanted)
    assert jitted.compilations == 2
    # Here the write reaches the second argument too.
    for length in (3, 4, 5):
        state = torch.randn(2, 7)
        wanted = state.clone()
        same(jitted(state, state[:, :length]), exact(step, wanted, wanted[:, :length], round="bf16"))
        same(state, wanted)
