"""The programs that rp and XLA:CPU both run, written as a JAX user would write them."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    group: str
    function: Callable[..., object]
    shapes: tuple[Shape, ...]
    # Largest accepted ||rp - xla|| / ||xla||. Above zero where summation order or a
    # transcendental's last bit may tip a later rounding the other way.
    tolerance: float


def bf16(x: jax.Array) -> jax.Array:
    return lax.reduce_precision(x, 8, 7)


def half(x: jax.Array) -> jax.Array:
    return lax.reduce_precision(x, 5, 10)


def e5m2(x: jax.Array) -> jax.Array:
    return lax.reduce_precision(x, 5, 2)


def gelu(x: jax.Array) -> jax.Array:
    inner = half(0.7978845608 * half(x + half(0.044715 * half(x * half(x * x)))))
    return half(half(0.5 * x) * half(1 + half(jnp.tanh(inner))))


def softmax(x: jax.Array) -> jax.Array:
    weights = bf16(jnp.exp(bf16(x - x.max(-1, keepdims=True))))
    return bf16(weights / weights.sum(-1, keepdims=True))


def layer_norm(x: jax.Array) -> jax.Array:
    centered = bf16(x - x.mean(-1, keepdims=True))
    return bf16(centered * lax.rsqrt((centered * centered).mean(-1, keepdims=True) + 1e-5))


def linear(x: jax.Array, w: jax.Array) -> jax.Array:
    return bf16(bf16(x) @ bf16(w * w.shape[0] ** -0.5))


def conv(x: jax.Array, w: jax.Array, stride: int = 1) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    scaled = bf16(w * (w.size // w.shape[-1]) ** -0.5)
    return lax.conv_general_dilated(bf16(x), scaled, (stride, stride), "SAME", dimension_numbers=layout)


def cnn(x: jax.Array, w1: jax.Array, w2: jax.Array, w3: jax.Array, head: jax.Array) -> jax.Array:
    x = jax.nn.relu(conv(x, w1))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = jax.nn.relu(conv(x, w2, stride=2))
    x = jax.nn.relu(x + conv(x, w3))
    return linear(x.mean((1, 2)), head)


def transformer_block(x: jax.Array, qkv: jax.Array, out: jax.Array, up: jax.Array, down: jax.Array) -> jax.Array:
    tokens, width = x.shape
    q, k, v = (part.reshape(tokens, -1, 64) for part in jnp.split(linear(layer_norm(x), qkv), 3, -1))
    scores = jnp.where(jnp.tri(tokens, dtype=bool), jnp.einsum("qhd,khd->hqk", q, k) / 8, -1e9)
    x = x + linear(jnp.einsum("hqk,khd->qhd", softmax(scores), v).reshape(tokens, width), out)
    return x + linear(gelu(linear(layer_norm(x), up)), down)


def mlp_gradients(x: jax.Array, y: jax.Array, *weights: jax.Array) -> tuple[jax.Array, ...]:
    def loss(layers: tuple[jax.Array, ...]) -> jax.Array:
        hidden = x
        for w in layers[:-1]:
            hidden = jnp.tanh(linear(hidden, w))
        log_p = jax.nn.log_softmax(linear(hidden, layers[-1]))
        return -jnp.take_along_axis(log_p, y.argmax(-1, keepdims=True), -1).mean()

    gradients: tuple[jax.Array, ...] = jax.grad(loss)(weights)
    return gradients


def heat_equation(u: jax.Array) -> jax.Array:
    def step(_: int, u: jax.Array) -> jax.Array:
        around = half(half(u[:-2, 1:-1] + u[2:, 1:-1]) + half(u[1:-1, :-2] + u[1:-1, 2:]))
        return lax.dynamic_update_slice(u, half(0.25 * around), (1, 1))

    settled: jax.Array = lax.fori_loop(0, 50, step, u)
    return settled


def narrow_accumulator_dot(a: jax.Array, b: jax.Array) -> jax.Array:
    def step(total: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return half(total + pair[0][:, None] * pair[1][None, :]), None

    return lax.scan(step, jnp.zeros((a.shape[0], b.shape[1])), (bf16(a).T, bf16(b)))[0]


def depthwise(x: jax.Array, w: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=len(w))


def strided_pool(x: jax.Array) -> jax.Array:
    total: jax.Array = lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
    return total / 9


def batch_norm(x: jax.Array) -> jax.Array:
    centered = x - x.mean((0, 1, 2))
    return centered * lax.rsqrt((centered * centered).mean((0, 1, 2)) + 1e-5)


def power_iteration(matrix: jax.Array, start: jax.Array) -> jax.Array:
    def step(_: int, x: jax.Array) -> jax.Array:
        y = matrix @ x
        return y * lax.rsqrt((y * y).sum())

    last: jax.Array = lax.fori_loop(0, 20, step, start)
    return last


WORKLOADS = {
    "round_1m": Workload("elementwise", e5m2, ((1 << 20,),), 0),
    "round_32m": Workload("elementwise", e5m2, ((1 << 25,),), 0),
    "gelu": Workload("elementwise", gelu, ((1024, 3072),), 1e-3),
    "softmax": Workload("elementwise", softmax, ((4096, 1000),), 1e-3),
    "layer_norm": Workload("elementwise", layer_norm, ((4096, 768),), 1e-3),
    "heat_equation": Workload("elementwise", heat_equation, ((514, 514),), 0),
    "dot_f32": Workload("contraction", jnp.matmul, ((1024, 1024), (1024, 1024)), 1e-5),
    "dot_rounded": Workload("contraction", linear, ((1024, 1024), (1024, 1024)), 1e-3),
    "dot_skinny": Workload("contraction", linear, ((8, 4096), (4096, 4096)), 1e-3),
    "dot_batched": Workload("contraction", jnp.matmul, ((48, 197, 64), (48, 64, 197)), 1e-5),
    "conv_3x3": Workload("contraction", conv, ((8, 56, 56, 64), (3, 3, 64, 64)), 1e-5),
    "cnn": Workload("model", cnn, ((32, 32, 32, 3), (3, 3, 3, 64), (3, 3, 64, 128), (3, 3, 128, 128), (128, 10)), 1e-2),
    "transformer_block": Workload(
        "model", transformer_block, ((256, 768), (768, 2304), (768, 768), (768, 3072), (3072, 768)), 1e-2
    ),
    "mlp_gradients": Workload("model", mlp_gradients, ((256, 784), (256, 10), (784, 512), (512, 512), (512, 10)), 2e-2),
    "narrow_accumulator": Workload("loop", narrow_accumulator_dot, ((512, 512), (512, 512)), 0),
}

# These are timed only when they are asked for, by name or as "others".
OTHERS = {
    "matrix_vector": Workload("others", jnp.matmul, ((4096, 4096), (4096,)), 1e-5),
    "few_rows_transposed": Workload("others", lambda x, w: x @ w.T, ((8, 4096), (4096, 4096)), 1e-5),
    "exact_gelu": Workload("others", lambda x: jax.nn.gelu(x, approximate=False), ((1 << 22,),), 1e-5),
    "log": Workload("others", lambda x: jnp.log(abs(x) + 1e-9), ((1 << 22,),), 1e-5),
    "conv_nchw": Workload(
        "others", lambda x, w: lax.conv(x, w, (1, 1), "SAME"), ((8, 64, 56, 56), (64, 64, 3, 3)), 1e-5
    ),
    "attention": Workload("others", jax.nn.dot_product_attention, ((1, 1024, 12, 64),) * 3, 1e-5),
    "depthwise_nchw": Workload("others", depthwise, ((4, 144, 56, 56), (144, 1, 3, 3)), 1e-5),
    "pool_nchw": Workload("others", strided_pool, ((8, 64, 56, 56),), 1e-5),
    "batch_norm": Workload("others", batch_norm, ((16, 28, 28, 256),), 1e-5),
    "column_statistics": Workload("others", lambda x: (x.mean(0), x.std(0), x.max(0)), ((8192, 1000),), 1e-5),
    "dropout": Workload(
        "others", lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.9, x.shape), ((1 << 21,),), 0
    ),
    "power_iteration": Workload("others", power_iteration, ((1000, 1000), (1000,)), 1e-3),
    "fft_rows": Workload("others", lambda x: abs(jnp.fft.rfft(x)), ((512, 1024),), 1e-5),
}
