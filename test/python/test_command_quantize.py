"""`rp quantize`: the checkpoint that it writes, as transformers loads it, and the report on it."""

import json

import pytest
import torch
import transformers

from test_command import perplexity
from tiny_checkpoints import build, run, save, text_of, token_ids

IDS = token_ids(640)
WINDOWS = [IDS[start : start + 32] for start in range(0, 640, 32)]
INT4 = "{weights: int4+scale=32+top=7.5, head: none}"
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32}


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(text_of(IDS))
    return path


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(build("LlamaForCausalLM", **SIZES), tmp_path_factory.mktemp("llama"))


def quantize(capfd, model, text, *flags):
    return run(capfd, "quantize", model, "--text", text, "--output", text.parent / "out", *flags)


def test_the_report_is_on_the_saved_checkpoint_and_on_text_that_was_kept_back(capfd, llama, text):
    done = quantize(capfd, llama, text, "--recipe", INT4, "--json", "-", "--tolerance", "10")
    saved = transformers.AutoModelForCausalLM.from_pretrained(text.parent / "out")
    [result] = done.data["results"]
    assert done.status == 0 and result["metric"] == pytest.approx(perplexity(saved, WINDOWS[16:]), rel=1e-5)
    assert done.data["reference_metric"] == pytest.approx(
        perplexity(build("LlamaForCausalLM", **SIZES), WINDOWS[16:]), rel=1e-5
    )
    assert done.data["measured"]["fit"]["tokens"] == 512 and done.data["measured"]["tokens"] == 128
    assert saved.config.use_cache and saved.generation_config.use_cache
    assert transformers.AutoTokenizer.from_pretrained(text.parent / "out")("w3").input_ids == [9]


def test_the_text_that_is_kept_back_does_not_change_the_weights(capfd, llama, tmp_path):
    files = []
    for name, ids in (("a", IDS), ("b", IDS[:512] + IDS[:128]), ("c", IDS[128:] + IDS[:128])):
        (tmp_path / name).mkdir()
        (text := tmp_path / name / "text.txt").write_text(text_of(ids))
        done = quantize(capfd, llama, text, "--recipe", INT4, "--tolerance", "0")
        assert done.status in (1, 3) and "after its first 512 tokens" in done.out
        files.append((text.parent / "out/model.safetensors").read_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize(
    ("architecture", "settings", "dtype", "bits", "widths"),
    [
        ("LlamaForCausalLM", SIZES, "f32", 6.5, {4, 8}),
        ("LlamaForCausalLM", SIZES, "bf16", 4.1, {3, 4}),
        ("Qwen3MoeForCausalLM", SIZES | EXPERTS, "f32", 6, {4, 8}),
        ("GPT2LMHeadModel", {"hidden_size": 64, "num_hidden_layers": 2}, "f32", 6, {4, 8}),
    ],
)
def test_a_budget_in_bits(capfd, tmp_path, text, architecture, settings, dtype, bits, widths):
    model = save(build(architecture, **settings), tmp_path / "model")
    done = quantize(capfd, model, text, "--bits", bits, "--dtype", dtype, "--json", "-")
    assert done.status != 2, done.err
    [result] = done.data["results"]
    assert bits - 0.5 < result["bits_per_weight"] <= bits
    groups = json.loads((tmp_path / "out/config.json").read_text())["quantization_config"]["config_groups"]
    assert {group["weights"]["num_bits"] for group in groups.values()} >= widths
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert result["metric"] == pytest.approx(perplexity(saved, WINDOWS[16:]), rel=1e-5 if dtype == "f32" else 2e-2)


def test_a_masked_model(capfd, tmp_path, text):
    model = save(build("BertForMaskedLM", hidden_size=32), tmp_path / "model", "<s> $A </s>")
    done = quantize(
        capfd, model, text, "--recipe", "{weights: int8+scale=row, head: none}", "--method", "clip", "--json", "-"
    )
    assert 0 < done.data["results"][0]["metrics"]["kl"] < 1e-3
    assert (
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "out")(torch.tensor([IDS[:8]]))
        .logits.isfinite()
        .all()
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "one of the arguments --recipe --bits is required"),
        (["--recipe", "fp8", "--bits", "5"], "not allowed with"),
        (["--bits", "nan"], "expected a positive number"),
        (["--bits", "1.5"], "the weights take 3 bits each, scales included, but the budget is 1.5"),
        (["--recipe", "w4a16"], "groups of 32 would divide"),
        (["--recipe", "fp8", "--tokens", "64"], "a window to fit and 2 to keep back"),
        (["--recipe", "fp8", "--method", "gptq", "--method", "awq"], "awq"),
    ],
)
def test_errors_leave_no_folder(capfd, tmp_path, text, flags, message):
    model = save(build("LlamaForCausalLM", **SIZES | {"intermediate_size": 160}), tmp_path / "model")
    done = quantize(capfd, model, text, *flags)
    assert done.status == 2 and message in done.err and not (tmp_path / "out").exists()


def test_the_output_is_checked_before_the_model_is_read(capfd, llama, text):
    for output, message in ((llama, "is not an empty folder"), (text / "out", "is not a folder that can be written")):
        done = run(capfd, "quantize", llama, "--recipe", "fp8", "--text", text, "--output", output)
        assert done.status == 2 and message in done.err and "Loading" not in done.err
    assert "must be outside" in quantize(capfd, llama, text, "--recipe", "fp8", "--resume", text.parent / "out/a").err


def test_a_quantized_model_is_refused(capfd, llama, text):
    quantize(capfd, llama, text, "--recipe", INT4, "--method", "nearest")
    done = run(capfd, "quantize", text.parent / "out", "--recipe", "fp8", "--text", text, "--output", text.parent / "2")
    assert done.status == 2 and "quantized already" in done.err
