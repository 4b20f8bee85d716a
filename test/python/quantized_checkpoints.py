"""Writes tiny quantized checkpoints: with compressed-tensors, or else from a format's specification."""

import json

import numpy as np
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

import tiny_checkpoints

SIZES = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 40, "initializer_range": 0.1}
TOKENS = torch.tensor([tiny_checkpoints.token_ids(12)])
ATTENTION = "model.layers.0.self_attn"
DOWN = "model.layers.0.mlp.down_proj"
X = torch.randn(5, 128, generator=torch.Generator().manual_seed(0)) * torch.tensor([[1], [3], [0], [0.01], [9]])


def fp8(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def tiny(architecture="LlamaForCausalLM", **settings):
    return tiny_checkpoints.build(architecture, **SIZES | settings)


def scheme(preset, targets=("Linear",), inputs=None, **weights):
    """Returns a preset of compressed-tensors, with other settings for its weights or inputs."""
    made = preset_name_to_scheme(preset, list(targets)).model_dump()
    made["weights"] |= weights
    if inputs:
        made["input_activations"] |= inputs
    return made


def compressed_config(preset, format):
    group = json.loads(preset_name_to_scheme(preset, ["Linear"]).model_dump_json())
    config = {"quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed"}
    return config | {"config_groups": {"all": group}, "ignore": ["lm_head"]}


def _calibrate(layer):
    """Gives a layer the scales of its extremes. Each NVFP4 layer gets the same global scale, as fused layers must."""
    arguments, weight = layer.quantization_scheme.weights, layer.weight.data
    grid = layer.weight_scale.shape if layer.weight_scale.ndim == 2 else (1, 1)
    blocks = weight.unflatten(1, (grid[1], -1)).unflatten(0, (grid[0], -1))
    if (global_scale := getattr(layer, "weight_global_scale", None)) is not None:
        global_scale.data = generate_gparam(torch.tensor(-0.61), torch.tensor(0.61))
    scale, zero_point = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, global_scale)
    layer.weight_scale.data.copy_(scale.view(layer.weight_scale.shape))
    layer.weight_zero_point.data.copy_(zero_point.view(layer.weight_zero_point.shape))
    for name, value in {"input_scale": 0.03, "input_global_scale": 500}.items():
        if hasattr(layer, name):
            getattr(layer, name).data.fill_(value)
    if hasattr(layer, "input_zero_point") and not layer.quantization_scheme.input_activations.symmetric:
        layer.input_zero_point.data.fill_(-9)


def compress(folder, *schemes, model=None, ignore=("lm_head",), is_compressed=True, **config):
    model = tiny() if model is None else model
    groups = {f"group_{number}": each for number, each in enumerate(schemes)}
    apply_quantization_config(
        model, QuantizationConfig(config_groups=groups, ignore=list(ignore), **config), False, False
    )
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            _calibrate(module)
        for scales, first in ((getattr(module, "k_scale", None), 0.004), (getattr(module, "v_scale", None), 0.007)):
            if scales is not None:
                scales.data.copy_(first * torch.arange(1, scales.numel() + 1).view(scales.shape))
    compressor = ModelCompressor.from_pretrained_model(model, None if is_compressed else "dense")
    if is_compressed:
        compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


def tensors_in(folder):
    return {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}


def edit_tensors(folder, changes):
    """None removes a tensor."""
    tensors = {name: x.contiguous() for name, x in (tensors_in(folder) | changes).items() if x is not None}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def quantization_config(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def encode(folder, config, encoder, model=None, layers=("_proj", ".w1", ".w2", ".w3")):
    """Replaces each layer's weight by the tensors that `encoder` gives. Returns the weights that those stand for."""
    (tiny() if model is None else model).save_pretrained(folder)
    torch.manual_seed(1)
    changes, weights = {}, {}
    for key, x in tensors_in(folder).items():
        if (layer := key.removesuffix(".weight")) != key and layer.endswith(layers):
            tensors, weights[layer] = encoder(x)
            changes |= {key: None} | {f"{layer}.{part}": tensor for part, tensor in tensors.items()}
    edit_tensors(folder, changes)
    tiny_checkpoints.edit_config(folder, quantization_config=config)
    return weights


def words(codes, bits):
    """Packs each row into 32-bit words, lowest bits first."""
    stream = (codes.numpy()[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    return torch.from_numpy(np.packbits(stream, axis=1, bitorder="little").copy().view(np.int32))


def random_groups(shape, bits, size, is_shuffled=False):
    """Returns codes, zero points, scales, each column's group, and the weight that they stand for."""
    rows, columns = shape
    group = (torch.randperm(columns) if is_shuffled else torch.arange(columns)) // size
    codes, zeros = torch.randint(2**bits, shape), torch.randint(2**bits, (rows, int(group.max()) + 1))
    scales = ((torch.rand(zeros.shape) + 1) / 2 ** (bits + 3)).half()
    return codes, zeros, scales, group, (codes - zeros[:, group]) * scales[:, group].float()


def gptq(bits=4, size=32, is_shuffled=False, less=1):
    def encoder(x):
        codes, zeros, scales, group, weight = random_groups(x.shape, bits, size, is_shuffled)
        tensors = {"qweight": words(codes, bits).T, "qzeros": words((zeros.T - less) % 2**bits, bits)}
        return tensors | {"scales": scales.T, "g_idx": group.int()}, weight

    return encoder


def fp8_blocks(rows, columns, part="weight_scale_inv", **others):
    def encoder(x):
        codes = (torch.randn(x.shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
        scales = (torch.rand(-(-len(x) // rows), -(-x.shape[1] // columns)) + 1) / 1500
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(x), : x.shape[1]]
        inputs = {name: make() for name, make in others.items()}
        return {
            "weight": codes,
            part: scales.squeeze() if scales.numel() == 1 else scales,
        } | inputs, codes.float() * spread

    return encoder


E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def modelopt_nvfp4(x):
    codes, scales = torch.randint(16, x.shape), (torch.rand(len(x), x.shape[1] // 16) * 448).to(torch.float8_e4m3fn)
    tensors = {"weight": (codes[:, ::2] | codes[:, 1::2] << 4).byte(), "weight_scale": scales}
    tensors |= {"weight_scale_2": torch.tensor(1.3e-4), "input_scale": torch.tensor(2e-3)}
    return tensors, E2M1[codes] * (scales.float() * tensors["weight_scale_2"]).repeat_interleave(16, 1)
