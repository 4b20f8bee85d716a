"""`rp.save`: what it writes is the model that was measured, in rp and in transformers."""

import json

import pytest
import torch
import transformers

import rp_mlir as rp
from torch_models import language_model, same, tokens, transformer

SPARED = {"head, routers, in:lm_head": {"round": None, "optional": True}}
MOE = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
STATIC = "f8E4M3FN+scale=tensor"
pytestmark = pytest.mark.filterwarnings("ignore:.*got fewer tokens", "ignore:.*MX")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def fit(model, recipe, method=None):
    recipe = recipe if isinstance(recipe, str) else recipe | SPARED
    return rp.fit(model, [tokens(8, 32)], recipe, method, must_be_savable=True)


def reloaded(fitted, folder, **options):
    rp.save(fitted, folder, **options)
    theirs, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    return rp.load(folder, fitted.dtype), theirs


@pytest.mark.parametrize(
    ("name", "settings", "recipe", "method"),
    [
        ("Llama", {}, {"weights": "int4+scale=32+top=7.5"}, ["awq", "clip", "gptq"]),
        ("Llama", {"tie_word_embeddings": True}, {"weights": "int4+scale=16+zero_point"}, None),
        ("Llama", {}, {"weights": "int3+scale=row", "weights & in:mlp": "int8+scale=tensor", "in:o_proj": None}, None),
        ("Llama", {}, {"weights": "nvfp4+global_scale"}, None),
        ("Qwen3", {}, {"weights": "mxfp4+round_scale"}, None),
        ("Qwen3", {}, {"weights": "mxfp8_e4m3"}, "nearest"),
        ("Qwen3", {}, {"weights": "f8E4M3FN+scale=16x16"}, "clip"),
        ("GPT2", {}, {"weights": "int4+scale=32"}, ["awq", "gptq"]),
        ("GPT2", {}, {"weights": "nvfp4", "in:mlp.c_fc": None}, None),
        ("Qwen3Moe", MOE, {"weights": "int4+scale=32"}, None),
        ("Qwen3Moe", MOE, {"weights": "int8+scale=row", "weights & in:experts": "int4+scale=16"}, "awq"),
        ("Qwen3Moe", MOE, {"weights": "int4+scale=32", "in:experts": None}, None),
        (
            "Qwen2Moe",
            MOE | {"shared_expert_intermediate_size": 32},
            {"weights": "int8+scale=row", "in:experts": None},
            "awq",
        ),
        ("Mixtral", {"num_local_experts": 2}, {"weights": "f8E4M3FN+scale=row"}, None),
        ("GPTNeoX", {}, {"weights": "int4+scale=32"}, None),
        ("GPTBigCode", {}, {"weights": "int4+scale=32+zero_point"}, None),
    ],
)
def test_quantized_weights_give_the_same_logits(tmp_path, name, settings, recipe, method):
    fitted, x = fit(language_model(name, **settings), recipe, method), tokens(2, 12, seed=1)
    ours, theirs = reloaded(fitted, tmp_path / "saved")
    wanted = rp.jit(fitted)(x).logits
    torch.testing.assert_close(theirs(x).logits, wanted, rtol=0, atol=1e-4)
    # GPT-2 is saved as OPT, which scales its queries and not its scores.
    torch.testing.assert_close(rp.jit(ours)(x).logits, wanted, rtol=0, atol=1e-4 * (name == "GPT2"))


@pytest.mark.parametrize(
    ("recipe", "method"),
    [
        ("w8a8", ["smoothquant", "gptq"]),
        ("fp8", None),
        ("w4a4_nvfp4", None),
        ("w8a8_mxfp8", None),
        ({"weights": "mxfp8_e4m3", "activations": "mxfp8_e4m3+ceil_scale"}, None),
        ({"weights, activations": STATIC, "kv": STATIC}, ["smoothquant", "nearest"]),
        ({"weights": "int8+scale=row", "activations": "int8+scale=tensor+zero_point"}, None),
        ({"weights": "f8E4M3FN+scale=16x16", "activations": "f8E4M3FN+scale=16"}, None),
    ],
)
def test_quantized_activations_are_saved_too(tmp_path, recipe, method):
    model, x = language_model("Llama"), tokens(8, 32, seed=1)
    fitted = fit(model, recipe, method)
    ours, theirs = reloaded(fitted, tmp_path / "saved")
    wanted = rp.jit(fitted)(x).logits
    if recipe != "w8a8_mxfp8":
        same(rp.jit(ours)(x).logits, wanted)
    # The two round activations a little differently, and so agree only on how much that costs.
    costs = [float((y - model(x).logits).norm()) for y in (theirs(x).logits, wanted)]
    assert costs[0] == pytest.approx(costs[1], rel=0.25)


@pytest.mark.parametrize("recipe", ["w4a4_mxfp4", "w8a8_mxfp8"])
def test_mx_activations_are_scaled_as_in_transformers(tmp_path, recipe):
    with pytest.warns(UserWarning, match="vLLM and rp.load use another"):
        fitted = fit(language_model("Llama").bfloat16(), recipe, "nearest")
    theirs, x = reloaded(fitted, tmp_path / "saved")[1], torch.randn(40, 64).bfloat16()
    theirs(tokens(1, 4))
    got, wanted = (each.model.layers[0].mlp.up_proj(x) for each in (theirs, fitted))
    torch.testing.assert_close(got, wanted, rtol=2**-7, atol=1e-3)


def test_the_cache_of_a_model_without_grouped_heads(tmp_path):
    model = transformer("OPTForCausalLM", hidden_size=64, ffn_dim=64, num_hidden_layers=2)
    fitted, x = fit(model, {"weights": "int8+scale=row", "kv": STATIC}), tokens(2, 12, seed=1)
    got, wanted = reloaded(fitted, tmp_path / "saved")[1](x).logits, rp.jit(fitted)(x).logits
    assert (got - wanted).norm() < 0.3 * (model(x).logits - wanted).norm()


def test_a_masked_model_with_a_quantized_tied_head(tmp_path):
    fitted, x = rp.fit(transformer("BertForMaskedLM"), [tokens(8, 32)], {"weights": "int8+scale=row"}), tokens(2, 9)
    rp.save(fitted, tmp_path / "saved")
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(theirs(x).logits, rp.jit(fitted)(x).logits, rtol=0, atol=1e-4)


@pytest.mark.parametrize("recipe", ["w4a4_nvfp4", {"weights": "nvfp4", "weights & in:mlp": "int4+scale=16"}])
def test_a_mix_that_transformers_cannot_decode_as_it_loads(tmp_path, recipe):
    with pytest.raises(rp.Error, match="loads a GPTBigCodeForCausalLM with packed weights only if"):
        fit(language_model("GPTBigCode"), recipe)
    with pytest.warns(UserWarning, match="only in bf16"):
        theirs = reloaded(fit(language_model("Llama"), recipe, "nearest"), tmp_path / "saved")[1]
    assert theirs(tokens(1, 4)).logits.dtype == torch.bfloat16


def test_a_16_bit_model_with_a_quantized_tied_head_in_shards(tmp_path):
    language_model("Llama", tie_word_embeddings=True).save_pretrained(tmp_path / "original")
    model, x = rp.load(tmp_path / "original", torch.bfloat16), tokens(1, 9)
    fitted = rp.fit(model, [tokens(8, 32)], {"weights": "int4+scale=32"})
    ours, theirs = reloaded(fitted, tmp_path / "new" / "saved", max_shard_size=10_000)
    assert len(list((tmp_path / "new" / "saved").glob("*.safetensors"))) > 2
    same(rp.jit(ours)(x).logits, rp.jit(fitted)(x).logits)
    theirs(x)
    same(theirs.lm_head.weight.data, fitted.lm_head.weight.data)
    same(theirs.model.embed_tokens.weight.data, model.model.embed_tokens.weight.data)


def test_a_loaded_model_is_saved_with_its_tokenizer(tmp_path):
    from tokenizers import Tokenizer, models

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel({"a": 0, "b": 1}, "a"))
    )
    rp.save(
        fit(language_model("Llama"), {"weights": "int4+scale=16+zero_point"}), tmp_path / "first", tokenizer=tokenizer
    )
    (tmp_path / "second").mkdir()
    rp.save(rp.load(tmp_path / "first"), tmp_path / "second")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "second").get_vocab() == {"a": 0, "b": 1}
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("first", "second")}) == 1
    assert json.loads((tmp_path / "second" / "config.json").read_text())["quantization_config"]["ignore"] == ["lm_head"]


def test_a_folder_is_written_whole_or_not_at_all(tmp_path):
    class FullDisk:
        def save_pretrained(self, folder):
            raise OSError("No space left on device")

    fitted = fit(language_model("Llama"), "w8a8", "nearest")
    with pytest.raises(rp.Error, match="No space left"):
        rp.save(fitted, tmp_path / "saved", tokenizer=FullDisk())
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rp.Error, match="not an empty folder"):
        rp.save(fitted, tmp_path)
    with pytest.raises(rp.Error, match="has no quantized layer"):
        rp.save(language_model("Llama"), tmp_path / "saved")
    with pytest.raises(rp.Error, match=r"use rp\.save"):
        fitted.save_pretrained(tmp_path / "saved")


@pytest.mark.parametrize(
    ("name", "settings", "recipe", "message"),
    [
        ("Llama", {"hidden_size": 192}, SPARED | {"weights": "int4+scale=128"}, "width of 192.*groups of 64 would"),
        ("Llama", {}, {"weights": "nf4+scale=32"}, "has nf4 weights"),
        ("Llama", {}, {"weights": "int4+scale=32", "in:k_proj": None}, "q_proj and .*k_proj have different formats"),
        ("Llama", {}, {"weights": "int8+scale=row", "activations": "e4m3+scale=row"}, "no rule for the input"),
        ("Mixtral", {"num_local_experts": 2}, {"weights": "int4+scale=32"}, "mlp.gate is a MixtralTopKRouter"),
        ("Qwen3Moe", MOE, "w4a4_nvfp4", "transformers cannot load model.layers.0.mlp.experts.0.down_proj"),
        ("GPT2", {"scale_attn_by_inverse_layer_idx": True}, "w8a8", "needs scale_attn_by_inverse_layer_idx"),
    ],
)
def test_a_fit_says_at_the_start_what_cannot_be_saved(tmp_path, name, settings, recipe, message):
    model = language_model(name, **settings)
    with pytest.raises(rp.Error, match=message):
        rp.fit(model, [tokens(1, 8)], recipe, must_be_savable=True)
    with pytest.warns(UserWarning, match=f"rp.save will refuse.*{message}"):
        fitted = rp.fit(model, [tokens(8, 32)], recipe, "nearest")
    with pytest.raises(rp.Error, match=message):
        rp.save(fitted, tmp_path / "saved")
