"""A damaged or unsupported checkpoint gets an error that names the place, and never runs code."""

import json
import re
import shutil

import pytest
import torch

import quantized_checkpoints as q
import rp_mlir as rp
from quantized_checkpoints import DOWN, scheme
from tiny_checkpoints import edit_config


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return q.compress(tmp_path_factory.mktemp("original"), scheme("W4A16", group_size=32))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def assert_refused(source, message):
    with pytest.raises(rp.Error, match=re.escape(message)):
        rp.load(source)


def as_shard(folder, **places):
    names = dict.fromkeys(q.tensors_in(folder), "first.safetensors")
    (folder / "model.safetensors").rename(folder / "first.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names | places}))


def test_a_truncated_file(folder):
    data = (folder / "model.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    last = max(header.keys() - {"__metadata__"}, key=lambda name: header[name]["data_offsets"])
    (folder / "model.safetensors").write_bytes(data[:-3])
    assert_refused(folder, f"model.safetensors: the file is truncated: it ends within {last}")
    (folder / "model.safetensors").write_bytes(data[:20])
    assert_refused(folder, f"cannot read {folder}/model.safetensors: ")


def test_a_git_lfs_pointer(folder):
    (folder / "model.safetensors").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * '0'}\n")
    assert_refused(folder, "model.safetensors: it is a Git LFS pointer")


def test_a_config_with_an_unknown_value(folder):
    config = q.quantization_config(folder)
    edit_config(folder, hidden_act="foo")
    assert_refused(folder, "it does not know 'foo'")
    config["config_groups"]["group_0"]["weights"]["strategy"] = "bar"
    edit_config(folder, quantization_config=config)
    assert_refused(folder, f"quantization config of {folder}: config_groups.group_0.weights.strategy: ")


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("second.safetensors", "lacks the shard second.safetensors, which holds more"),
        ("first.safetensors", "first.safetensors lacks more, which model.safetensors.index.json puts there"),
        ("../copy/first.safetensors", "puts more in '../copy/first.safetensors', which is outside the checkpoint"),
        ("{folder}/first.safetensors", "first.safetensors', which is outside the checkpoint"),
    ],
)
def test_a_wrong_index(folder, shard, message):
    as_shard(folder, more=shard.format(folder=folder))
    assert_refused(folder, message)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (f"{DOWN}.weight_scale", None, f"lacks {DOWN}.weight_scale, which its quantization config needs"),
        (f"{DOWN}.weight_packed", None, f"lacks {DOWN}.weight_packed"),
        ("model.norm.weight", None, "lacks model.norm.weight, which LlamaForCausalLM needs"),
        (f"{DOWN}.weight_scale", torch.ones(64, 2), "weight_scale has the shape [64, 2], but the config says [64, 4]"),
        (f"{DOWN}.weight_packed", torch.ones(64, 16), "weight_packed has the type float32, but the config says int32"),
        ("model.norm.weight", torch.ones(3), "model.norm.weight has the shape [3], but the config says [64]"),
        (
            "lm_head.weight",
            torch.ones(3, 64).half(),
            "lm_head.weight has the shape [3, 64], but the config says [40, 64]",
        ),
        (
            "lm_head.weight_scale",
            torch.ones(1),
            "lm_head has the tensors of a quantized layer, but the config does not",
        ),
        (f"{DOWN}.input_scale", torch.ones(1), f"{DOWN}.input_scale has no use under the quantization config"),
        (f"{DOWN}.bias", torch.ones(64), f"{DOWN}.bias is not zero"),
        (f"{DOWN}.weight_g_idx", torch.zeros(128).int(), "weight_g_idx must put 32 columns in each group"),
        ("model.layers.1.mlp.up_proj.weight_scale", torch.ones(1), "holds model.layers.1.mlp.up_proj.weight_scale"),
    ],
)
def test_a_wrong_tensor(folder, name, tensor, message):
    q.edit_tensors(folder, {name: tensor})
    assert_refused(folder, message)


def groups(**weights):
    return {"config_groups": {"all": {"targets": ["Linear"], "weights": weights}}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "rp does not support the quant_method bitsandbytes"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "the sparsity format sparse-24-bitmask"),
        ({"transform_config": {"config_groups": {"R4": {"apply": [{"location": "input"}]}}}}, "such as R4"),
        (groups(num_bits=4, group_size=32) | {"format": "marlin-24"}, "_proj has the format marlin-24"),
        (groups(num_bits=6, type="float", group_size=32), "_proj has weights that rp does not support: static"),
        (groups(num_bits="many"), "cannot use the quantization config"),
        ({"kv_cache_scheme": {"num_bits": 4}}, "the cache must be static symmetric fp8"),
        ({"kv_cache_scheme": {"num_bits": 8, "type": "float"}}, "lacks model.layers.0.self_attn.k_scale"),
        ({"quant_method": "gptq"}, "it lacks 'bits'"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "not gemv"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "_proj has ModelOpt's quant_algo W4A8_AWQ"),
    ],
)
def test_a_scheme_that_rp_lacks(folder, changes, message):
    edit_config(folder, quantization_config=q.quantization_config(folder) | changes)
    assert_refused(folder, message)


def test_a_config_that_contradicts_the_tensors(folder):
    edit_config(folder, intermediate_size=96)
    assert_refused(folder, f"{DOWN}.weight_shape is [64, 128], but the config says [64, 96]")


def test_codes_without_a_quantization_config(tmp_path):
    q.encode(tmp_path, None, q.fp8_blocks(32, 32))
    assert_refused(tmp_path, f"{DOWN}.weight is torch.float8_e4m3fn, but the config does not say that it is quantized")


def test_a_missing_expert(tmp_path):
    model = q.tiny("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=2)
    q.encode(tmp_path, {"quant_method": "fp8", "weight_block_size": [32, 32]}, q.fp8_blocks(32, 32), model)
    q.edit_tensors(tmp_path, {name: None for name in q.tensors_in(tmp_path) if "experts.1.w3" in name})
    assert_refused(tmp_path, "experts.1.w3.weight")


def test_no_code_or_pickle_is_read(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_config(folder, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert type(rp.load(folder)).__name__ == "LlamaForCausalLM"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, "rp reads no pickled weights")
    edit_config(folder, model_type="own")
    assert_refused(folder, "rp.load runs no code from a checkpoint")
    assert not (folder / "ran").exists()


def test_a_config_cannot_choose_a_kernel(folder):
    edit_config(folder, attn_implementation="flash_attention_2")
    assert rp.load(folder).config._attn_implementation == "sdpa"


def test_a_folder_without_a_config(folder):
    assert_refused(folder / "model.safetensors", "is a file; give the folder")
    (folder / "config.json").write_text("{")
    assert_refused(folder, f"cannot read {folder}/config.json")
    (folder / "config.json").unlink()
    assert_refused(folder, "has no config.json")


@pytest.mark.parametrize(("preset", "kind"), [("FP8", "scale"), ("NVFP4", "global_scale")])
@pytest.mark.parametrize("value", [0.0, torch.nan, torch.inf])
def test_a_scale_that_is_zero_or_not_finite_loads(tmp_path, preset, kind, value):
    q.compress(tmp_path, scheme(preset))
    single = {f"{q.ATTENTION}.k_proj.{part}_{kind}": torch.tensor([value]) for part in ("weight", "input")}
    q.edit_tensors(tmp_path, single)
    loaded = rp.load(tmp_path)
    for name, scale in single.items():
        layer, _, part = name.rpartition(".")
        found = loaded.get_submodule(layer).stored.contents.file_scales[part]
        torch.testing.assert_close(found.flatten(), scale, equal_nan=True)


def test_a_pattern_that_is_not_valid(folder):
    edit_config(folder, quantization_config=q.quantization_config(folder) | {"ignore": ["re:*lm_head"]})
    assert_refused(folder, f"cannot use the quantization config of {folder}: re:*lm_head is not a valid pattern")
