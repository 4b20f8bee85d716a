"""A loaded model has its original's structure, and works with rp's other functions."""

import copy
import json
import re

import pytest
import torch
import transformers
from torch.testing import assert_close

import quantized_checkpoints as q
import rp_mlir as rp
from quantized_checkpoints import ATTENTION, DOWN, TOKENS, X, scheme

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
W4A16 = scheme("W4A16", group_size=32)
FP8_CACHE = {"type": "float", "num_bits": 8, "strategy": "tensor"}


def with_float_weights(folder, weights, model):
    """Returns the model that transformers loads if the checkpoint has these weights."""
    model.save_pretrained(folder)
    q.edit_tensors(folder, {f"{layer}.weight": x for layer, x in weights.items()})
    return type(model).from_pretrained(folder)


def sites(model, **options):
    """Returns the class and the format of each operand of a dot."""
    rows = (re.split(r"\s{2,}", row) for row in str(rp.list_sites(model, TOKENS, **options)).splitlines()[1:])
    return {row[0]: (row[2], row[3]) for row in rows if row[0].endswith(("lhs", "rhs"))}


MODELS = {
    "biases and a tied head": lambda: q.tiny("Qwen2ForCausalLM", num_key_value_heads=1, tie_word_embeddings=True),
    "renamed experts": lambda: q.tiny("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=4),
    "a shared expert": lambda: q.tiny(
        "Qwen2MoeForCausalLM",
        num_key_value_heads=1,
        num_experts=3,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
    ),
    "an encoder": lambda: q.tiny("BertForSequenceClassification"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_results_of_its_decoded_weights(tmp_path, name):
    model = MODELS[name]()
    for key, x in model.named_parameters():
        if key.endswith("bias"):
            x.data.normal_()
    layers = ("_proj", ".w1", ".w2", ".w3", ".query", ".dense")
    weights = q.encode(tmp_path / "packed", GPTQ, q.gptq(is_shuffled=True), model, layers)
    loaded, expected = rp.load(tmp_path / "packed"), with_float_weights(tmp_path / "float", weights, model)
    assert {name: type(x) for name, x in expected.named_modules()}.items() <= {
        name: type(x) for name, x in loaded.named_modules()
    }.items()
    assert_close(loaded(TOKENS).logits, expected(TOKENS).logits)
    assert_close(rp.jit(copy.deepcopy(loaded))(TOKENS).logits, expected(TOKENS).logits)


def test_llm_compressor_has_its_own_names_for_experts(tmp_path):
    q.encode(tmp_path, GPTQ, q.gptq(), MODELS["renamed experts"]())
    expected, tensors = rp.load(tmp_path)(TOKENS).logits, q.tensors_in(tmp_path)
    for old, new in {".w1.": ".gate_proj.", ".w2.": ".down_proj.", ".w3.": ".up_proj."}.items():
        moved = {name: x for name, x in tensors.items() if old in name}
        q.edit_tensors(tmp_path, dict.fromkeys(moved) | {name.replace(old, new): x for name, x in moved.items()})
    assert torch.equal(rp.load(tmp_path)(TOKENS).logits, expected)


def test_gpt2_stores_its_weights_transposed(tmp_path):
    model = q.tiny("GPT2LMHeadModel")
    weights = q.encode(tmp_path / "packed", GPTQ, lambda x: q.gptq()(x.T), model, ("c_attn", "c_fc", "c_proj"))
    expected = with_float_weights(tmp_path / "float", {name: x.T for name, x in weights.items()}, model)
    assert_close(rp.jit(rp.load(tmp_path / "packed"))(TOKENS).logits, expected(TOKENS).logits)


def test_a_quantized_embedding_is_shared_with_its_head(tmp_path):
    model = q.tiny("GemmaForCausalLM", num_key_value_heads=1, head_dim=32)
    config = {"quant_method": "fp8", "weight_block_size": [8, 32]}
    weights = q.encode(tmp_path / "packed", config, q.fp8_blocks(8, 32), model, ("embed_tokens",))
    loaded = rp.load(tmp_path / "packed", activations=False)
    assert_close(loaded(TOKENS).logits, with_float_weights(tmp_path / "float", weights, model)(TOKENS).logits)
    assert sites(loaded)["lm_head/dot_general.rhs"][0] == "weights head"


def test_weights_keep_their_stored_size_in_any_dtype(tmp_path):
    loaded = rp.load(q.compress(tmp_path, W4A16, model=q.tiny(tie_word_embeddings=True).bfloat16()))
    stored = sum(x.nbytes for name, x in q.tensors_in(tmp_path).items() if "norm" not in name and "shape" not in name)
    before = loaded(TOKENS).logits
    assert before.dtype == torch.float32
    assert sum(x.nbytes for name, x in loaded.named_buffers() if "rotary" not in name) == stored
    assert_close(loaded.double()(TOKENS).logits, before.double(), atol=1e-4, rtol=1e-4)
    assert sum(x.nbytes for name, x in loaded.named_buffers() if "rotary" not in name) == stored


def test_generation_and_shards(tmp_path):
    q.compress(tmp_path / "whole", W4A16)
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    expected.generation_config.max_new_tokens = 3
    expected.save_pretrained(tmp_path / "shards", max_shard_size="6KB")
    assert (
        len(set(json.loads((tmp_path / "shards/model.safetensors.index.json").read_text())["weight_map"].values())) > 3
    )
    assert torch.equal(rp.load(tmp_path / "shards").generate(TOKENS), expected.generate(TOKENS))


def test_an_unquantized_checkpoint_is_the_plain_model(tmp_path):
    q.tiny().bfloat16().save_pretrained(tmp_path)
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_close(rp.load(tmp_path).state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_gradients_pass_through_quantized_inputs(tmp_path):
    layer, x = rp.load(q.compress(tmp_path, scheme("W8A8"))).get_submodule(DOWN), X.clone().requires_grad_()
    for run in (layer, rp.jit(layer)):
        assert_close(torch.autograd.grad(run(x).sum(), x)[0], torch.ones(5, 64) @ layer.weight.data)


def test_a_layer_may_multiply_by_its_weight_in_its_own_way(tmp_path):
    layer = rp.load(q.compress(tmp_path, scheme("W8A8"))).get_submodule(DOWN)
    # As Falcon, Mamba and DeepSeek's routers do.
    for product in (
        lambda x: x @ layer.weight.T,
        lambda x: (layer.weight @ x.T).T,
        lambda x: torch.nn.functional.linear(x, layer.weight.type(torch.float32)),
    ):
        assert torch.equal(product(X), layer(X))
        assert torch.equal(rp.jit(product)(X), layer(X))


@pytest.mark.parametrize("strategy", ["tensor", "attn_head"])
def test_the_cache_is_quantized_as_by_compressed_tensors(tmp_path, strategy):
    q.compress(tmp_path, W4A16, kv_cache_scheme=FP8_CACHE | {"strategy": strategy})
    pretrained = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    loaded, jitted, expected = rp.load(tmp_path), rp.jit(pretrained)(TOKENS), pretrained(TOKENS)
    for result in (loaded(TOKENS), jitted):
        assert_close(result.past_key_values.layers[0].values, expected.past_key_values.layers[0].values)
        assert_close(result.logits, expected.logits)
    assert_close(rp.jit(loaded)(TOKENS, use_cache=False).logits, expected.logits)
    assert not torch.allclose(rp.load(tmp_path, activations=False)(TOKENS).logits, expected.logits, atol=1e-3)


@pytest.mark.parametrize("use_cache", [True, False])
def test_layers_that_quantize_their_cache_share_a_recording_but_not_their_scales(tmp_path, caplog, use_cache):
    q.compress(tmp_path, W4A16, model=q.tiny(num_hidden_layers=3), kv_cache_scheme=FP8_CACHE | {"strategy": "tensor"})
    q.edit_tensors(tmp_path, {"model.layers.1.self_attn.v_scale": torch.tensor([2.0**-13])})
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits
    with caplog.at_level("INFO", "rp_mlir"), torch.no_grad():
        assert_close(rp.jit(rp.load(tmp_path))(TOKENS, use_cache=use_cache).logits, expected)
    assert "2 of 3 layers took the recording" in caplog.text


def test_modelopt_keeps_its_cache_scales_in_the_projections(tmp_path):
    q.encode(
        tmp_path, {"quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_scheme": FP8_CACHE}, q.modelopt_nvfp4
    )
    q.edit_tensors(tmp_path, {f"{ATTENTION}.{x}_proj.{x}_scale": torch.tensor(2.0**-11) for x in "kv"})
    cache = rp.load(tmp_path)(TOKENS).past_key_values.layers[0]
    assert cache.keys.max() == cache.values.max() == 448 * 2.0**-11


@pytest.mark.parametrize("config", [W4A16, scheme("W8A8"), scheme("NVFP4")])
def test_jit_takes_what_from_pretrained_returns(tmp_path, config):
    expected = rp.jit(rp.load(q.compress(tmp_path, config, model=q.tiny().bfloat16()), torch.bfloat16))(TOKENS).logits
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    before = {name: x.data_ptr() for name, x in model.state_dict().items()}
    assert torch.equal(rp.jit(model)(TOKENS).logits, expected)
    assert {name: x.data_ptr() for name, x in model.state_dict().items()} == before
    with pytest.raises(rp.Error, match="is quantized by another package"):
        rp.jit(lambda x: model(x))(TOKENS)
    # Its first call decompresses the model.
    own = model(TOKENS).logits
    assert torch.equal(rp.jit(model.forward)(TOKENS).logits, expected)
    assert torch.equal(model(TOKENS).logits, own)


def test_jit_reads_the_experts_of_a_pretrained_model_again(tmp_path):
    def encoder(x):
        codes, scales = torch.randint(16, x.shape), torch.rand(len(x), x.shape[1] // 32) / 50
        return {"weight_packed": q.words(codes, 4), "weight_scale": scales, "weight_shape": torch.tensor(x.shape)}, None

    config = {"quant_method": "compressed-tensors", "format": "pack-quantized", "quantization_status": "compressed"}
    q.encode(
        tmp_path,
        config | {"config_groups": {"all": W4A16}, "ignore": ["lm_head"]},
        encoder,
        MODELS["renamed experts"](),
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert "model.layers.0.mlp.experts.3.w2/dot_general.rhs" in sites(model)
    expected = rp.jit(rp.load(tmp_path).model)(TOKENS).last_hidden_state
    for backbone in (model.model, transformers.AutoModel.from_pretrained(tmp_path)):
        assert torch.equal(rp.jit(backbone)(TOKENS).last_hidden_state, expected)
    changed = transformers.AutoModel.from_pretrained(tmp_path, num_experts_per_tok=1)
    assert not torch.allclose(rp.jit(changed)(TOKENS).last_hidden_state, expected)
    changed.norm.weight.data.zero_()
    assert not rp.jit(changed)(TOKENS).last_hidden_state.any()
    with pytest.raises(rp.Error, match=r"Open the checkpoint with rp\.load"):
        rp.jit(model.model.layers[0].mlp)(torch.ones(1, 2, 64))


def test_a_loaded_model_cannot_be_changed_or_saved(tmp_path):
    loaded = rp.load(q.compress(tmp_path, W4A16))
    weight = loaded.get_submodule(DOWN).weight
    for change in (lambda: weight.mul_(2), lambda: torch.nn.init.normal_(weight), lambda: weight.__setitem__(0, 0)):
        with pytest.raises(rp.Error, match=f"the weight of {DOWN} .* cannot be changed"):
            change()
    with pytest.raises(rp.Error, match="transformers cannot save"):
        loaded.save_pretrained(tmp_path / "again")


def test_zero_points_stay_packed(tmp_path):
    loaded = rp.load(q.compress(tmp_path, scheme("W4A16", group_size=32, symmetric=False)))
    tensors = q.tensors_in(tmp_path)
    in_file = sum(tensors[f"{DOWN}.weight_{part}"].nbytes for part in ("packed", "scale", "zero_point"))
    assert sum(x.nbytes for x in loaded.get_submodule(DOWN).state_dict().values()) == in_file


def test_layers_of_one_block_keep_their_own_scales(tmp_path):
    weights = q.encode(tmp_path, {"quant_method": "fp8", "weight_block_size": [128, 128]}, q.fp8_blocks(128, 128))
    loaded = rp.load(tmp_path)
    for name, weight in weights.items():
        assert torch.equal(loaded.get_submodule(name).weight.data, weight)


def test_a_loaded_model_has_the_sites_of_its_original(tmp_path):
    loaded = rp.load(q.compress(tmp_path, scheme("W8A8"), ignore=(), kv_cache_scheme=FP8_CACHE))
    options = {"recipe": {"activations & !head": "bf16", "kv": "f16"}}
    assert sites(loaded, **options) == sites(q.tiny(), **options)


def test_a_router_is_found_when_it_is_quantized(tmp_path):
    config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    q.encode(tmp_path, config, q.modelopt_nvfp4, MODELS["renamed experts"](), (".gate", ".w1", ".w2", ".w3"))
    routers = [name for name, (classes, _) in sites(rp.load(tmp_path)).items() if classes == "weights routers"]
    assert routers == ["model.layers.0.mlp.gate/dot_general.rhs"]


def test_recipes_round_all_but_the_quantized_weights(tmp_path):
    loaded = rp.load(q.compress(tmp_path, W4A16))
    layer = loaded.get_submodule(DOWN)
    rounded = rp.jit(layer, round="f8E5M2")(X)
    assert torch.equal(rounded, rp.round(layer(rp.round(X, "f8E5M2")), "f8E5M2"))
    scaled = rp.jit(layer, recipe={"activations": "int8+scale=row"})(X)
    assert_close(scaled, layer(rp.round(X, "int8+scale=row")), atol=1e-4, rtol=1e-5)
    assert sites(loaded, recipe={"weights & head": "bf16"})["lm_head/dot_general.rhs"][1] == "bf16"
    for options in ({"recipe": "fp8"}, {"round": "bf16", "round_at": "contractions"}):
        with pytest.raises(rp.Error, match=r"weight of 'model.layers.0.self_attn.q_proj.*already quantized"):
            rp.jit(loaded, **options)(TOKENS)


def test_tensor_cores_sum_the_codes(tmp_path):
    layer = rp.load(q.compress(tmp_path, scheme("FP8"))).get_submodule(DOWN)
    tensors = q.tensors_in(tmp_path)
    codes, scales = (
        q.fp8(X * (1 / tensors[DOWN + ".input_scale"])).to(torch.float8_e4m3fn),
        tensors[DOWN + ".input_scale"],
    )

    def kernel(x, weight):
        return torch._scaled_mm(x, weight.T, scales, tensors[DOWN + ".weight_scale"], out_dtype=torch.float32)

    expected = rp.jit(kernel, accumulate="h100")(codes, tensors[DOWN + ".weight"])
    assert_close(rp.jit(layer, accumulate="h100")(X), expected, atol=0, rtol=3e-7)
    assert not torch.allclose(layer(X), expected, atol=0, rtol=1e-5)
