"""The size that a study reports for each candidate is that of the model's checkpoint."""

import copy

import jax
import jax.numpy as jnp
import pytest
import safetensors.torch
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from torch import nn

import rp_mlir as rp
from tools import normal

TOKENS = torch.arange(12).reshape(2, 6)
INT4 = {"weights": "int4+scale=row"}


def sizes(model, *arguments, **options):
    data = rp.sweep(model, *arguments, **options).data
    return [data["reference_weight_bytes"], *(result["weight_bytes"] for result in data["results"])]


def saved_bytes(model, path):
    safetensors.torch.save_model(model, path / "model.safetensors")
    tensors = safetensors.torch.load_file(path / "model.safetensors")
    # compressed-tensors adds the shape of each packed weight, which is a header's kind of data.
    return sum(x.nbytes for name, x in tensors.items() if not name.endswith("weight_shape"))


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 128), nn.LayerNorm(128)
        self.up, self.down, self.unused = nn.Linear(128, 256), nn.Linear(256, 128), nn.Linear(3, 5)
        self.lm_head = nn.Linear(128, 50, bias=False)
        self.lm_head.weight = self.embed.weight
        self.register_buffer("saved", torch.ones(128))
        self.register_buffer("table", torch.ones(1000, 128), persistent=False)

    def forward(self, tokens):
        x = self.embed(tokens) * self.saved + self.table[:6]
        for _ in range(2):
            x = x + self.down(self.up(self.norm(x)).relu())
        return self.lm_head(x)


@pytest.mark.parametrize(
    ("recipe", "scheme"),
    [
        ("w4a16", "W4A16"),
        ({"weights": "int4+scale=128+zero_point", "head": None}, "W4A16_ASYM"),
        ("w8a8", "W8A8"),
        ("fp8", "FP8_DYNAMIC"),
        ("fp8_block", "FP8_BLOCK"),
        ("w4a4_mxfp4", "MXFP4A16"),
        ("w4a4_nvfp4", "NVFP4A16"),
    ],
)
def test_a_recipe_has_the_size_of_its_compressed_tensors_checkpoint(recipe, scheme, tmp_path):
    model = Language().requires_grad_(False)
    packed = copy.deepcopy(model)
    apply_quantization_config(packed, QuantizationConfig(config_groups={scheme: ["up", "down"]}))
    for name, x in packed.named_parameters():
        if name.endswith("scale"):
            x.data.fill_(1)
    ModelCompressor.from_pretrained_model(packed).compress_model(packed)
    assert sizes(model, TOKENS, recipes=[recipe]) == [saved_bytes(model, tmp_path), saved_bytes(packed, tmp_path)]


@pytest.mark.parametrize("shares_only_memory", [False, True])
def test_a_tied_head_is_a_second_copy_only_if_it_is_rounded_differently(shares_only_memory):
    model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50, bias=False)).requires_grad_(False)
    model[1].weight = nn.Parameter(model[0].weight.data, False) if shares_only_memory else model[0].weight
    table = 50 * 16
    wanted = [4 * table, 2 * table, 4 * table + table // 2 + 4 * 50]
    assert sizes(model, TOKENS, formats=["bf16"], recipes=[INT4]) == wanted


def test_a_model_in_bf16_keeps_its_type_where_a_format_is_no_narrower():
    model, x = nn.Linear(20, 8).bfloat16().requires_grad_(False), torch.ones(2, 20).bfloat16()
    recipes = [{"weights": name} for name in ("f32", "int3+scale=8", "int8+scale=row+amax=1", "int8+scale=tensor")]
    # A row of 20 has three groups of up to 8. The bias takes 16 bytes.
    assert sizes(model, x, recipes=recipes) == [336, 336, 60 + 4 * 3 * 8 + 16, 160 + 4 + 16, 160 + 4 + 16]


def test_slices_and_norms_of_weights():
    attention, x = nn.MultiheadAttention(16, 2, bias=False).eval().requires_grad_(False), torch.ones(3, 2, 16)
    assert sizes(attention, x, x + 1, x + 2, recipes=[INT4]) == [4 * 4 * 256, 4 * (128 + 4 * 16)]
    # The norm's 8 gains stay in f32.
    convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 8, 3, bias=False)).requires_grad_(False)
    assert sizes(convolution, x, recipes=[INT4]) == [4 * 48 + 32, 24 + 4 * 8 + 32]


def test_a_module_that_gives_only_its_structure_is_not_counted():
    model = nn.Linear(16, 16, bias=False)

    def call(weights, x):
        return torch.func.functional_call(model, weights, x)

    found = sizes(call, {"weight": torch.ones(16, 16)}, torch.ones(2, 16), recipes=[INT4], weight_argnums=0)
    assert found == [4 * 256, 128 + 4 * 16]


def test_jax_weights_in_a_loop_a_batch_and_a_closure():
    stack, x = normal(3, 16, 16), normal(4, 16)

    def scanned(stack, x):
        return jax.lax.scan(lambda x, w: (x @ w, None), x, stack)[0]

    def batched(w, x):
        return x.reshape(2, 2, 16) @ jnp.broadcast_to(w, (2, 16, 16))

    one = [4 * 256, 128 + 4 * 16]
    assert sizes(scanned, stack, x, recipes=[INT4], weight_argnums=0) == [3 * size for size in one]
    assert sizes(batched, stack[0], x, recipes=[INT4], weight_argnums=0) == one
    assert sizes(lambda x: x @ stack[0], x, recipes=[INT4]) == one


def test_the_reports_give_megabytes():
    model, x = nn.Linear(500, 500, bias=False).requires_grad_(False), torch.ones(2, 500)
    report = rp.sweep(model, x, choices={"half": {"weights": "bf16"}}, search=0.1)
    rows = {line.split()[0]: line.split()[1:4] for line in report.text.splitlines()[2:5]}
    assert rows == {"reference": ["-", "-", "1"], "half": ["16", "16", "0.5"], "search": ["-", "16", "0.5"]}
    assert "size (MB)" in report.html and report.data["search"]["weight_bytes"] == 500_000
    report = rp.sweep(model, x, exponent=[8], mantissa=[7], search=0.1)
    assert "the weights take 0.5 MB instead of 1 MB" in report.text


def test_there_is_no_size_without_weights_or_in_training():
    w, x = normal(8, 8), normal(4, 8)
    for report in (
        rp.sweep(lambda w, x: x @ w + w[0], w, x, formats=["bf16"]),
        rp.sweep(lambda x: x * w[0], x, formats=["bf16"]),
        rp.sweep(jax.grad(lambda w, x: jnp.sin(x @ w).sum()), w, x, recipes=["bf16_training"], weight_argnums=0),
    ):
        assert report.data["reference_weight_bytes"] is None and report.data["results"][0]["weight_bytes"] is None
        assert "MB" not in report.text
