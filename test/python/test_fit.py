"""`rp.fit`: its methods against NumPy's statement of them, and the data that it must handle."""

import copy
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import rp_mlir as rp
from torch_models import language_model, same, tokens, transformer

FORMATS = [
    "int4+scale=32+top=7.5",
    "int3+scale=row",
    "int4+scale=24+zero_point+scale_type=f16",
    "uint8+scale=tensor+zero_point",
    "int12+scale=16+zero_point",
    "f8E4M3FN+scale=16x8",
    "f8E5M2+scale=tensor",
    "e3m2+scale=row+ceil_scale",
    "nvfp4",
    "nvfp4+global_scale",
    "mxfp4+round_scale",
    "mxfp6_e2m3",
    "mxfp8_e4m3",
    "mxint8",
    "nf4+scale=64",
]
INT4 = {"weights": "int4+scale=16", "head, routers, in:lm_head": {"round": None, "optional": True}}
pytestmark = pytest.mark.filterwarnings("ignore:.*got fewer tokens")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def mlp(*widths):
    torch.manual_seed(0)
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).eval()


def correlated(rows, width, seed=0):
    """Inputs with a few strong directions, and channels of different sizes."""
    fixed, own = torch.Generator().manual_seed(100), torch.Generator().manual_seed(seed)
    mixing, sizes = torch.randn(8, width, generator=fixed), torch.randn(width, generator=fixed).exp()
    return (torch.randn(rows, 8, generator=own) @ mixing + 0.5 * torch.randn(rows, width, generator=own)) * sizes


def error(model, other, x):
    return float((other(x) - model(x)).norm() / model(x).norm())


def weights_of(model):
    return [x.weight.data for x in model.modules() if hasattr(x, "stored")]


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_rounds_to_nearest_as_a_recipe_does_and_gains_from_a_fit(format):
    model, batches, x = mlp(96, 40), correlated(1024, 96).chunk(2), correlated(256, 96, seed=1)
    nearest = rp.fit(model, batches, {"weights": format}, "nearest")
    assert nearest[0].weight.data.equal(rp.round(model[0].weight, format))
    assert error(model, rp.fit(model, batches, {"weights": format}), x) < 0.85 * error(model, nearest, x)


def gptq_in_numpy(weight, x, ideal, scales):
    """The paper's form, with the inverse of the Hessian."""
    hessian = x.T @ x
    diagonal = np.diag(hessian)
    damping = (0.01 + x.shape[1] / len(x)) * (diagonal + 4 * np.sort(diagonal[diagonal > 0])[(diagonal > 0).sum() // 2])
    inverse = np.linalg.inv(hessian + np.diag(damping))
    wanted = weight + weight @ (ideal - x).T @ x @ inverse
    scales = scales(wanted)
    for column in np.argsort(diagonal, kind="stable")[::-1]:
        rounded = np.clip(np.round(wanted[:, column] / scales), -8, 7) * scales
        wanted -= np.outer(wanted[:, column] - rounded, inverse[column] / inverse[column, column])
        inverse -= np.outer(inverse[:, column], inverse[column]) / inverse[column, column]
        wanted[:, column] = rounded
    return wanted


def test_gptq_fits_each_layer_on_quantized_inputs_toward_the_original_outputs():
    model, x = mlp(70, 300, 24, 40), correlated(1500, 70)
    fitted = rp.fit(model, x.split(400), {"weights": "int4+scale=row"}, "gptq")
    for number in (0, 2, 4):
        given = (each.double().numpy() for each in (model[number].weight, fitted[:number](x), model[:number](x)))
        wanted = gptq_in_numpy(*given, lambda weight: np.abs(weight).max(1) / 7)
        # A rounding that is nearly a tie may go either way, and changes the rest of its row.
        assert np.isclose(fitted[number].weight.data, wanted, rtol=1e-3, atol=1e-6).all(1).mean() > 0.9


def test_clip_has_less_weighted_error_in_every_group():
    model, x = mlp(64, 48), correlated(512, 64)

    def errors(method):
        fitted = rp.fit(model, [x], {"weights": "int4+scale=16"}, method)
        return ((fitted[0].weight.data - model[0].weight).square() * x.square().sum(0)).view(48, 4, 16).sum(-1)

    clipped, nearest = errors("clip"), errors("nearest")
    assert (clipped <= nearest * 1.0001).all() and clipped.sum() < 0.6 * nearest.sum()


@pytest.mark.parametrize(
    ("name", "settings", "changed"),
    [
        ("Llama", {}, {"input_layernorm", "post_attention_layernorm", "q_proj", "o_proj", "v_proj", "down_proj"}),
        ("Gemma", {}, {"input_layernorm", "post_attention_layernorm", "o_proj", "down_proj"}),
        ("Phi3", {}, {"input_layernorm", "qkv_proj", "o_proj", "down_proj"}),
        ("GPT2", {}, {"ln_1", "ln_2", "c_attn", "c_proj", "c_fc"}),
        ("OPT", {"ffn_dim": 64, "word_embed_proj_dim": 64}, {"self_attn_layer_norm", "out_proj", "fc2"}),
        ("Qwen2", {"tie_word_embeddings": True}, {"input_layernorm", "o_proj"}),
        ("Mixtral", {"num_local_experts": 2}, {"post_attention_layernorm", "gate"}),
        ("Olmo2", {}, {"o_proj", "down_proj"}),
    ],
)
def test_factors_fold_into_any_architecture_and_keep_its_function(name, settings, changed):
    model = language_model(name, **settings)
    for x in model.parameters():
        x += 0.2 * torch.randn_like(x) * (x.ndim == 1)
    with pytest.warns(UserWarning, match="rp.save will refuse"):
        fitted = rp.fit(model, [tokens(4, 24)], INT4 | {"weights": "int16+scale=row"}, "smoothquant")
    x = tokens(2, 12, seed=1)
    torch.testing.assert_close(rp.jit(fitted)(x).logits, model(x).logits, rtol=0, atol=0.01)
    own = dict(model.named_modules())
    found = {
        path.rpartition(".")[2]
        for path, layer in fitted.named_modules()
        if hasattr(layer, "weight") and path in own and not layer.weight.data.allclose(own[path].weight, atol=0.01)
    }
    assert changed <= found and not found & {"embed_tokens", "wte", "norm", "lm_head"}


def test_no_factor_folds_into_a_value_that_something_else_reads():
    class Leaky(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 8)

        def forward(self, x):
            x = self.norm(x)
            return self.linear(x) + x[:, :8].sin()

    model = Leaky().eval()
    factors = rp.fit(model, [correlated(64, 16)], {"weights": "int8+scale=row"}, "smoothquant").norm.weight
    assert (factors[:8] == 1).all() and (factors[8:] != 1).all()


@pytest.mark.parametrize(("method", "recipe"), [("awq", {"weights": "int3+scale=32"}), ("smoothquant", "w8a8")])
def test_smoothing_helps_where_a_few_channels_are_large(method, recipe):
    model = nn.Sequential(nn.LayerNorm(64), *mlp(64, 64)).eval()
    model[0].weight[::16] = 30
    batches, x = [torch.randn(256, 64)], torch.randn(256, 64)
    smoothed, nearest = (error(model, rp.fit(model, batches, recipe, each), x) for each in (method, "nearest"))
    assert smoothed < 0.7 * nearest


def test_static_scales_are_those_of_calibrate():
    model, batches, fp8 = language_model("Llama"), [tokens(2, 16), tokens(1, 9)], "f8E4M3FN+scale=tensor"
    recipe = {"weights, activations": fp8, "kv": fp8, "in:lm_head": None}
    amaxes = {
        at: float(x.partition("amax=")[2]) for at, x in rp.calibrate(model, batches, recipe).items() if "site:" in at
    }
    for each in (recipe, rp.calibrate(model, batches, recipe)):
        layer = rp.fit(model, batches, each).model.layers[1]
        found = layer.mlp.down_proj.stored.input_scale, layer.self_attn.stored_cache.k_scale
        names = "mlp.down_proj/dot_general.lhs", "self_attn/dot_general.rhs"
        assert [448 * float(x) for x in found] == pytest.approx([amaxes[f"site:model.layers.1.{x}"] for x in names])


def test_the_model_is_left_alone_and_the_copy_is_its_own():
    model = language_model("Llama", tie_word_embeddings=True).requires_grad_()
    before, x = copy.deepcopy(model.state_dict()), tokens(1, 8)
    fitted = rp.fit(model, [tokens(4, 32)], {"weights": "int4+scale=32"}, ["awq", "gptq"])
    assert (
        all(y.equal(before[name]) for name, y in model.state_dict().items())
        and before.keys() == model.state_dict().keys()
    )
    assert all(y.requires_grad for y in model.parameters()) and model.lm_head.weight is model.model.embed_tokens.weight
    wanted = fitted(x).logits
    for y in model.parameters():
        y.zero_()
    same(fitted(x).logits, wanted)
    assert rp.compare(language_model("Llama"), {"mine": fitted}, batches=[x], metric="kl").data["results"][0]["metric"]


def test_padding_and_the_cut_into_batches_change_nothing():
    model, texts = language_model("Llama"), [tokens(1, 9 + 5 * i, seed=i) for i in range(4)]
    padded = nn.utils.rnn.pad_sequence([x[0] for x in texts], batch_first=True)
    together = rp.fit(model, iter([{"input_ids": padded, "attention_mask": (padded > 0).long()}]), INT4)
    for got, wanted in zip(weights_of(together), weights_of(rp.fit(model, texts, INT4)), strict=True):
        same(got, wanted)


def test_the_number_of_threads_changes_nothing():
    script = """import torch, rp_mlir as rp
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(300, 400), torch.nn.ReLU(), torch.nn.Linear(400, 64))
fitted = rp.fit(model, [torch.randn(1500, 300)], {"weights": "int4+scale=20"}, ["awq", "clip", "gptq"])
print(fitted[2].stored.codes.tolist(), fitted[2].stored.scales.tolist())"""
    environments = (os.environ | {"OMP_NUM_THREADS": count, "PYTHONPATH": os.pathsep.join(sys.path)} for count in "13")
    assert len({subprocess.check_output([sys.executable, "-c", script], env=each) for each in environments}) == 1


def test_a_singular_hessian_and_channels_of_zeros():
    model, x = mlp(32, 16), correlated(8, 32)
    x[:, ::3], model[0].weight[2], model[0].weight[:, :16] = 0, 0, 0
    with pytest.warns(UserWarning, match="'0' got fewer tokens than it has inputs"):
        fitted = rp.fit(model, [x], {"weights": "int4+scale=16"}, ["awq", "clip", "gptq"])
    weight = fitted[0].weight.data
    assert (weight[2] == 0).all() and (fitted[0].stored.scales > 0).all()
    # An input that was 0 may not stay so.
    torch.testing.assert_close(weight[:, ::3], model[0].weight[:, ::3], rtol=0, atol=0.05)


def test_an_expert_without_tokens_is_rounded_to_nearest():
    model = language_model("Mixtral", num_hidden_layers=1, num_local_experts=4)
    with pytest.warns(UserWarning, match=r"experts\.\d\.gate_proj.* and 3 more layers got no token"):
        fitted = rp.fit(model, [tokens(1, 1)], INT4)
    experts = model.model.layers[0].mlp.experts
    nearest = [
        rp.round(experts.down_proj[i], "int4+scale=16").equal(each.down_proj.weight.data)
        for i in range(4)
        for each in [fitted.model.layers[0].mlp.experts.get_submodule(str(i))]
    ]
    assert sum(nearest) == 2


class Interrupted(list):
    """Stands for standard error, and presses Ctrl-C once the journal has some files."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, text):
        if len(list(self.folder.glob("weight*"))) >= 5 and "fitting" in text:
            raise KeyboardInterrupt

    def flush(self):
        pass


def test_a_fit_resumes_after_an_interruption(tmp_path, monkeypatch):
    model, batches, folder = language_model("Llama"), [tokens(4, 32)], tmp_path / "state"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stderr", Interrupted(folder))
        patch.setattr("rp_mlir._core.progress._INTERVAL", 0)
        rp.fit(model, batches, INT4, ["awq", "gptq"], resume=folder, progress=True)
    times = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    assert 5 < len(times) < 15
    resumed = rp.fit(model, batches, INT4, ["awq", "gptq"], resume=folder)
    assert all(file.stat().st_mtime_ns == time for file, time in times.items())
    same(resumed(batches[0]).logits, rp.fit(model, batches, INT4, ["awq", "gptq"])(batches[0]).logits)
    for other in ([tokens(4, 32, seed=1)], INT4, ["awq", "gptq"]), (batches, INT4, "gptq"):
        with pytest.raises(rp.Error, match="holds a fit with another model"):
            rp.fit(model, *other, resume=folder)
    with pytest.raises(rp.Error, match="resume must be a new folder"):
        rp.fit(model, batches, INT4, resume=tmp_path)


def test_a_convolution_is_named_and_left():
    model = transformer("ViTModel", image_size=8, patch_size=4)
    with pytest.warns(UserWarning, match="does not apply to 'embeddings.patch_embeddings.projection'"):
        fitted = rp.fit(model, [torch.randn(16, 3, 8, 8)], "w8a8")
    assert len(weights_of(fitted)) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "magic"}, "unknown method 'magic'"),
        ({"method": ["gptq", "awq"]}, "out of order"),
        ({"method": []}, "method must be"),
        ({"batches": []}, "at least one batch"),
        ({"batches": [torch.full((4, 8), torch.nan)]}, "give '0' an input that is not finite"),
        ({"batches": [torch.full((4, 8), 3e38)]}, "give '0' an input that is not finite"),
        ({"recipe": {"weights": "bf16"}}, "of the weight of '0' has no scale"),
        ({"recipe": {"weights": "q4_0"}}, "llama.cpp"),
        ({"recipe": {"weights": "int4+scale=8+stochastic"}}, "does not round to nearest"),
        ({"recipe": {"activations": "int8+scale=row"}}, "input of '0' but not its weight"),
        ({"recipe": {"weights": "int8+scale=row", "all": "bf16"}}, "give that rule to rp.jit"),
        ({"recipe": {"weights": None}}, "nothing to fit"),
        ({"recipe": {"contractions": "int8+scale=tensor+amax=3"}, "method": "awq"}, "fixes a scale of '0'"),
        ({"model": lambda x: x}, "takes a torch.nn.Module"),
        ({"must_be_savable": True}, "needs a transformers model"),
    ],
)
def test_errors(arguments, message):
    given = {"model": mlp(8, 8, 8), "batches": [torch.randn(16, 8)], "recipe": {"weights": "int4+scale=8"}}
    with pytest.raises(rp.Error, match=message):
        rp.fit(**given | arguments)


def test_a_weight_that_is_not_finite_is_named():
    model = mlp(8, 8, 8)
    model[2].weight[1, 1] = torch.inf
    with pytest.raises(rp.Error, match="the weight of '2' is not finite"):
        rp.fit(model, [torch.randn(16, 8)], {"weights": "int4+scale=8"})
