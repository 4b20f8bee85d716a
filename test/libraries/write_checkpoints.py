"""Has GPTQModel and ModelOpt write tiny checkpoints into a folder. Beside each is what its library decodes from it."""

import os
import sys
import tempfile
from pathlib import Path

# With fewer than three cores, GPTQModel's own choice makes it fail.
os.environ["GPTQMODEL_CPU_WORKERS"] = "2"

import modelopt.torch.quantization as modelopt
import torch
import transformers
from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

VOCABULARY = 40
GPTQMODEL = {
    "gptq-4": {"bits": 4, "group_size": 128},
    "gptq-4-ordered": {"bits": 4, "group_size": 32, "sym": False, "desc_act": True},
    "gptq-4-v2": {"bits": 4, "group_size": 32, "sym": False, "format": "gptq_v2"},
    "gptq-2": {"bits": 2, "group_size": 16, "sym": False},
    "gptq-3": {"bits": 3, "group_size": 32, "sym": False, "desc_act": True},
    "gptq-8-by-channel": {"bits": 8, "group_size": -1, "sym": False, "act_group_aware": False},
    "gptq-mixed": {"bits": 4, "group_size": 32, "dynamic": {r"+:.*down_proj": {"bits": 8, "group_size": 64}}},
    "awq": {"bits": 4, "group_size": 32, "sym": False, "method": "awq", "format": "gemm"},
}


def _fp8(codes, scales, _):
    if scales.ndim == 4:
        return FP8QTensor(codes.shape, torch.float32, codes).dequantize(
            scale=scales[:, 0, :, 0], block_sizes={-1: 128, -2: 128}
        )
    return FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales.view(-1, 1))


def _mxfp8(codes, scales, _):
    return MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)


def _nvfp4(codes, scales, global_scale):
    tensor = NVFP4QTensor((len(codes), 2 * codes.shape[1]), torch.float32, codes)
    return tensor.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})


MODELOPT = {
    "modelopt-fp8": (modelopt.FP8_DEFAULT_CFG, _fp8),
    "modelopt-fp8-by-channel": (modelopt.FP8_PER_CHANNEL_PER_TOKEN_CFG, _fp8),
    "modelopt-fp8-by-block": (modelopt.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG, _fp8),
    "modelopt-mxfp8": (modelopt.MXFP8_DEFAULT_CFG, _mxfp8),
    "modelopt-nvfp4": (modelopt.NVFP4_DEFAULT_CFG, _nvfp4),
    "modelopt-nvfp4-weights": (modelopt.W4A16_NVFP4_CFG, _nvfp4),
}


def tiny():
    """Some rows of one layer are positive, so that they have zero points of 0."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, architectures=["LlamaForCausalLM"], **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    model.model.layers[0].mlp.down_proj.weight.data[::5].abs_()
    return model


def write_with_gptqmodel(folder, settings):
    with tempfile.TemporaryDirectory() as original:
        tiny().half().save_pretrained(original)
        words = Tokenizer(models.WordLevel({str(number): number for number in range(VOCABULARY)}, "0"))
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0").save_pretrained(original)
        config = QuantizeConfig(**settings, device="cpu", offload_to_disk=False)
        model = GPTQModel.load(original, config, dtype=torch.float16)
        texts = torch.randint(1, VOCABULARY, (16, 32)).tolist()
        model.quantize([{"input_ids": text, "attention_mask": [1] * len(text)} for text in texts])
        model.save(str(folder))
    loaded = GPTQModel.load(str(folder), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16).model
    layers = {name: layer for name, layer in loaded.named_modules() if hasattr(layer, "qweight")}
    return {name: layer(torch.eye(layer.in_features).half()).T for name, layer in layers.items()}


def write_with_modelopt(folder, config, decode):
    model = modelopt.quantize(tiny().bfloat16(), config, lambda model: model(torch.arange(VOCABULARY)[None]))
    export_hf_checkpoint(model, export_dir=folder)
    saved = load_file(folder / "model.safetensors")
    layers = [key.removesuffix(".weight_scale") for key in saved if key.endswith(".weight_scale")]
    return {
        x: decode(saved[f"{x}.weight"], saved[f"{x}.weight_scale"], saved.get(f"{x}.weight_scale_2")) for x in layers
    }


def main(root):
    for name in (*MODELOPT, *GPTQMODEL):
        if name in MODELOPT:
            weights = write_with_modelopt(root / name, *MODELOPT[name])
        else:
            weights = write_with_gptqmodel(root / name, GPTQMODEL[name])
        save_file({layer: x.contiguous() for layer, x in weights.items()}, root / f"{name}.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
