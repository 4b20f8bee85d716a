"""A loaded model quantizes its inputs, and fuses its layers, by the rules of vLLM's kernels."""

import pytest
import torch
from torch.testing import assert_close

import quantized_checkpoints as q
import rp_mlir as rp
from quantized_checkpoints import ATTENTION, DOWN, X, fp8, scheme

SCALE = torch.tensor(0.03)
STATIC = {"dynamic": False, "strategy": "tensor"}


def near_ties(halfway, top):
    """Rows whose codes depend on whether a kernel divides by the scale or multiplies by its reciprocal."""
    row = halfway[torch.randint(len(halfway), (128,), generator=torch.Generator().manual_seed(0))]
    row[::32] = top
    return row * torch.tensor([0.03, 0.011, 0.017, 0.023, 0.029])[:, None]


FP8_VALUES = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
TIES = torch.cat(
    [near_ties((FP8_VALUES[1:] + FP8_VALUES[:-1]) / 2, 448), near_ties(torch.arange(-127, 127) + 0.5, 127)]
)


def fp8_by_token(x):
    scale = (x.abs().amax(-1, keepdim=True) / 448).clamp(min=1 / (448 * 512))
    return fp8(x / scale) * scale


def fp8_by_group(x, size, least):
    groups = x.view(-1, size)
    scale = groups.abs().amax(-1, keepdim=True).clamp(min=least) / 448
    return (fp8(groups * (1 / scale)) * scale).view(x.shape)


def dynamic_int8(x):
    largest = x.abs().amax(-1, keepdim=True)
    return (x * torch.tensor(127.0).div(largest)).round().nan_to_num() * (largest / 127)


def shifted_int8(x, scale, zero):
    return (((x * (1 / scale)).round() + zero).clamp(-128, 127) - zero) * scale


def asymmetric_int8(x):
    low, high = x.aminmax(dim=-1, keepdim=True)
    scale = (high - low) / 255
    return shifted_int8(x, scale, (-128 - low / scale).round()).nan_to_num()


def static_asymmetric_int8(x, scales=SCALE, zeros=-9):
    low, high = (scales * (-128 - zeros)).min(), (scales * (127 - zeros)).max()
    scale = (high - low) / 255
    return shifted_int8(x, scale, (-128 - low / scale).trunc())


def nvfp4(x):
    blocks = x.unflatten(1, (-1, 16))
    scale = fp8(blocks.abs().amax(-1, keepdim=True) / 6 * 500) / 500
    nearest = ((blocks / scale).nan_to_num(0, 0, 0)[..., None] - q.E2M1).abs().argmin(-1)
    return (q.E2M1[nearest] * scale).flatten(1)


# The rules, with the scales that `compress` gives.
INPUTS = {
    "static fp8": (scheme("FP8"), lambda x: fp8(x * (1 / SCALE)) * SCALE),
    "fp8 by token": (scheme("FP8_DYNAMIC"), fp8_by_token),
    "fp8 by tensor": (scheme("FP8", inputs={"dynamic": True}), lambda x: fp8_by_group(x, x.numel(), 0)),
    "fp8 by group": (
        scheme("FP8_BLOCK", block_structure=[32, 32], inputs={"group_size": 32}),
        lambda x: fp8_by_group(x, 32, 1e-10),
    ),
    "dynamic int8": (scheme("W8A8"), dynamic_int8),
    "int8 with int4 weights": (scheme("W4A8", group_size=32), dynamic_int8),
    "asymmetric int8": (scheme("W8A8", inputs={"symmetric": False}), asymmetric_int8),
    "static int8": (scheme("W8A8", inputs=STATIC), lambda x: (x / SCALE).round().clamp(-128, 127) * SCALE),
    "static asymmetric int8": (scheme("W8A8", inputs=STATIC | {"symmetric": False}), static_asymmetric_int8),
    "nvfp4": (scheme("NVFP4"), nvfp4),
    "mxfp4": (scheme("MXFP4"), lambda x: rp.round(x, "mxfp4+ceil_scale")),
}


def assert_rule(layer, rule, x):
    assert_close(layer(x), rule(x) @ layer.weight.data.T, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", INPUTS)
def test_inputs(tmp_path, name):
    config, rule = INPUTS[name]
    layer = rp.load(q.compress(tmp_path, config)).get_submodule(DOWN)
    for x in (X, *TIES.split(5)):
        assert_rule(layer, rule, x)
    assert torch.equal(rp.jit(layer)(X), layer(X))
    assert_rule(rp.load(tmp_path, activations=False).get_submodule(DOWN), lambda x: x, X)


@pytest.mark.parametrize("name", INPUTS)
def test_inputs_of_any_length_share_a_program(tmp_path, name):
    layer = rp.load(q.compress(tmp_path, INPUTS[name][0])).get_submodule(DOWN)
    jitted = rp.jit(layer)
    for rows in (2, 5, 3, 4):
        assert torch.equal(jitted(X[:rows]), layer(X[:rows]))
    assert jitted.compilations == 2


def test_experts_have_their_own_rule_for_mxfp4(tmp_path):
    def encoder(x):
        codes, exponents = torch.randint(256, (len(x), x.shape[1] // 2)), torch.full((len(x), x.shape[1] // 32), 122)
        return {"weight_packed": codes.byte(), "weight_scale": exponents.byte()}, None

    def rule(x):
        blocks = x.view(-1, 32)
        exponents = (blocks.abs().amax(-1, keepdim=True).view(torch.int32) + (1 << 21) >> 23) - 127 - 2
        return (rp.round(blocks / 2.0**exponents, "f4E2M1FN") * 2.0**exponents).view(x.shape)

    config = q.compressed_config("MXFP4", "mxfp4-pack-quantized")
    q.encode(tmp_path, config, encoder, q.tiny("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=2))
    x = X[[0, 1, 3, 4]]
    assert not torch.equal(rule(x), rp.round(x, "mxfp4+ceil_scale"))
    assert_rule(rp.load(tmp_path).get_submodule("model.layers.0.mlp.experts.1.w2"), rule, x)


def test_fused_layers_share_the_range_of_their_asymmetric_inputs(tmp_path):
    q.compress(tmp_path, INPUTS["static asymmetric int8"][0])
    scales, zeros = torch.tensor([0.01, 0.02, 0.013]), torch.tensor([50, -70, 3])
    for name, scale, zero in zip("qkv", scales, zeros, strict=True):
        parts = {"input_scale": scale.clone(), "input_zero_point": zero.to(torch.int8)}
        q.edit_tensors(tmp_path, {f"{ATTENTION}.{name}_proj.{part}": x for part, x in parts.items()})
    layer = rp.load(tmp_path).get_submodule(ATTENTION).v_proj
    assert_rule(layer, lambda x: static_asymmetric_int8(x, scales, zeros), X[:, :64])


def test_fused_nvfp4_layers_take_the_largest_global_scale(tmp_path):
    sound = rp.load(q.compress(tmp_path, scheme("NVFP4A16"))).get_submodule(ATTENTION)
    name = f"{ATTENTION}.k_proj.weight_global_scale"
    q.edit_tensors(tmp_path, {name: q.tensors_in(tmp_path)[name] * 4})
    faulty = rp.load(tmp_path).get_submodule(ATTENTION)
    for layer, factor in {"q_proj": 0.25, "k_proj": 0.25, "v_proj": 0.25, "o_proj": 1}.items():
        assert torch.equal(getattr(faulty, layer).weight.data, getattr(sound, layer).weight.data * factor)


def test_fused_fp8_layers_are_requantized_and_share_their_input_scale(tmp_path):
    encoder = q.fp8_blocks(128, 128, "weight_scale", input_scale=lambda: torch.rand(()) / 50)
    weights = q.encode(tmp_path, {"quant_method": "fp8", "activation_scheme": "static"}, encoder)
    tensors, fused = q.tensors_in(tmp_path), [f"{ATTENTION}.{name}_proj" for name in "qkv"]
    of_weight, of_input = (max(tensors[f"{x}.{part}_scale"] for x in fused) for part in ("weight", "input"))
    model, x = rp.load(tmp_path), X[:, :64]
    for name in fused:
        weight = fp8(weights[name].half().float() * (1 / of_weight)) * of_weight
        assert_close(model.get_submodule(name)(x), fp8(x / of_input) * of_input @ weight.T, atol=1e-4, rtol=1e-5)
