"""`rp.load` of GGUF files, against the gguf package and transformers."""

import re

import gguf
import numpy as np
import pytest
import torch
import transformers

import ggml_formats
import rp_mlir as rp
import tiny_gguf
from rp_mlir._checkpoints.gguf.model import load_tokenizer
from tiny_gguf import CASES, Type
from tools import assert_same, normal, relative_error

TOKENS = torch.randint(tiny_gguf.VOCABULARY, (2, 12), generator=torch.Generator().manual_seed(0))
# The format of the other operand in llama.cpp's CPU kernels, which its table of types calls vec_dot_type.
INPUT_FORMATS = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL"], "q8_0"),
    **dict.fromkeys(["Q4_1", "Q5_1"], "q8_1"),
    **dict.fromkeys(["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"], "q8_k"),
    "F16": "f16",
    "BF16": "bf16",
}


def parts(case="mistral", **changes):
    model = tiny_gguf.make_model(case, **changes)
    return model, tiny_gguf.metadata_of(case, model.config), tiny_gguf.tensors_of(case, model)


def logits(model, tokens=TOKENS):
    return model(tokens, use_cache=False).logits.numpy()


def random_blocks(shape, kind):
    """Any bytes are blocks. Those with a scale that is not finite are drawn again."""
    rng, (values, size) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (2 * np.prod(shape) // values, size), np.uint8)
    with np.errstate(all="ignore"):
        is_usable = (abs(gguf.dequantize(blocks, kind)) < 1e30).all(1)
    return blocks[is_usable][: np.prod(shape) // values].reshape(*shape[:-1], -1)


@pytest.mark.parametrize("name", INPUT_FORMATS)
def test_each_type_has_ggufs_bits_and_llama_cpps_inputs(name, tmp_path):
    kind, (_, metadata, tensors) = Type[name], parts(intermediate_size=512, num_hidden_layers=1)
    data = random_blocks((64, 512), kind)
    tensors["blk.0.ffn_down.weight"] = data.view(np.float16) if name == "F16" else data, kind
    path = tiny_gguf.write(tmp_path / "model.gguf", "llama", metadata, tensors)
    layer, weight, x = rp.load(path).model.layers[0].mlp.down_proj, gguf.dequantize(data, kind), normal(9, 512)
    assert_same(layer.stored.dequantize().numpy(), weight)
    assert layer.stored.nbytes == data.nbytes

    format = INPUT_FORMATS[name]
    if format.startswith("q"):
        inputs = ggml_formats.rounded(x, format)
    else:
        inputs = gguf.dequantize(gguf.quantize(x, kind), kind)
    assert relative_error(layer(torch.from_numpy(x)).numpy(), np.float64(inputs) @ weight.T) < 2e-6


@pytest.mark.parametrize("case", CASES)
def test_an_f32_file_gives_the_model_that_it_was_made_from(case, tmp_path):
    model, metadata, tensors = parts(case)
    loaded = rp.load(tiny_gguf.write(tmp_path / "m.gguf", CASES[case][0], metadata, tensors), activations=False)
    assert relative_error(logits(loaded), logits(model)) < 2e-5


@pytest.mark.parametrize("case", ["llama", "mixtral", "gpt2"])
def test_a_quantized_file_gives_the_model_with_rounded_weights(case, tmp_path):
    model, metadata, tensors = parts(case, num_hidden_layers=1)
    path = tiny_gguf.write(tmp_path / "m.gguf", CASES[case][0], metadata, tiny_gguf.quantized(tensors, Type.Q5_1))
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 and not re.search(r"\.gate\.|wpe", name):
            x = parameter.T if ".c_" in name else parameter
            x.copy_(torch.from_numpy(ggml_formats.rounded(x.contiguous().numpy(), "q5_1")))
    wanted = logits(model)
    assert relative_error(logits(rp.jit(rp.load(path, activations=False))), wanted) < 2e-5
    assert 1e-3 < relative_error(logits(rp.jit(rp.load(path))), wanted) < 0.1


def test_a_quantized_file_generates_with_two_programs(tmp_path):
    _, metadata, tensors = parts("llama", num_hidden_layers=1)
    loaded = rp.load(tiny_gguf.write(tmp_path / "m.gguf", "llama", metadata, tiny_gguf.quantized(tensors, Type.Q4_0)))
    jitted, how = rp.jit(loaded), {"min_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    found = jitted.generate(TOKENS[:1], max_new_tokens=4, **how)
    assert jitted.compilations == 2
    assert torch.equal(torch.stack(found.logits, 1), rp.jit(loaded)(found.sequences).logits[:, 11:-1])


def test_the_cache_holds_f16_values(tmp_path):
    _, metadata, tensors = parts()
    path = tiny_gguf.write(tmp_path / "m.gguf", "llama", metadata, tensors)
    for activations in (True, False):
        layer = rp.load(path, activations=activations)(TOKENS, use_cache=True).past_key_values.layers[1]
        assert [torch.equal(x, x.half().float()) for x in (layer.keys, layer.values)] == [activations] * 2


def test_shards(tmp_path):
    model, metadata, tensors = parts()
    tiny_gguf.write(tmp_path / "m.gguf", "llama", metadata, tensors, split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    assert relative_error(logits(rp.load(tmp_path, gguf_file=first.name, activations=False)), logits(model)) < 2e-5
    with pytest.raises(rp.Error, match="is not the first shard"):
        rp.load(second)
    third.unlink()
    with pytest.raises(rp.Error, match=r"a shard of .* is missing: there is no file .*m-00003-of-00003\.gguf"):
        rp.load(first)


def test_the_tokenizer_comes_from_the_file(tmp_path):
    _, metadata, tensors = parts()
    words = ["a", "b", "ab", "Ġ", "Ġab", *(f"<{number}>" for number in range(tiny_gguf.VOCABULARY - 5))]
    del metadata["llama.vocab_size"]
    metadata |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": words}
    metadata |= {"tokenizer.ggml.merges": ["a b", "Ġ ab"], "tokenizer.ggml.token_type": [1] * len(words)}
    path = tiny_gguf.write(tmp_path / "m.gguf", "llama", metadata, tensors)
    assert rp.load(path).config.vocab_size == len(words)
    assert load_tokenizer(str(path))("ab aba").input_ids == [2, 4, 0]


UP = "blk.1.ffn_up.weight"


@pytest.mark.parametrize(
    ("keys", "changed", "message"),
    [
        ({}, {UP: None}, f"lacks {UP}"),
        ({}, {"blk.0.ssm_in.weight": normal(4)}, "holds blk.0.ssm_in.weight, which is no part of a llama model"),
        ({}, {UP: (np.zeros((96, 34), np.uint8), Type.MXFP4)}, f"{UP} has the type MXFP4, which rp does not support"),
        ({}, {UP: normal(64, 96)}, f"{UP} has the shape [64, 96], but the metadata say [96, 64]"),
        ({}, {"rope_factors_long.weight": normal(16)}, "holds rope_factors_long.weight"),
        ({"block_count": 3}, {}, "lacks blk.2.attn_q.weight"),
        ({"embedding_length": None}, {}, "lacks the metadata key llama.embedding_length"),
        ({"attention.head_count": 0}, {}, "llama.attention.head_count is 0"),
        ({"feed_forward_length": [96, 32]}, {}, "llama.feed_forward_length is [96, 32]"),
        ({"rope.freq_base": "high"}, {}, "llama.rope.freq_base is 'high'"),
        ({"rope.scaling.type": "other"}, {}, "llama.rope.scaling.type is 'other'"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(keys, changed, message, tmp_path):
    _, metadata, tensors = parts()
    metadata |= {f"llama.{key}": value for key, value in keys.items()}
    kept = ({key: x for key, x in each.items() if x is not None} for each in (metadata, tensors | changed))
    with pytest.raises(rp.Error, match=re.escape(message)):
        rp.load(tiny_gguf.write(tmp_path / "m.gguf", "llama", *kept))


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    _, metadata, tensors = parts()
    path = tiny_gguf.write(tmp_path / "m.gguf", "llama", metadata | {"tokenizer.ggml.merges": ["a b"] * 99}, tensors)
    whole = path.read_bytes()
    for data, message in [
        (whole[:-100], "is truncated: output.weight ends at byte"),
        *((whole[:size], "is truncated: it ends before") for size in (0, 10, 300, 1000, 2500)),
        (b"<html>" * 10, "is not a valid GGUF file"),
    ]:
        path.write_bytes(data)
        with pytest.raises(rp.Error, match=message):
            rp.load(path)
    with pytest.raises(rp.Error, match="has the architecture mamba, which rp cannot load"):
        rp.load(tiny_gguf.write(path, "mamba", metadata, tensors))
    with pytest.raises(rp.Error, match="is big-endian"):
        rp.load(tiny_gguf.write(path, "llama", metadata, {}, endianess=gguf.GGUFEndian.BIG))
    with pytest.raises(rp.Error, match="there is no file"):
        rp.load(tmp_path / "other.gguf")


def test_jit_runs_what_transformers_has_dequantized_as_it_is(tmp_path):
    model, metadata, tensors = parts("qwen2")
    model.save_pretrained(tmp_path)
    tiny_gguf.write(tmp_path / "model.gguf", "qwen2", metadata, tiny_gguf.quantized(tensors, Type.Q4_0))
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="model.gguf").requires_grad_(False)
    assert relative_error(logits(rp.jit(plain)), logits(plain)) < 1e-5 < relative_error(logits(model), logits(plain))
