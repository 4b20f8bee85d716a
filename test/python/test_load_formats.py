"""`rp.load` decodes each format's weights to the bits that its library or its specification gives."""

import json

import pytest
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationScheme, dequantize
from transformers.integrations.finegrained_fp8 import Fp8Quantize
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import quantized_checkpoints as q
import rp_mlir as rp
from quantized_checkpoints import DOWN, scheme
from tiny_checkpoints import edit_config

COMPRESSED = {
    "int4": scheme("W4A16", group_size=32),
    "int4 with zero points": scheme("W4A16_ASYM", group_size=32),
    "int3 by channel": scheme("W4A16_ASYM", num_bits=3, strategy="channel", group_size=None),
    "packed int8": scheme("W8A16", strategy="group", group_size=32),
    "int8": scheme("W8A8"),
    "int4 in bytes": scheme("W4A8", group_size=32),
    "fp8": scheme("FP8"),
    "fp8 by channel": scheme("FP8_DYNAMIC"),
    "fp8 by block": scheme("FP8_BLOCK", block_structure=[16, 32], inputs={"group_size": 32}),
    "nvfp4": scheme("NVFP4"),
    "mxfp4": scheme("MXFP4"),
    "mxfp8": scheme("MXFP8"),
}


def weight_of(model, name):
    """Reads a layer's weight by calling the layer."""
    layer = model.get_submodule(name)
    return layer(torch.eye(layer.in_features, dtype=model.dtype)).T


def assert_weights(folder, weights):
    model = rp.load(folder, activations=False)
    for name, weight in weights.items():
        assert torch.equal(weight_of(model, name), weight), name


def parts_of(folder, layer):
    return {key.removeprefix(layer + "."): x for key, x in q.tensors_in(folder).items() if key.startswith(layer + ".")}


@pytest.mark.parametrize("name", COMPRESSED)
def test_compressed_tensors(tmp_path, name):
    q.compress(tmp_path, COMPRESSED[name], model=q.tiny().bfloat16())
    saved = QuantizationScheme(**q.quantization_config(tmp_path)["config_groups"]["group_0"])
    expected = BaseCompressor.get_value_from_registry(saved.format).decompress(parts_of(tmp_path, DOWN), saved)
    assert torch.equal(weight_of(rp.load(tmp_path, torch.bfloat16, activations=False), DOWN), expected["weight"])


def test_nvfp4_divides_by_its_global_scale(tmp_path):
    parts = parts_of(q.compress(tmp_path, scheme("NVFP4A16")), DOWN)
    codes = unpack_fp4_from_uint8(parts["weight_packed"], 64, 128, torch.float32)
    arguments = QuantizationScheme(**scheme("NVFP4A16")).weights
    expected = dequantize(
        codes, parts["weight_scale"].float(), args=arguments, global_scale=parts["weight_global_scale"]
    )
    assert_weights(tmp_path, {DOWN: expected})


def test_a_checkpoint_that_was_saved_uncompressed_is_packed(tmp_path):
    packed = rp.load(q.compress(tmp_path / "packed", COMPRESSED["int4"]))
    dense = rp.load(q.compress(tmp_path / "dense", COMPRESSED["int4"], is_compressed=False))
    assert q.tensors_in(tmp_path / "dense")[DOWN + ".weight"].dtype == torch.float32
    torch.testing.assert_close(dense.state_dict(), packed.state_dict(), rtol=0, atol=0)


def test_compressed_tensors_with_reordered_groups(tmp_path):
    def encoder(x):
        codes, zeros, scales, group, weight = q.random_groups(x.shape, 4, 32, is_shuffled=True)
        tensors = {"weight_packed": q.words(codes, 4), "weight_zero_point": q.words(zeros.T, 4).T}
        return tensors | {"weight_scale": scales, "weight_g_idx": group.int()}, weight

    config = {"quant_method": "compressed-tensors", "format": "pack-quantized", "quantization_status": "compressed"}
    config["config_groups"] = {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, "symmetric": False}}}
    config["config_groups"]["all"]["weights"] |= {"group_size": 32, "actorder": "group"}
    assert_weights(tmp_path, q.encode(tmp_path, config, encoder))


@pytest.mark.parametrize(
    ("bits", "size", "is_shuffled", "format"),
    [
        (4, 32, False, "gptq"),
        (4, 32, True, "gptq_v2"),
        (2, 16, True, "gptq"),
        (3, 32, True, "gptq"),
        (8, -1, False, "gptq"),
    ],
)
def test_gptq(tmp_path, bits, size, is_shuffled, format):
    config = {"quant_method": "gptq", "bits": bits, "group_size": size, "desc_act": is_shuffled}
    encoder = q.gptq(bits, size % 1000, is_shuffled, less=int(format == "gptq"))
    assert_weights(tmp_path, q.encode(tmp_path, config | {"checkpoint_format": format}, encoder))


def test_gptqmodel_lowers_whole_words_of_zero_points(tmp_path):
    def encoder(x):
        tensors, weight = q.gptq(less=0)(x)
        return tensors | {"qzeros": tensors["qzeros"] - 0x11111111}, weight

    config = {"quant_method": "gptq", "bits": 4, "group_size": 32, "meta": {"quantizer": ["gptqmodel:5.0"]}}
    assert_weights(tmp_path, q.encode(tmp_path, config, encoder))


def test_autogptq_has_its_own_config_file_and_biases_of_zero(tmp_path):
    weights = q.encode(tmp_path, None, q.gptq())
    q.edit_tensors(tmp_path, {DOWN + ".bias": torch.zeros(64).half()})
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}))
    assert_weights(tmp_path, weights)


def test_awq(tmp_path):
    def interleaved(codes):
        return q.words(codes.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    def encoder(x):
        codes, zeros, scales, _, weight = q.random_groups(x.shape, 4, 32)
        return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales.T}, weight

    config = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}
    assert_weights(tmp_path, q.encode(tmp_path, config, encoder))


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_block_fp8_of_transformers(tmp_path, scale_format):
    config = transformers.FineGrainedFP8Config(weight_block_size=(32, 32), scale_fmt=scale_format)
    quantize = Fp8Quantize(FineGrainedFP8HfQuantizer(config))

    def encoder(x):
        return {key.removeprefix("x."): part for key, part in quantize.convert({"x.weight": x}).items()}, None

    layers = q.encode(tmp_path, config.to_dict(), encoder)
    config.dequantize = True
    decoded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    assert_weights(tmp_path, {name: decoded.get_submodule(name).weight for name in layers})


def test_block_fp8_with_short_last_blocks(tmp_path):
    config = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [48, 48]}
    assert_weights(tmp_path, q.encode(tmp_path, config, q.fp8_blocks(48, 48)))


@pytest.mark.parametrize(
    ("algorithm", "encoder"),
    [
        ("FP8", q.fp8_blocks(128, 128, "weight_scale", input_scale=lambda: torch.rand(()))),
        ("FP8_PER_CHANNEL_PER_TOKEN", q.fp8_blocks(1, 128, "weight_scale")),
        ("NVFP4", q.modelopt_nvfp4),
    ],
)
def test_modelopt(tmp_path, algorithm, encoder):
    weights = q.encode(tmp_path, None, encoder)
    config = {
        "producer": {"name": "modelopt"},
        "quantization": {"quant_algo": algorithm, "exclude_modules": ["lm_head"]},
    }
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(config))
    assert_weights(tmp_path, weights)
    edit_config(tmp_path, quantization_config={"quant_method": "modelopt", "quant_algo": algorithm})
    (tmp_path / "hf_quant_config.json").unlink()
    assert_weights(tmp_path, weights)


def test_each_group_of_layers_has_its_own_scheme(tmp_path):
    q.compress(tmp_path, COMPRESSED["fp8 by channel"], scheme("W4A16", ["re:.*down_proj"], group_size=32))
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected(q.TOKENS)
    assert_weights(
        tmp_path, {name: expected.get_submodule(name).weight for name in (DOWN, "model.layers.0.mlp.up_proj")}
    )
