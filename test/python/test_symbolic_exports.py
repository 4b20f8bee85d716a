"""A program of `jax.export` with symbolic shapes is compiled once, and the tools run its text."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import rp_mlir as rp
from tools import assert_same, normal, run, save_inputs, tool

WEIGHTS = normal(16, 16) / 4


def attention(x, w):
    batch, length, width = x.shape
    heads = (x @ w).reshape(batch, length, 2, width // 2)
    scores = jnp.where(jnp.tri(length, dtype=bool), jnp.einsum("bqhd,bkhd->bhqk", heads, heads), -1e9)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), heads).reshape(batch * length, width).mean(0)


ONCE = {
    "attention": attention,
    "gradient": lambda x, w: jax.grad(lambda w: attention(x, w).sum())(w),
    "joined": lambda x, w: jnp.concatenate([x, x[:, -1:]], 1)[:, 1:].reshape(-1, 16),
    "padded": lambda x, w: jnp.pad(x + w[: x.shape[1]], ((0, 0), (1, 2), (0, 0)))[:, ::2],
    "scan": lambda x, w: lax.scan(lambda state, y: (state @ w + y, state), x[:, 0], x.swapaxes(0, 1))[1],
    "sorted": lambda x, w: jnp.sort(x.at[:, 0].set(1), 1)[..., :2] + lax.top_k(x, 2)[0],
    "random": lambda x, w: x + jax.random.normal(jax.random.key(0), x.shape, np.float32),
}
FOR_EACH_SHAPE = {
    "cumulative": lambda x, w: jnp.cumsum(jnp.roll(x, 1, 1), 1),
    "solver": lambda x, w: jnp.linalg.solve(w + 9 * jnp.eye(16, dtype=np.float32), x[0].T),
    "convolution": lambda x, w: lax.conv(x.mT, jnp.stack([w] * 3, 2), (2,), "SAME"),
}


def exported(function, *shapes):
    scope = export.SymbolicScope(["n <= 16"])
    types = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return export.export(jax.jit(function, keep_unused=True))(*types)


@pytest.mark.parametrize("name", [*ONCE, *FOR_EACH_SHAPE])
def test_each_shape_has_the_bits_of_the_function(name):
    function = (ONCE | FOR_EACH_SHAPE)[name]
    program = exported(function, "b, n, 16", "16, 16")
    jitted = rp.jit(program)
    for shape in [(2, 5), (1, 1), (3, 16)]:
        x = normal(*shape, 16)
        got = jitted(x, WEIGHTS)
        assert_same(got, rp.jit(lambda x: program.call(x, WEIGHTS))(x))
        np.testing.assert_allclose(got, function(jnp.asarray(x), WEIGHTS), rtol=1e-4, atol=1e-5)
    assert jitted.compilations == (1 if name in ONCE else 3)
    assert_same(run(program.mlir_module(), [x, WEIGHTS])[0], got)


def test_a_sampler_is_not_rounded():
    program, x = exported(ONCE["random"], "b, n, 16", "16, 16"), normal(2, 5, 16)
    wanted = rp.jit(ONCE["random"], round="bf16")(x, WEIGHTS)
    for each in (program, lambda x, w: program.call(x, w)):
        assert_same(rp.jit(each, round="bf16")(x, WEIGHTS), wanted)


def test_sizes_that_depend_on_each_other():
    program = exported(lambda x, y, z: jnp.append(x, 0.0) * y + z.reshape(-1, 2).sum(), "n", "n + 1", "2 * n")
    compiled = rp.compile(program)
    for n in (3, 1, 16):
        x, y, z = normal(n), normal(n + 1), normal(2 * n)
        np.testing.assert_allclose(compiled(x, y, z), program.call(x, y, z), rtol=1e-5, atol=1e-6)
    assert compiled.compilations == 1
    for sizes in [(3, 5, 6), (3, 4, 7), (17, 18, 34)]:
        with pytest.raises(rp.Error, match="do not fit"):
            compiled(*map(normal, sizes))


def test_the_tools_take_symbolic_sizes_or_refuse_them(tmp_path):
    text = exported(attention, "b, n, 16", "16, 16").mlir_module()
    own = tool("rp-translate", "--import-stablehlo", text=text).stdout
    assert "#rp.size<" in own
    assert "tensor<?x?x16xf32>" in tool("rp-run", "-", "--list-sites", "--round=bf16", text=text).stdout
    x = normal(3, 7, 16)
    assert_same(run(own, [x, WEIGHTS])[0], rp.jit(attention)(x, WEIGHTS))
    assert_same(rp.compile(own)(x, WEIGHTS), rp.jit(attention)(x, WEIGHTS))
    too_long = save_inputs(tmp_path, [normal(1, 17, 16), WEIGHTS])
    assert "must be at least 0, but is -1" in tool("rp-run", "-", *too_long, text=own, check=False).stderr
    assert "the inputs do not fit the symbolic" in tool("rp-run", "-", *too_long, text=text, check=False).stderr
    inputs = save_inputs(tmp_path, [x, WEIGHTS])
    assert "bf16" in tool("rp-sweep", "-", *inputs, "--formats=bf16", text=text).stdout
    for command in (
        ["rp-compile", "-", "-o", tmp_path / "model.o"],
        ["rp-translate", "--export-stablehlo"],
        ["rp-opt", "--rp-to-linalg"],
        ["rp-sweep", "-", *inputs],
        ["rp-explain", "-", *inputs, "--round=bf16"],
    ):
        assert "needs static shapes" in tool(*command, text=own, check=False).stderr
