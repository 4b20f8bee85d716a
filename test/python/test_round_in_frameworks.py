"""rp.round under the transformations of JAX and PyTorch, and rp.export of a JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import rp_mlir as rp
from tools import assert_same, normal, tool

X = normal(3, 40) * np.float32([[1], [1e3], [1e-39]])
FORMATS = ["bf16", "e8m3+subnormals", "f8E4M3FN+saturate", "mxfp4", "nvfp4"]


def each_row(format):
    return np.stack([rp.round(row, format) for row in X])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("jit", [lambda function: function, jax.jit, rp.jit], ids=["eager", "jax", "rp"])
def test_under_jax(jit, format):
    def rounded(x):
        return rp.round(x, format)

    assert_same(np.asarray(jit(rounded)(X)), rp.round(X, format))
    assert_same(np.asarray(jit(jax.vmap(rounded, 1))(X.T)), each_row(format))
    gradient = jit(jax.grad(lambda x: jnp.sum(rounded(x) ** 2)))(X[:2])
    assert_same(np.asarray(gradient), 2 * rp.round(X[:2], format))


@pytest.mark.parametrize("format", FORMATS[::2])
@pytest.mark.parametrize("backend", [None, "aot_eager", "jit"])
def test_under_pytorch(backend, format):
    torch.compiler.reset()

    def rounded(x):
        return rp.round(x, format), torch.vmap(lambda row: rp.round(row, format), 1)(x.T)

    compiled = {None: rounded, "jit": rp.jit(rounded)}.get(backend) or torch.compile(
        rounded, backend=backend, fullgraph=True
    )
    x = torch.tensor(X, requires_grad=True)
    whole, by_rows = compiled(x)
    (whole * 3 + by_rows).sum().backward()
    assert_same(whole.detach().numpy(), rp.round(X, format))
    assert_same(by_rows.detach().numpy(), each_row(format))
    assert (x.grad == 4).all()


def test_under_torch_func():
    x = torch.tensor(X[:2])
    gradient = torch.func.grad(lambda x: rp.round(x, "bf16").square().sum())
    assert torch.equal(torch.vmap(gradient)(x), 2 * x.bfloat16().float())


@pytest.mark.parametrize(("jit", "array"), [(jax.jit, jnp.asarray), (rp.jit, jnp.asarray), (rp.jit, torch.tensor)])
def test_stochastic_bits_are_fresh_unless_seeded(jit, array):
    def rounded(x):
        return [rp.round(x, "bf16+stochastic", seed=seed) for seed in (None, None, 2**64 - 1)]

    function = jit(rounded)
    (first, second, seeded), (later, _, seeded_later) = (map(np.asarray, function(array(X))) for _ in range(2))
    assert (first != second).any() and (first != later).any()
    assert_same(seeded, rp.round(X, "bf16+stochastic", seed=2**64 - 1))
    # Each call of a program on rp draws fresh bits.
    assert (seeded_later == seeded).all() == (jit is jax.jit)


def test_a_thread_that_flushes_subnormals_changes_no_bit():
    x = np.tile(X[2], 1 << 13)
    wanted = rp.round(x, "mxfp4")
    torch.set_flush_denormal(True)
    try:
        got, flushed = rp.round(x, "mxfp4"), x[:1] * 2
    finally:
        torch.set_flush_denormal(False)
    assert_same(got, wanted)
    assert wanted.any() and not flushed.any()


def test_errors_come_while_tracing():
    with pytest.raises(rp.Error, match="unknown format 'fp8'"):
        jax.jit(lambda x: rp.round(x, "fp8")).trace(X)
    with pytest.raises(rp.Error, match="expected an array of floats"):
        rp.jit(lambda x: rp.round(x, "bf16"))(torch.arange(3))


def test_the_tools_run_an_exported_jax_function(tmp_path):
    def model(params, x, power):
        return rp.round(x @ params["w"], "f16") ** power + params["b"]

    params = {"w": normal(40, 2), "b": 1.5}
    files = rp.export(model, params, X, 2, static_argnums=2, path=tmp_path / "net.mlir")
    assert files == (tmp_path / "net.mlir", tmp_path / "net.npz") and len(list(tmp_path.iterdir())) == 2
    tool("rp-run", files.program, f"--input={files.arrays}", f"--output={tmp_path}/y.npy")
    assert_same(np.load(tmp_path / "y.npy"), rp.jit(model, static_argnums=2)(params, X, 2))
