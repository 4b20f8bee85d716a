"""Which values each part of a selection names, in JAX programs."""

import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import rp_mlir as rp
import scales
from scales import bf16
from tools import assert_same, normal, relative_error

X, W, V = normal(6, 8), normal(8, 8), normal(8, 8, seed=1)


def rows(function, *arguments, **options):
    """Each listed site's class and format, by its name."""
    table = [re.split(r"  +", line) for line in rp.list_sites(function, *arguments, **options).splitlines()[1:]]
    return {name: (classes, format) for name, _, classes, format, *_ in table}


def classes(function, *arguments, **options):
    """Those of the contractions' operands, in program order."""
    return [kind for name, (kind, _) in rows(function, *arguments, **options).items() if re.search(r"\.[lr]hs", name)]


def picked(function, *arguments, at, **options):
    found = rows(function, *arguments, round="bf16", round_at=at, **options)
    return [name for name, (_, format) in found.items() if format == "bf16"]


def close(got, wanted):
    return relative_error(np.asarray(got), np.asarray(wanted)) < 1e-6


def test_weights_are_closed_over_or_named():
    wanted = X @ bf16(W)
    options = {"round": "bf16", "round_at": "weights"}
    assert close(rp.jit(lambda x: x @ W, **options)(X), wanted)
    for named in ({"weight_argnums": 1}, {"weight_argnums": [-1]}, {"weight_argnames": "params"}):
        function = rp.jit(lambda x, params: x @ params["w"], **options, **named)
        assert close(function(X, {"b": V, "w": W}), wanted)
    assert close(function(params={"w": W}, x=X), wanted)
    with pytest.raises(rp.Error, match=r"'weights' matches no float value.*weight_argnums"):
        rp.jit(jnp.matmul, **options)(X, W)
    with pytest.raises(rp.Error, match="weight_argnums has 2, but the call has no such argument"):
        rp.jit(jnp.matmul, **options, weight_argnums=2)(X, W)


def test_an_operand_is_rounded_for_that_use_alone():
    tokens = np.array([1, 5, 2])
    assert close(
        rp.jit(lambda t: (w := jnp.asarray(W))[t] @ w.T, recipe={"weights": "bf16"})(tokens), W[tokens] @ bf16(W).T
    )


def test_weights_are_followed_through_arithmetic_loops_and_branches():
    def model(stack, x):
        x = x @ (jnp.tanh(stack[0]) * 2).astype(jnp.float16).astype(x.dtype)
        x = jax.lax.scan(lambda x, w: (x @ w, None), x, stack)[0]
        return jax.lax.cond(x.sum() > 0, lambda: stack[1] @ x.T, lambda: x.T)

    pair = ["activations", "weights"]
    assert classes(model, np.stack([W, V]), X, weight_argnums=0) == [*pair, *pair, *pair[::-1]]


def test_a_rotary_embedding_is_no_layer():
    assert classes(lambda p: jnp.einsum("i,j->ij", p, W[0]), X[0]) == ["-", "-"]
    assert classes(lambda p: W[None, :, :1] @ p, X[None, :1]) == ["activations", "weights"][::-1]
    assert classes(lambda p: np.stack([W, V])[..., :1] @ p, X[:2, None]) == ["-", "-"]


ATTENTIONS = {
    "plain": lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v,
    "mirrored": lambda q, k, v: (v.mT @ jax.nn.softmax(k @ q.mT, -2)).mT,
    "einsum": lambda q, k, v: jnp.einsum("hqk,hkd->qhd", jax.nn.softmax(jnp.einsum("hqd,hkd->hkq", q, k).mT), v),
    "jax": lambda q, k, v: jax.nn.dot_product_attention(q[None], k[None], v[None], is_causal=True),
    "flax": lambda q, k, v: nn.dot_product_attention(q, k, v),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_keys_and_values(name):
    q, k, v = (normal(4, 4, 8, seed=seed) for seed in range(3))
    got = rp.jit(ATTENTIONS[name], recipe={"kv": "bf16"})(q, k, v)
    assert close(got, ATTENTIONS[name](q, bf16(k), bf16(v)))
    assert sorted(classes(ATTENTIONS[name], q, k, v)) == [
        "attention",
        "attention",
        "attention kv keys",
        "attention kv values",
    ]


def test_scalars_types_and_negation():
    assert_same(
        rp.jit(lambda x: x * 0.999, round="bf16", round_at="all & !scalars")(X), bf16(bf16(X) * np.float32(0.999))
    )
    assert_same(rp.jit(lambda x: x * 0.999, round="bf16", round_at="scalars")(X), X)
    got = rp.jit(lambda x: (x * 3, x.astype(jnp.float16) * 1), recipe={"type:F16": "int8"})(X)
    assert_same(got[0], X * 3)
    assert_same(got[1], scales.elements(X.astype(np.float16), "int8"))


@pytest.mark.parametrize("name", ["mu", "1", "state.mu", "*mu*", "[1]['state']", "result.1.*.mu"])
def test_results_by_name_or_path(name):
    def step(x):
        mu = x * 3
        return mu + 1, {"state": {"mu": mu}}

    first, second = rp.jit(step, recipe={f"result:{name}": "bf16"})(X)
    assert_same(first, X * 3 + 1)
    assert_same(second["state"]["mu"], bf16(X * 3))
    for recipe in ({"all": "bf16", f"result:{name}": None}, {f"all & !result:{name}": "bf16"}):
        assert_same(rp.jit(step, recipe=recipe)(X)[1]["state"]["mu"], bf16(X) * 3)


def scoped(x):
    for layer in range(2):
        with jax.named_scope("model"), jax.named_scope(f"h/{layer}"):
            with jax.named_scope("mlp"):
                x = jax.jit(jnp.tanh)(jnp.einsum("ij,jk->ik", x, W))
            x = jax.lax.fori_loop(0, 2, jax.named_call(lambda _, x: x @ V, name="mix"), x)
    return jax.named_call(lambda x: x @ W, name="lm_head")(x)


@pytest.mark.parametrize(
    ("at", "layers"),
    [
        ("in:lm_head", ["lm_head"]),
        ("IN: LM_Head", ["lm_head"]),
        ("in:h.*.mlp", ["model.h.0.mlp", "model.h.1.mlp"]),
        ("in:model.h.1", ["model.h.1.mlp", "model.h.1.mix"]),
        ("in:{0,7}.mix", ["model.h.0.mix"]),
        ("!in:h.[01]", ["lm_head"]),
        ("in:h & !in:mlp & !in:0", ["model.h.1.mix"]),
        ("in:lm_head, weights&loc:0/mlp", ["model.h.0.mlp", "lm_head"]),
    ],
)
def test_scopes(at, layers):
    assert picked(scoped, X, at="weights & " + at) == [f"{layer}/dot_general.rhs" for layer in layers]


def test_a_scope_alone_means_all_at_first_and_what_was_picked_later():
    assert picked(scoped, X, at="in:0.mlp") == ["model.h.0.mlp/dot_general", "model.h.0.mlp/tanh"]
    found = rows(scoped, X, recipe={"weights": "int8", "in:h.0": "int4", "in:0.mix": None})
    assert [format for kind, format in found.values() if kind == "weights"] == ["int4", "none", "int8", "int8", "int8"]
    assert {format for kind, format in found.values() if kind != "weights"} == {"none"}


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("in:lm_haed", "matches no float value in the program; the nearest names are lm_head, "),
        ("weights & in:head", "the nearest names are lm_head, "),
        ("in:h.0.mpl", "the nearest names are h.0.mix, h.0.mlp, "),
        ("weights & !in:lmhead", "makes an exception that matches nothing; the nearest names are lm_head"),
        ("op:tan", "the nearest names are tanh, "),
        ("type:bfloat16", "the nearest names are f32"),
        ("gradients", "it has no backward pass"),
        ("weights & activations", "'weights & activations' matches no float value"),
        ("weight", "unknown site 'weight'; the sites are all, "),
        ("weights &", "unknown site ''"),
        ("in:h.[0", "bad pattern 'h.[0'"),
    ],
)
def test_a_selection_that_matches_nothing(at, message):
    with pytest.raises(rp.Error, match=re.escape(message)):
        rp.list_sites(scoped, X, round="bf16", round_at=at)


def test_a_regular_expression_may_hold_an_ampersand():
    assert picked(jax.named_call(jnp.tanh, name="R&D"), X, at="loc:R&D") == ["R_D/tanh"]


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(8, name="down")(nn.Dense(8)(x))


class Linen(nn.Module):
    def setup(self):
        self.h = [Block(), Block()]

    def __call__(self, x):
        return self.rest(self.h[0](x))

    def rest(self, x):
        return self.h[1](x)


def test_the_names_of_flax():
    params = Linen().init(jax.random.key(0), X)
    wanted = ["Linen.h_1.down/dot_general.rhs"]
    assert picked(Linen().apply, params, X, at="weights & in:Linen.h_1.down", weight_argnums=0) == wanted
    assert picked(lambda x: Linen().apply(params, x), X, at="weights & in:h_1.down") == wanted
    model = nnx.Sequential(*(nnx.Linear(8, 8, rngs=nnx.Rngs(0)) for _ in range(2)))
    (name,) = picked(lambda model, x: model(x), model, X, at="activations & in:layers.1", weight_argnums=0)
    assert name.startswith("model.layers.1.kernel")


def test_the_names_of_equinox():
    arrays, rest = eqx.partition(eqx.nn.MLP(8, 8, 8, 2, key=jax.random.key(0)), eqx.is_array)

    def function(mlp, x):
        return jax.vmap(eqx.combine(mlp, rest))(x)

    assert len(picked(function, arrays, X, at="weights & in:MLP.*.Linear", weight_argnums=0)) == 3
    (name,) = picked(function, arrays, X, at="weights & in:layers.2", weight_argnums=0)
    assert name.startswith("mlp.layers.2.weight/")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint, jax.jit])
@pytest.mark.parametrize("way", ["grad", "vjp"])
def test_gradients_of_a_layer(way, wrap):
    recipe = {"weights": "bf16", "activations": "f16", "activations & gradients": "fixed8_4"}
    layer, g = wrap(lambda w, x: x @ w), normal(6, 8, seed=2)
    functions = {
        "grad": jax.grad(lambda w, x, g: (layer(w, x) * g).sum(), (0, 1)),
        "vjp": lambda w, x, g: jax.vjp(layer, w, x)[1](g),
    }
    of_w, of_x = rp.jit(functions[way], recipe=recipe, weight_argnums=0)(W, X, g)
    rounded = scales.elements(g, "fixed8_4")
    assert close(of_w, X.astype(np.float16).astype(np.float32).T @ rounded)
    assert close(of_x, rounded @ bf16(W).T)


def test_a_backward_contraction_is_classed_as_its_forward_one():
    def loss(stack, x):
        x = jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, stack)[0]
        k = 2 * x
        v = 3 * x
        return (ATTENTIONS["plain"](x, k, v) ** 2).mean()

    found = rows(jax.grad(loss), np.stack([W, V]), X, weight_argnums=0, recipe={"contractions": "bf16"})
    backward = [kind for name, (kind, _) in found.items() if name.startswith("backward/")]
    assert backward[::2] == ["attention gradients"] * 4 + ["activations gradients"] * 2
    of_attention = ["attention", "attention", "attention kv keys", "attention kv values"]
    assert sorted(backward[1::2]) == ["activations", *of_attention, "weights"]


def test_gradients_leave_the_forward_pass_and_the_update_alone():
    def step(w, x):
        y, gradient = jax.value_and_grad(lambda w: jnp.sin(x @ w).sum())(w)
        return y, gradient, w - gradient / 3

    y, gradient, updated = rp.jit(step, recipe={"gradients": "bf16"})(W, X)
    assert_same(y, rp.jit(step)(W, X)[0])
    assert_same(gradient, bf16(gradient))
    assert relative_error(gradient, bf16(X.T @ bf16(np.cos(X @ W)))) < 1e-4
    assert_same(updated, W - gradient / 3)
