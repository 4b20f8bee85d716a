"""Sites and recipes on PyTorch models, and torchao as their oracle."""

import copy
import re

import pytest
import torch
import torchao.quantization as ao
import transformers
from torch import nn
from torch.nn import functional
from torchao.prototype.mx_formats import constants
from torchao.prototype.mx_formats.mx_tensor import MXTensor, ScaleCalculationMode
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

import rp_mlir as rp
from peers import emulate

ELEMENTS = {
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": constants.DTYPE_FP6_E2M3,
    "mxfp6_e3m2": constants.DTYPE_FP6_E3M2,
    "mxfp4": torch.float4_e2m1fn_x2,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_bits(got, wanted):
    assert torch.equal(got.float().view(torch.int32), wanted.float().view(torch.int32))


def error(got, wanted):
    return float((got - wanted).detach().norm() / wanted.detach().norm())


def bf16(x):
    return x.bfloat16().float()


def samples(spread):
    """bf16's few values make many ties."""
    x = torch.randn(512, 256) * 2.0 ** torch.linspace(-spread, spread, 512)[:, None]
    x[3] = 0
    return x, x.bfloat16(), torch.randint(-48, 49, (64, 256)) / 7


@pytest.mark.parametrize("name", ELEMENTS)
@pytest.mark.parametrize(("option", "mode"), [("", "FLOOR"), ("+ceil_scale", "RCEIL")])
def test_mx_has_torchaos_bits(name, option, mode):
    for x in samples(spread=100):
        wanted = MXTensor.to_mx(x, ELEMENTS[name], 32, ScaleCalculationMode[mode]).dequantize(x.dtype)
        assert_bits(rp.round(x, name + option), wanted)


def test_nvfp4_has_torchaos_bits():
    for x in (*samples(spread=10), *samples(spread=0)):
        scale = per_tensor_amax_to_scale(x.abs().max())
        assert_bits(rp.round(x, "nvfp4"), NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale).dequantize(x.dtype))


def llama(attention="sdpa"):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=96, num_hidden_layers=2, tie_word_embeddings=True, initializer_range=0.1, use_cache=False, **sizes
    )
    config._attn_implementation = attention
    return transformers.LlamaForCausalLM(config).eval(), torch.randint(96, (2, 48))


@pytest.mark.parametrize(
    ("recipe", "config"),
    [
        ("w8a8", ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)),
        ("w4a16", ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128))),
        ("fp8", None),
    ],
)
@torch.no_grad()
def test_a_llama_has_torchaos_perplexity(recipe, config):
    model, tokens = llama()
    peer = copy.deepcopy(model)
    if config:
        ao.quantize_(peer.model, config)
    else:
        emulate(peer, recipe)
    got, wanted, exact = (each(tokens, labels=tokens) for each in (rp.jit(model, recipe=recipe), peer, model))
    assert got.loss.exp() == pytest.approx(float(wanted.loss.exp()), rel=0.01)
    assert error(got.logits, exact.logits) == pytest.approx(error(wanted.logits, exact.logits), rel=0.1)


def table(model, *arguments, **options):
    return [re.split("  +", line) for line in rp.list_sites(model, *arguments, **options).splitlines()[1:]]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_sites_of_a_llama(attention):
    model, tokens = llama(attention)
    rows = table(model, tokens, recipe={"weights": "int4", "in:layers.1.mlp": "int8", "in:lm_head": None, "kv": "f16"})
    by_format = {format: [name for name, _, _, own, *_ in rows if own == format] for format in ("int4", "int8", "f16")}
    assert by_format["int8"] == [f"model.layers.1.mlp.{x}_proj/dot_general.rhs" for x in ("gate", "up", "down")]
    assert len(by_format["int4"]) == 11
    assert by_format["f16"] == [f"model.layers.{i}.self_attn/dot_general.rhs{n}" for i in "01" for n in ("", "#1")]


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)
        self.register_buffer("mix", torch.randn(16, 16))

    def forward(self, x):
        return {"hidden": (hidden := self.up(x)), "scores": self.down(hidden) @ self.mix}


@torch.no_grad()
def test_parameters_and_buffers_are_weights():
    model, x = Tiny(), torch.randn(5, 16)
    run = rp.jit(model, recipe={"weights": "bf16", "in:down": None})
    assert error(run(x)["scores"], x @ bf16(model.up.weight).T @ model.down.weight.T @ bf16(model.mix)) < 1e-6


def test_an_argument_may_be_a_weight():
    x, w = torch.randn(5, 16), torch.randn(16, 16)
    got = rp.jit(lambda x, held: x @ held["w"], recipe={"weights": "bf16"}, weight_argnames="held")(x, {"w": w})
    assert error(got, x @ bf16(w)) < 1e-6


def test_results_and_gradients_by_name():
    model, x = Tiny(), torch.randn(5, 16)
    got = rp.jit(model, recipe={"result:hidden": "bf16", "result:down.*.grad & gradients": "bf16"})(x)
    got["scores"].sum().backward()
    for tensor, is_rounded in (
        (got["hidden"], True),
        (got["scores"], False),
        (model.down.weight.grad, True),
        (model.up.weight.grad, False),
    ):
        assert torch.equal(tensor, bf16(tensor)) == is_rounded


@torch.no_grad()
def test_type_rounds_what_a_model_keeps_in_16_bits():
    layer, x = nn.Linear(16, 16).bfloat16(), torch.randn(5, 16)
    got = rp.jit(lambda x: (layer(x.bfloat16()), x * 3), recipe={"type:bf16": "f8E4M3FN"})(x)
    operands = (each.bfloat16().to(torch.float8_e4m3fn).float() for each in (x, layer.weight, layer.bias))
    assert_bits(got[0], functional.linear(*operands).to(torch.float8_e4m3fn))
    assert_bits(got[1], x * 3)


def test_a_rule_sets_the_accumulator_of_a_layer():
    model = nn.Sequential(nn.Linear(3000, 1), nn.Linear(1, 1))
    for parameter in model.parameters():
        nn.init.constant_(parameter, parameter.ndim - 1)
    assert rp.jit(model, recipe={"in:0": {"accumulate": "bf16"}})(torch.ones(3000)).item() == 256


@pytest.mark.parametrize(
    "product", [lambda x, w: x @ w, lambda x, w: torch.einsum("hti,hio->hto", x[None], w[None])[0]]
)
def test_the_backward_pass_of_a_layer(product):
    x, w, gradient = torch.randn(5, 16, requires_grad=True), torch.randn(16, 8, requires_grad=True), torch.randn(5, 8)
    recipe = {"weights": "bf16", "activations": "f16", "gradients": "f8E5M2"}
    rp.jit(lambda x: product(x, w * 3), recipe=recipe)(x).backward(gradient)
    rounded = gradient.to(torch.float8_e5m2).float()
    assert error(x.grad, (rounded @ bf16(w * 3).T).to(torch.float8_e5m2).float()) < 1e-6
    x.grad = w.grad = None
    rp.jit(lambda x: product(x, w * 3), recipe="fp8_training")(x).backward(gradient)
    rounded = rp.round(gradient, "f8E5M2+scale=tensor")
    assert error(x.grad, rounded @ rp.round(w * 3, "f8E4M3FN+scale=tensor").T) < 1e-6
    assert error(w.grad, 3 * rp.round(x, "f8E4M3FN+scale=tensor").T @ rounded) < 1e-6


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v: (q @ k.T).softmax(-1) @ v,
        lambda *qkv: functional.scaled_dot_product_attention(*(x[None, None] for x in qkv))[0, 0],
    ],
)
def test_the_backward_pass_of_attention_is_attention(attend):
    q, k, v = (torch.randn(8, 8, requires_grad=True) for _ in range(3))
    recipe = [{"at": "weights, activations", "round": "int2", "optional": True}, {"at": "kv", "round": "bf16"}]
    got = torch.autograd.grad(rp.jit(attend, recipe=recipe)(q, k, v).square().sum(), (q, k, v))
    rounded = [q, *(bf16(x).detach().requires_grad_() for x in (k, v))]
    for mine, wanted in zip(got, torch.autograd.grad(attend(*rounded).square().sum(), rounded), strict=True):
        assert error(mine, wanted) < 1e-5


def test_a_frozen_model_follows_its_weights():
    model, x = Tiny(), torch.randn(5, 16)
    plain, frozen = (rp.jit(model, recipe="w8a8", frozen=is_frozen) for is_frozen in (False, True))
    # A fused step leaves no note on the tensors that it changes.
    optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=True)
    for _ in range(2):
        got = frozen(x)["scores"]
        assert_bits(got, plain(x)["scores"])
        got.sum().backward()
        optimizer.step()
    model.up.weight = nn.Parameter(torch.randn(16, 16))
    assert_bits(frozen(x)["scores"], plain(x)["scores"])


def test_a_calibration_serves_other_shapes_and_modes():
    model, tokens = llama()
    largest = {}
    for name, layer in model.model.named_modules(prefix="model"):
        if isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(
                lambda _, x, name=name: largest.setdefault(name, []).append(x[0].abs().max())
            )
    batches = [{"input_ids": tokens[:1]}, {"input_ids": tokens[1:]}, {"input_ids": tokens[:, :9]}]
    for batch in batches:
        model(**batch)
    wanted = {f"site:{name}/dot_general.lhs": max(values).item() for name, values in largest.items()}
    recipe = rp.calibrate(model, batches, "fp8")
    got = {at: float(format.partition("amax=")[2]) for at, format in recipe.items() if at.startswith("site:")}
    assert got == pytest.approx(wanted, rel=1e-4)
    assert 0 < error(rp.jit(model, recipe=recipe)(tokens[:, :20]).logits, model(tokens[:, :20]).logits) < 0.3


@pytest.mark.parametrize("is_held", [False, True])
def test_a_module_that_layers_share_is_named_within_each(is_held):
    shared = torch.nn.Tanh()

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act = shared if is_held else None

        def forward(self, x):
            return shared(x)

    x = torch.linspace(-2, 2, 64)
    model = torch.nn.Sequential(Layer(), Layer())
    got = rp.jit(model, round="bf16", round_at="op:tanh & in:1" + ".act" * is_held)(x)
    assert torch.equal(got, rp.jit(model)(x).bfloat16().float())
