"""Models from Hugging Face and timm, built from small configs, run with no wrapper."""

import pytest
import timm
import torch
import transformers
from torch.testing import assert_close

import rp_mlir as rp
from rp_mlir._torch import aot, whole_model
from tools import tool

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48, "vocab_size": 64}
GROUPED = {**SIZES, "num_key_value_heads": 2, "head_dim": 8}
TOKENS = torch.arange(3, 23).view(2, 10)
TEXT = {"input_ids": TOKENS, "attention_mask": (TOKENS < 20).long(), "labels": TOKENS}
SPEECH = {"d_model": 24, "vocab_size": 64, "num_mel_bins": 8, "max_source_positions": 10, "pad_token_id": 0}
SPEECH |= {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
IMAGES = torch.arange(2 * 3 * 32 * 32).sin().view(2, 3, 32, 32)

MODELS = {
    "GPT2LMHeadModel": ({"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 64}, TEXT),
    "LlamaForCausalLM": (GROUPED, TEXT),
    "Qwen3ForCausalLM": (GROUPED, TEXT),
    "MixtralForCausalLM": ({**GROUPED, "num_local_experts": 4}, TEXT),
    "BertForMaskedLM": (SIZES, TEXT),
    "T5ForConditionalGeneration": (
        {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 1, "vocab_size": 64, "decoder_start_token_id": 0},
        TEXT,
    ),
    "ViTForImageClassification": ({**SIZES, "image_size": 32}, {"pixel_values": IMAGES, "labels": torch.arange(2)}),
    "WhisperModel": (SPEECH, {"input_features": IMAGES[:, 0, :8, :20], "decoder_input_ids": TOKENS}),
}


def build(name):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**MODELS[name][0])).eval()


def error(got, wanted):
    return ((got - wanted).float().norm() / wanted.float().norm()).item()


def gradient(y, model):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.cat([x.flatten() for x in torch.autograd.grad(y.sin().sum(), parameters, materialize_grads=True)])


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients(name):
    model, inputs = build(name), MODELS[name][1]
    got, wanted = rp.jit(model)(**inputs), model(**inputs)
    assert type(got) is type(wanted) and list(map(type, got.values())) == list(map(type, wanted.values()))
    assert all(error(got[key], y) < 1e-5 for key, y in wanted.items() if isinstance(y, torch.Tensor))
    assert error(gradient(got[0], model), gradient(wanted[0], model)) < 1e-4


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "BertForMaskedLM"])
@torch.no_grad()
def test_a_program_that_skips_aot_autograd_is_the_same(monkeypatch, name):
    def sites_and_result():
        lowered = whole_model.TorchLowerer(build(name), {"recipe": "w8a8"}, False)((), MODELS[name][1])
        sites = tool("rp-run", "-", "--recipe=w8a8", "--list-sites", text=lowered.text).stdout
        return sites, rp.compile(lowered.text, round="bf16").run(lowered.arrays)[0].tolist()

    with monkeypatch.context() as patch:
        patch.setattr(aot, "aot_autograd", None)
        direct = sites_and_result()
    monkeypatch.setattr(whole_model, "as_plain_graph", lambda _: None)
    assert sites_and_result() == direct


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_timm(name):
    model = timm.create_model(name).eval()
    with torch.no_grad():
        assert error(rp.jit(model)(IMAGES), model(IMAGES)) < 1e-5


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM", "MixtralForCausalLM"])
@torch.no_grad()
def test_a_model_in_bf16_is_predicted(name):
    """rp is far nearer to eager mode's bf16 than that is to f32."""
    model = build(name).bfloat16()
    got, wanted = rp.jit(model)(TOKENS).logits, model(TOKENS).logits
    assert error(got, wanted) < error(model.float()(TOKENS).logits, wanted) / 4


@torch.no_grad()
def test_a_cache_is_carried_from_call_to_call():
    model = build("LlamaForCausalLM")
    jitted = rp.jit(model)
    cache = jitted(TOKENS[:, :8]).past_key_values
    for step in (8, 9):
        output = jitted(TOKENS[:, step, None], past_key_values=cache)
    assert output.past_key_values is cache and cache.get_seq_length() == 10
    assert_close(output.logits, model(TOKENS).logits[:, 9:])


def test_generate():
    model, options = (
        build("GPT2LMHeadModel"),
        {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True},
    )
    wanted = model.generate(TOKENS[:1], **options)
    model.forward = rp.jit(model.forward)
    got = model.generate(TOKENS[:1], **options)
    assert_close((got.sequences, got.logits), (wanted.sequences, wanted.logits))
    assert not torch.equal(got.logits[-1], wanted.logits[-1])


def test_a_report_has_the_lines_of_an_installed_model():
    sites = rp.sweep(build("GPT2LMHeadModel"), input_ids=TOKENS, formats=["bf16"], round_at="contractions").data[
        "sites"
    ]
    sources = {site["name"]: site["source"] for site in sites}
    assert sources["lm_head/linear"].startswith("transformers/models/gpt2/modeling_gpt2.py:")
    assert {"transformer.h.1.mlp.c_fc/addmm", "transformer.h.0.attn/scaled_dot_product_attention"} <= set(sources)
