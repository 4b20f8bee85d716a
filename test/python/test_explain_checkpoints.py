"""`rp.explain` of a quantized model against its reference: what each layer costs, and the planted faults."""

import copy

import pytest
import torch

import rp_mlir as rp
from quantized_checkpoints import (
    ATTENTION,
    DOWN,
    E2M1,
    TOKENS,
    compress,
    compressed_config,
    edit_tensors,
    encode,
    scheme,
    tensors_in,
    tiny,
)
from tiny_checkpoints import edit_config

FAULTS = "fused_scales", "exceeded_scale", "invalid_scale", "quantized_router"
MLP = "model.layers.0.mlp"
CACHE = {"kv_cache_scheme": {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}}
STATIC_INT8 = {"inputs": {"dynamic": False, "strategy": "tensor", "observer": "minmax"}}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def divergence(model, reference):
    own, theirs = (f(TOKENS).logits.double().log_softmax(-1) for f in (model, reference))
    return float((theirs.exp() * (theirs - own)).sum(-1).mean())


def with_weights(model, source, layers):
    """Returns a copy of `model` in which these layers have the weights of `source`."""
    swapped = copy.deepcopy(model)
    for name in layers:
        swapped.get_submodule(name).weight.copy_(source.get_submodule(name).weight)
    return swapped


def with_rounded_layers(model):
    """Rounds each row of each projection to 4 bits."""
    rounded = copy.deepcopy(model)
    for name, layer in rounded.named_modules():
        if name.endswith("_proj"):
            step = layer.weight.abs().amax(1, keepdim=True) / 7
            layer.weight.copy_((layer.weight / step).round() * step)
    return rounded


def faults_in(report):
    return [(each["kind"], each["layer"]) for each in report.data["findings"] if each["kind"] in FAULTS]


def assert_named_first(report, kind, layer, cause):
    assert faults_in(report) == [(kind, layer)] and report.data["findings"][0]["kind"] == kind
    for text in (report.text, report.data["text"]):
        assert text.startswith(report.data["findings"][0]["text"])
        assert text.index(layer) == text.index("model.") and cause in text.splitlines()[0]
    assert cause in report.html


@pytest.mark.parametrize("kind", ["module", "jit", "loaded"])
def test_each_layer_s_cost_is_that_of_swapping_it_by_hand(tmp_path, kind):
    model = tiny(num_hidden_layers=2)
    candidate = plain = with_rounded_layers(model)
    if kind == "jit":
        candidate = rp.jit(model, recipe={"weights & !in:lm_head": "int4+scale=row"})
    elif kind == "loaded":
        candidate = rp.load(compress(tmp_path, scheme("W4A16", group_size=32), model=tiny(num_hidden_layers=2)))
        for name, layer in plain.named_modules():
            if name.endswith("_proj"):
                layer.weight.copy_(candidate.get_submodule(name).weight[:])
    report = rp.explain(candidate, TOKENS, reference=model)
    layers = [name for name, _ in model.named_modules() if name.endswith("_proj")]
    expected = {name: divergence(with_weights(model, plain, [name]), model) for name in layers}
    ranking = report.data["ranking"]
    assert [each["layer"] for each in ranking] == sorted(layers, key=expected.get, reverse=True)
    assert {each["layer"]: each["kl"] for each in ranking} == pytest.approx(expected, rel=1e-3)
    assert {each["layer"]: each["kl"] for each in report.data["layers"] if each["kl"]} == pytest.approx(
        expected, rel=1e-3
    )
    table = report.text[report.text.index("Layers, by what each costs") :]
    assert report.data["worst_layer"] == ranking[0]["layer"] == table.splitlines()[2].split()[0]
    assert report.data["kl"] == pytest.approx(divergence(plain, model), rel=1e-3)
    assert not faults_in(report)


def test_a_model_without_logits_is_ranked_by_its_error():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8))
    x, recipe = torch.randn(8, 32), {"weights & in:0": "int3+scale=row", "weights & in:2": "int8+scale=row"}
    reference = rp.jit(model, recipe={"weights & in:0": "int3+scale=row"})
    data = rp.explain(rp.jit(model, recipe=recipe), x, reference=reference).data
    error = float((rp.jit(model, recipe=recipe)(x) - reference(x)).norm() / reference(x).norm())
    assert [(each["layer"], each["kl"]) for each in data["ranking"]] == [("2", None), ("0", None)]
    assert [each["output_error"] for each in data["ranking"]] == pytest.approx([error, 0], rel=1e-4)
    assert rp.explain(model, x, recipe=recipe, reference=model, rank_layers=False).data["ranking"] == []


def test_rescaled_layers_are_measured_with_those_that_undo_the_rescaling():
    model, smooth = tiny(), tiny()
    block = smooth.model.layers[0]
    attention, mlp = block.self_attn, block.mlp
    for source, users in (
        (block.input_layernorm, (attention.q_proj, attention.k_proj, attention.v_proj)),
        (block.post_attention_layernorm, (mlp.gate_proj, mlp.up_proj)),
        (mlp.up_proj, (mlp.down_proj,)),
    ):
        factors = (torch.randn(len(source.weight)) / 3).exp()
        source.weight.div_(factors.view(-1, *[1] * (source.weight.ndim - 1)))
        for user in users:
            user.weight.mul_(factors)
    rounded = with_rounded_layers(smooth)
    data = rp.explain(rounded, TOKENS, reference=model).data
    groups = [[f"{ATTENTION}.{x}_proj"] for x in "qkvo"] + [[f"{MLP}.gate_proj"], [f"{MLP}.up_proj", DOWN]]
    expected = {x: divergence(with_weights(smooth, rounded, group), model) for group in groups for x in group}
    assert {each["layer"]: each["kl"] for each in data["layers"] if each["kl"]} == pytest.approx(expected, rel=1e-3)
    assert max(each["own_error"] for each in data["layers"]) < 0.3


def test_a_damaged_norm_is_not_taken_for_a_rescaled_one():
    model, norm = tiny(), "model.layers.0.input_layernorm"
    damaged = with_rounded_layers(model)
    damaged.get_submodule(norm).weight.mul_(torch.rand(64) * 2)
    first = rp.explain(damaged, TOKENS, reference=model).data["ranking"][0]
    assert (first["layer"], first["measured_with"]) == (norm, [])
    assert first["kl"] == pytest.approx(divergence(with_weights(model, damaged, [norm]), model), rel=1e-3)


def test_layers_that_undo_each_other_get_no_cost():
    model, shuffled, order = tiny(), tiny(), torch.randperm(128)
    mlp = shuffled.model.layers[0].mlp
    for layer, dim in ((mlp.gate_proj, 0), (mlp.up_proj, 0), (mlp.down_proj, 1)):
        layer.weight.copy_(layer.weight.index_select(dim, order))
    report = rp.explain(shuffled, TOKENS, reference=model)
    assert (report.data["ranking"], len(report.data["unranked"])) == ([], 3)
    assert "other layers undo what it changes" in report.text


def times(factor, index=...):
    def change(x):
        changed = x.float()
        changed[index] *= factor
        return changed.to(x.dtype)

    return change


def explained(folder, model=None, **changes):
    tensors = tensors_in(folder)
    edit_tensors(folder, {name: change(tensors[name]) for name, change in changes.items()})
    return rp.explain(rp.load(folder), TOKENS, reference=tiny() if model is None else model)


@pytest.mark.parametrize(
    ("preset", "settings", "config"), [("NVFP4", {}, {}), ("FP8", {}, CACHE), ("W8A8", STATIC_INT8, {})]
)
def test_a_healthy_checkpoint_has_no_fault(tmp_path, preset, settings, config):
    report = explained(compress(tmp_path, scheme(preset, **settings), **config))
    assert not faults_in(report)
    assert len(report.data["ranking"]) == 7 + bool(config)
    assert not any(each["measured_with"] for each in report.data["ranking"])


@pytest.mark.parametrize(
    ("preset", "settings", "tensor", "change", "kind", "cause"),
    [
        ("NVFP4", {}, f"{ATTENTION}.k_proj.weight_global_scale", times(4), "fused_scales", "disagrees"),
        ("NVFP4", {}, f"{MLP}.up_proj.weight_global_scale", times(4), "fused_scales", "disagrees"),
        ("NVFP4", {}, f"{MLP}.gate_proj.weight_global_scale", times(1 / 4), "fused_scales", "disagrees"),
        ("NVFP4", {}, f"{DOWN}.input_global_scale", times(16), "exceeded_scale", "of their blocks are clipped"),
        ("NVFP4", {}, f"{ATTENTION}.k_proj.input_global_scale", times(8), "exceeded_scale", "exceed"),
        ("FP8", {}, f"{ATTENTION}.o_proj.input_scale", times(1 / 64), "exceeded_scale", "exceed"),
        ("FP8", {}, f"{ATTENTION}.v_proj.input_scale", times(1 / 64), "exceeded_scale", "exceed"),
        ("W8A8", STATIC_INT8, f"{DOWN}.input_scale", times(1 / 8), "exceeded_scale", "exceed"),
        ("FP8", {}, f"{ATTENTION}.k_proj.weight_scale", times(torch.nan), "invalid_scale", "not finite"),
        ("FP8", {}, f"{DOWN}.input_scale", times(0), "invalid_scale", "is zero"),
        ("NVFP4", {}, f"{DOWN}.weight_scale", times(0, (3, 2)), "invalid_scale", "1 of its 512 scales is 0"),
        ("W4A16", {"group_size": 32}, f"{DOWN}.weight_scale", times(torch.inf, 5), "invalid_scale", "4 of its 256"),
    ],
)
def test_a_planted_scale(tmp_path, preset, settings, tensor, change, kind, cause):
    report = explained(compress(tmp_path, scheme(preset, **settings)), **{tensor: change})
    assert_named_first(report, kind, tensor.rpartition(".")[0], cause)
    if kind == "fused_scales":
        first, fused = report.data["ranking"][0], report.data["findings"][0]["fused_layers"]
        assert first["layer"] == tensor.rpartition(".")[0] and {first["layer"], *first["measured_with"]} == set(fused)


@pytest.mark.parametrize(
    ("factor", "kind", "cause"),
    [(1 / 16, "exceeded_scale", "exceed their static scale (v_scale)"), (0, "invalid_scale", "its v_scale is 0")],
)
def test_a_planted_scale_of_the_cache(tmp_path, factor, kind, cause):
    report = explained(compress(tmp_path, scheme("FP8"), **CACHE), **{f"{ATTENTION}.v_scale": times(factor)})
    assert_named_first(report, kind, ATTENTION, cause)
    assert report.data["worst_layer"] == ATTENTION


def test_two_layers_that_were_each_quantized_rightly_are_both_named(tmp_path):
    changes = {f"{MLP}.up_proj.weight_global_scale": times(1 / 4), f"{MLP}.up_proj.weight_scale": times(1 / 4)}
    first = explained(compress(tmp_path, scheme("NVFP4")), **changes).data["findings"][0]
    assert (first["kind"], first["layer"]) == ("fused_scales", f"{MLP}.up_proj")
    assert f"fused layers {MLP}.gate_proj and {MLP}.up_proj disagree" in first["text"]


def test_the_zeros_that_follow_from_a_nan_are_no_finding(tmp_path):
    folder = compress(tmp_path, scheme("W8A8", **STATIC_INT8))
    report = explained(folder, **{f"{ATTENTION}.o_proj.input_scale": times(torch.nan)})
    assert [each["kind"] for each in report.data["findings"]] == ["invalid_scale"]


def test_tokens_that_go_to_another_expert_are_no_finding():
    class Mixture(torch.nn.Module):
        def forward(self, scores, x):
            return torch.where(scores.topk(1).indices == 1, x, 0).sum(-1)

    # The rounded scores tie, and then the first expert wins.
    data = rp.explain(Mixture(), torch.tensor([[1, 1.001]] * 8), torch.ones(8, 4), round="bf16", round_at="inputs").data
    assert data["error"] == 1 and data["findings"] == []


def test_weights_that_are_zero_may_have_a_scale_of_zero(tmp_path):
    model, folder = tiny(), compress(tmp_path, scheme("W4A16", group_size=32))
    model.get_submodule(DOWN).weight[5] = 1e-12
    assert not faults_in(explained(folder, model, **{f"{DOWN}.weight_scale": times(0, 5)}))


def test_a_calibrated_recipe_that_the_data_exceed():
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 8)), torch.randn(64, 32)
    recipe = rp.calibrate(model, batches=[x], recipe={"activations": "int8+scale=tensor"})
    assert not faults_in(rp.explain(model, x, recipe=recipe))
    report = rp.explain(model, 4 * x, recipe=recipe)
    assert faults_in(report) == [("exceeded_scale", "0")] and "reach 4 times the range" in report.text


def test_a_recipe_that_rounds_a_router():
    sizes = {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "num_key_value_heads": 1}
    model = tiny("Qwen2MoeForCausalLM", num_experts=3, num_experts_per_tok=2, **sizes)
    report = rp.explain(model, TOKENS, recipe={"weights": "int8+scale=row"})
    assert faults_in(report) == [("quantized_router", f"{MLP}.gate")]


def test_the_other_studies_take_a_loaded_model(tmp_path):
    loaded = rp.load(compress(tmp_path, scheme("FP8")))
    assert "give the original model as the reference" in rp.explain(loaded, TOKENS, recipe={"kv": "f16"}).text
    recipe = {"kv": "int4+scale=row"}
    report = rp.sweep(loaded, batches=[TOKENS], metric="kl", choices={"kv": recipe}, search=1.0)
    expected = divergence(rp.jit(loaded, recipe=recipe), rp.jit(loaded))
    assert report.data["results"][0]["metric"] == pytest.approx(expected, rel=1e-6)
    assert report.data["search"]["metric"] == pytest.approx(expected, rel=1e-6)
    assert len(rp.calibrate(loaded, batches=[TOKENS], recipe={"kv": "int8+scale=tensor"})) == 3


MIXTURES = {
    "MixtralForCausalLM": {"num_local_experts": 3},
    "Qwen3MoeForCausalLM": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}


@pytest.mark.parametrize("architecture", MIXTURES)
@pytest.mark.parametrize("has_router", [False, True])
def test_a_quantized_router(tmp_path, architecture, has_router):
    def int8(x):
        scale = x.abs().amax(1, keepdim=True) / 127
        codes = (x / scale).round().to(torch.int8)
        return {"weight": codes, "weight_scale": scale}, codes * scale

    model = tiny(architecture, num_key_value_heads=1, **MIXTURES[architecture])
    config = {"quant_method": "compressed-tensors", "format": "int-quantized", "quantization_status": "compressed"}
    config |= {"config_groups": {"all": scheme("W8A8", ["Linear", "re:.*gate$"])}, "ignore": ["lm_head"]}
    encode(tmp_path, config, int8, model, ("_proj", ".w1", ".w2", ".w3", *[".gate"] * has_router))
    report = rp.explain(rp.load(tmp_path), TOKENS, reference=model)
    costs = {each["layer"]: each["measured_with"] for each in report.data["ranking"]}
    # The reference holds all its experts in one layer, so they are measured together.
    assert sorted(map(len, costs.values())) == [0] * (4 + has_router) + [8]
    if has_router:
        assert_named_first(report, "quantized_router", f"{MLP}.gate", "is quantized")
    else:
        assert not faults_in(report)


def nvfp4_mixture(folder, architecture):
    """Returns the original, and the names of an expert's gate, up and down projections in the checkpoint."""

    def encoder(x):
        global_scale = torch.tensor(448 * 6 / 0.6)
        blocks = x.unflatten(1, (-1, 16))
        scales = (blocks.abs().amax(-1) / 6 * global_scale).to(torch.float8_e4m3fn)
        codes = ((blocks * global_scale / scales.float()[..., None]).flatten(1)[..., None] - E2M1).abs().argmin(-1)
        tensors = {"weight_packed": (codes[:, ::2] | codes[:, 1::2] << 4).byte(), "weight_scale": scales}
        return tensors | {"weight_global_scale": global_scale, "input_global_scale": torch.tensor(500.0)}, None

    model = tiny(architecture, num_key_value_heads=1, **MIXTURES[architecture])
    encode(folder, compressed_config("NVFP4", "nvfp4-pack-quantized"), encoder, model)
    names = ("w1", "w3", "w2") if architecture == "MixtralForCausalLM" else ("gate_proj", "up_proj", "down_proj")
    return model, [f"experts.2.{name}" for name in names]


def in_file(folder, layer, part):
    return next(name for name in tensors_in(folder) if name.endswith(f"{layer}.{part}"))


@pytest.mark.parametrize(("architecture", "position"), [("MixtralForCausalLM", 1), ("Qwen3MoeForCausalLM", 2)])
def test_the_damaged_expert_is_named(tmp_path, architecture, position):
    model, layers = nvfp4_mixture(tmp_path, architecture)
    damaged = layers[position]
    changes = {in_file(tmp_path, damaged, "weight_scale"): lambda x: (x.float() * 3).clamp(max=448).to(x.dtype)}
    report = explained(tmp_path, model, **changes)
    assert report.data["worst_layer"] == f"{MLP}.{damaged}" and not faults_in(report)


@pytest.mark.parametrize(("position", "factor"), [(0, 4), (0, 1 / 4), (1, 4), (1, 1 / 4)])
def test_a_planted_global_scale_of_an_expert(tmp_path, position, factor):
    model, layers = nvfp4_mixture(tmp_path, "Qwen3MoeForCausalLM")
    report = explained(tmp_path, model, **{in_file(tmp_path, layers[position], "weight_global_scale"): times(factor)})
    assert_named_first(report, "fused_scales", f"{MLP}.{layers[position]}", "disagrees")


def test_a_layer_that_computes_another_function(tmp_path):
    edit_config(compress(tmp_path, scheme("W8A8")), hidden_act="relu")
    data = explained(tmp_path).data
    assert data["worst_layer"] == f"{MLP}.act_fn" and data["findings"] == []
    assert data["ranking"][0]["kl"] == pytest.approx(divergence(tiny(hidden_act="relu"), tiny()), rel=1e-3)


def test_a_path_is_no_model(tmp_path):
    for reference in (tmp_path, "someone/model"):
        with pytest.raises(rp.Error, match=r"is not a model or a program\. Open a checkpoint with rp\.load"):
            rp.explain(tiny(), TOKENS, reference=reference)
