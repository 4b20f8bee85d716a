"""The Python package."""

import html
import json
import threading
import tracemalloc

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import rp_mlir as rp
from tools import NAMES, assert_same, normal, program, run_jax, save_inputs, tool

X, W = normal(16, 32), normal(32, 8)


def model(params, x):
    return {"y": jnp.tanh(x @ params["w"] * params["scale"]), "sums": (x.sum(0), None)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.transpose, lambda x: x[::2, ::-1], lambda x: x[0, 0], lambda x: x[:0]]
)
def test_round_keeps_shape_and_dtype(dtype, layout):
    x = layout((X * 300).astype(dtype))
    wanted = np.clip(x.astype(np.float64), -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(dtype)
    assert_same(rp.round(x, "f8E4M3FN+saturate"), wanted)


def test_round_takes_a_seed_and_either_byte_order():
    first, again, other = (rp.round(X, "bf16+stochastic", seed=seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert_same(rp.round(X.astype(">f4"), "bf16"), rp.round(X, "bf16"))


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("make", [np.asarray, jnp.asarray])
def test_arrays_come_back_in_their_framework(dtype, make):
    if make is jnp.asarray and "float6" in dtype.name:
        return pytest.skip("XLA has no arrays of 6-bit floats")
    x = make(abs(X).astype(dtype))
    y = rp.compile(program(["rp.copy %x"], x))(x)
    assert type(y) is type(x)
    assert_same(np.asarray(y), x)


@pytest.mark.parametrize("make", [np.asarray, jnp.asarray])
def test_arrays_are_not_copied(make):
    x = make(normal(1 << 20))
    negate = rp.compile(program(["rp.negate %x"], x))
    negate(x)
    tracemalloc.start()
    negate(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.float8_e4m3fn):
        x = torch.from_numpy(X).requires_grad_().to(dtype).T
        y = rp.round(x, "f8E5M2")
        assert y.dtype == dtype and torch.equal(y.float(), x.to(torch.float8_e5m2).float())


def test_jit_takes_and_gives_pytrees():
    params = {"w": W, "scale": np.float32(0.1)}
    got = rp.jit(model, round="bf16", round_at="contractions", precision_model="tpu")(params, x=X)
    flags = ["--round=bf16", "--round-at=contractions", "--precision-model=tpu"]
    sums, y = run_jax(lambda w, scale, x: model({"w": w, "scale": scale}, x), W, params["scale"], X, flags=flags)
    assert got["sums"][1] is None
    assert_same(got["y"], y)
    assert_same(got["sums"][0], sums)


def test_jit_traces_once_for_each_shape_and_types_arguments_as_jax_does():
    traces = []

    def scale(x, factor, unused):
        traces.append(x.shape)
        return x * factor

    scaled = rp.jit(scale)
    with jax.enable_x64(False):
        for x in (X, X + 1, X.astype(np.float64), W.astype(ml_dtypes.bfloat16)):
            assert_same(scaled(x, 3.0, 1), jnp.asarray(x) * 3.0)
    assert traces == [X.shape, W.shape]


def test_jit_takes_and_gives_random_keys():
    def draw(key):
        return jax.random.bits(key, 9), jax.random.split(key)[0]

    (bits, key), (wanted_bits, wanted_key) = (f(jax.random.key(3)) for f in (rp.jit(draw), draw))
    assert (bits == wanted_bits).all() and key == wanted_key


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
def test_compile_takes_text(dialect):
    compiled = rp.compile(jax.jit(lambda x, n: (-x, n + 1)).lower(X, np.int8(0)).as_text(dialect))
    assert compiled.inputs == ((X.shape, np.float32), ((), np.int8))
    negated, count = compiled(X, 4)
    assert_same(negated, -X)
    assert_same(count, np.int8(5))


COPY = program(["rp.copy %x"], X)
CHECK = """func.func @main(%x: tensor<f32>, %y: tensor<f32>) {
  rp.custom_call @check.expect_eq(%x, %y) : (tensor<f32>, tensor<f32>) -> ()
  return
}"""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rp.round(X, "fp8"), "unknown format 'fp8'"),
        (lambda: rp.round(np.arange(3), "bf16"), "expected an array of floats"),
        (lambda: rp.compile("\n  nonsense"), "<program>:2:3: custom op 'nonsense' is unknown"),
        (lambda: rp.compile(COPY)(W), "argument 0: expected tensor<16x32xf32>, but found tensor<32x8xf32>"),
        (lambda: rp.compile(COPY)(X.astype(float)), "but found tensor<16x32xf64>"),
        (lambda: rp.compile(COPY)(), "expected 1 arguments"),
        (lambda: rp.compile(COPY, precision_model="npu"), "unknown precision model 'npu'"),
        (lambda: rp.compile(COPY, threads=0), "from 1 to 1024"),
        (lambda: rp.compile(CHECK)(1.0, 2.0), "<program>:2:3: check failed.*got 1, expected 2"),
        (lambda: rp.sweep(COPY, X, exponent=[0]), "exponent has from 1 to 11 bits, not 0"),
    ],
)
def test_errors_carry_the_diagnostic(call, message):
    with pytest.raises(rp.Error, match=message):
        call()


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="rounding"):
        rp.jit(model, rounding="bf16")


def test_python_goes_on_while_a_program_runs():
    # The loop ends only when another thread changes the flag, which it reads in place.
    waiting = rp.compile(
        """func.func @main(%flag: tensor<1xi32>) -> tensor<i32> {
          %zero = rp.constant dense<0> : tensor<i32>
          %0 = rp.while(%seen = %zero) : tensor<i32> cond {
            %wait = rp.compare EQ, %seen, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
            rp.return %wait : tensor<i1>
          } do {
            %1 = rp.reshape %flag : (tensor<1xi32>) -> tensor<i32>
            rp.return %1 : tensor<i32>
          }
          return %0 : tensor<i32>
        }"""
    )
    flag = np.zeros(1, np.int32)
    threading.Timer(0.05, flag.fill, [7]).start()
    assert waiting(flag) == 7


def test_sweep_gives_what_the_tool_does(tmp_path):
    params = {"w": W, "scale": np.float32(0.1)}
    report = rp.sweep(model, params, X, exponent=[4, 5], mantissa=range(6, 12), sensitivity="bf16", search=0.02)
    flags = ["--exponent=4:5", "--mantissa=6:11", "--json=-", *save_inputs(tmp_path, [params["scale"], W, X])]
    printed = tool("rp-sweep", "-", *flags, text=jax.jit(model).lower(params, X).as_text()).stdout
    assert report.data["results"] == json.loads(printed)["results"]
    assert len(report.data["sensitivity"]) == len(report.data["sites"])
    assert report.data["verdict"]["narrowest"] in repr(report)
    assert html.escape(report.html) in report._repr_html_()
    assert rp.compile(report.program).results[1].shape == (16, 8)
