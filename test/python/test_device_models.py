"""What XLA and PyTorch do on each device, under `precision_model`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal, relative_error, run_jax, tool
from units import BF16, E4M3, E5M2, F16, F32, H100, H100_FAST, H100_FP8, H100_TF32, Unit, unit_dot

X, Y = normal(16, 320), normal(320, 48)
Preset = lax.DotAlgorithmPreset


def dot(precision=None):
    return lambda x, y: jnp.matmul(x, y, precision=precision, preferred_element_type=F32)


@pytest.mark.parametrize(
    ("device", "dtype", "precision", "taken", "unit"),
    [
        ("h100", F32, None, F32, H100_TF32),
        ("h100", F32, "high", F32, H100_TF32),
        ("h100", F32, "highest", F32, None),
        ("h100", F32, ("default", "highest"), F32, None),
        ("a100", F32, None, F32, Unit(4, 24)),
        ("v100", F32, None, F32, None),
        ("h100", BF16, "highest", BF16, H100),
        ("t4", F16, None, F16, Unit(8, 24)),
        ("t4", BF16, None, BF16, None),
        ("h100", E4M3, None, E4M3, H100_FAST),
        ("h100", E4M3, "highest", E4M3, H100_FP8),
        ("h100", E4M3, ("default", "high"), E4M3, H100_FP8),
        ("a100", E4M3, None, F16, Unit(8, 24)),
        ("h100", E5M2, Preset.ANY_F8_ANY_F8_F32, E5M2, H100_FP8),
        ("h100", E4M3, Preset.ANY_F8_ANY_F8_F32_FAST_ACCUM, E4M3, H100_FAST),
        ("h100", F32, Preset.BF16_BF16_F32, BF16, H100),
        ("h100", F32, Preset.TF32_TF32_F32, F32, H100_TF32),
        ("h100", F32, Preset.F32_F32_F32, F32, None),
    ],
)
def test_types_tags_and_algorithms(device, dtype, precision, taken, unit):
    x, y = X.astype(dtype), Y.astype(dtype)
    wanted = unit_dot(x.astype(taken), y.astype(taken), unit) if unit else rp.jit(dot())(x, y)
    assert_same(np.asarray(rp.jit(dot(precision), precision_model=device)(x, y)), wanted)


def test_hlo_takes_a_device_too():
    (got,) = run_jax(dot(), X, Y, flags=["--precision-model=h100"], form=lambda lowered: lowered.as_text("hlo"))
    assert_same(got, unit_dot(X, Y, H100_TF32))


def test_three_products_are_three_sums_with_the_smallest_first():
    def pieces(x):
        high = (x.view(np.uint32) & 0xFFFF0000).view(F32)
        return high.astype(BF16), (x - high).astype(BF16)

    x, y = pieces(X), pieces(Y)
    wanted = unit_dot(x[1], y[0], H100) + unit_dot(x[0], y[1], H100) + unit_dot(x[0], y[0], H100)
    assert_same(np.asarray(rp.jit(dot(Preset.BF16_BF16_F32_X3), precision_model="h100")(X, Y)), wanted)


def test_a_matrix_times_a_vector_stays_in_f32_and_complex_parts_are_tf32():
    assert_same(np.asarray(rp.jit(dot(), precision_model="h100")(X, Y[:, 0])), rp.jit(dot())(X, Y[:, 0]))
    for device, like in [("h100", "gpu"), ("v100", "cpu")]:
        got, wanted = (rp.jit(jnp.matmul, precision_model=each)(X + 1j * X, Y + 2j) for each in (device, like))
        assert_same(np.asarray(got), wanted)


def test_fp8_that_the_program_widens_and_scales_is_one_fp8_product():
    def model(x, y, s, t):
        return (x.astype(F32) * s) @ (y.astype(F32) / t).T

    x, y, s, t = X.astype(E4M3), Y.astype(E5M2), F32(0.3), F32(7)
    got = rp.jit(model, precision_model="h100")(x, y.T, s, t)
    assert_same(np.asarray(got), unit_dot(x, y, H100_FAST) * (s * (1 / t)))
    got = rp.jit(model, precision_model="a100")(x, y.T, s, F32(4))
    assert_same(np.asarray(got), unit_dot(x.astype(F32) * s, y.astype(F32) / 4, Unit(4, 24)))


def test_a_recipe_picks_the_unit_and_an_accumulator_wins_over_the_tags():
    options = {"precision_model": "h100", "round": "f8E4M3FN", "round_at": "contractions"}
    for more, unit in [({}, H100_FAST), ({"accumulate": "h100"}, H100_FP8)]:
        assert_same(np.asarray(rp.jit(dot(), **options, **more)(X, Y)), unit_dot(X.astype(E4M3), Y.astype(E4M3), unit))
    got = rp.jit(dot("highest"), precision_model="h100", accumulate="a100")(X, Y)
    assert_same(np.asarray(got), rp.jit(dot())(X, Y))


@pytest.mark.parametrize("precision", [None, "highest", Preset.BF16_BF16_F32])
def test_the_export_gives_back_what_the_program_said(precision):
    text = jax.jit(dot(precision)).trace(X, Y).lower(lowering_platforms=("cuda",)).as_text()

    def exported(model):
        imported = tool("rp-translate", "--import-stablehlo", f"--precision-model={model}", text=text).stdout
        return tool("rp-translate", "--export-stablehlo", text=imported).stdout

    assert exported("h100") == exported("cpu")


def tensor(x):
    return torch.from_numpy(x.astype(F32)).to(torch.float8_e4m3fn) if x.dtype == E4M3 else torch.from_numpy(x)


def allow_tf32(in_products, in_convolutions):
    torch.backends.cuda.matmul.allow_tf32 = in_products
    # PyTorch's own test helpers, once imported, forbid setting cuDNN's flags as attributes.
    torch.backends.cudnn.set_flags(_allow_tf32=in_convolutions)


def test_allow_tf32_is_read_at_each_call(request):
    request.addfinalizer(lambda: allow_tf32(False, True))

    def model(x, y):
        return x @ y, torch.conv1d(x[..., None], y.T[..., None])[..., 0]

    ours = rp.jit(model, precision_model="h100")
    plain = rp.jit(model)(tensor(X), tensor(Y))
    for allowed in [(False, True), (True, False)]:
        allow_tf32(*allowed)
        for got, exact, is_allowed in zip(ours(tensor(X), tensor(Y)), plain, allowed, strict=True):
            assert_same(got.numpy(), unit_dot(X, Y, H100_TF32) if is_allowed else exact.numpy())


@pytest.mark.parametrize(("is_fast", "unit"), [(False, H100_FP8), (True, H100_FAST)])
@pytest.mark.parametrize("shapes", [((), ()), ((16, 1), (1, 48))])
def test_scaled_mm(is_fast, unit, shapes):
    def model(x, y, s, t, bias):
        return torch._scaled_mm(x, y, s, t, bias, out_dtype=torch.float32, use_fast_accum=is_fast)

    def newer(x, y, s, t, bias):
        kind = torch.nn.functional.ScalingType.RowWise if s.ndim else torch.nn.functional.ScalingType.TensorWise
        options = {"bias": bias, "output_dtype": torch.float32, "use_fast_accum": is_fast}
        return torch.nn.functional.scaled_mm(x, y, s, kind, t, kind, **options)

    x, y, bias = X.astype(E4M3), np.asfortranarray(Y.astype(E4M3)), normal(48)
    s, t = (np.asarray(np.exp(normal(*shape))) for shape in shapes)
    arguments = list(map(tensor, (x, y, s, t, bias)))
    sums = unit_dot(x, y, unit)
    wanted = (sums * t * s if s.ndim else sums * (s * t)) + bias
    for each in (model, newer)[: 1 + hasattr(torch.nn.functional, "scaled_mm")]:
        assert_same(rp.jit(each, precision_model="h100")(*arguments).numpy(), wanted)
    assert relative_error(rp.jit(model)(*arguments).numpy(), model(*arguments).numpy()) < 1e-6


def test_scaled_mm_by_blocks():
    x, y, s, t = X.astype(E4M3), normal(320, 144, dtype=E4M3), np.exp(normal(16, 3)), np.exp(normal(3, 2))
    model = rp.jit(lambda *given: torch._scaled_mm(*given, out_dtype=torch.float32), precision_model="h100")
    got, wanted = model(*map(tensor, (x, y, s, t))), 0
    for i, k in enumerate(slice(first, first + 128) for first in (0, 128, 256)):
        scales = np.outer(s[:, i], t[i].repeat(128)[:144])
        wanted = F32(np.float64(unit_dot(x[:, k], y[k], H100_FP8)) * scales + wanted)
    assert_same(got.numpy(), wanted)
