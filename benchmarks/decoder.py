"""A stack of transformer blocks of distilgpt2's size, written both as rp text and in PyTorch.

The text spares it rp's PyTorch front end, which needs a newer PyTorch than a machine with a GPU may have.
"""

from collections.abc import Callable, Sequence

import torch

WIDTH, HEADS, LAYERS = 768, 12, 6
# The weights of a block: the query, key, value and output projections, and the two layers of the MLP.
SHAPES = [(WIDTH, WIDTH)] * 4 + [(4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]

_BLOCK = """
func.func private @normalize(%x: {narrow}) -> {narrow} {{
  %zero = rp.constant dense<0.0> : tensor<f32>
  %width = rp.constant dense<{width}.0> : {rows}
  %squares = rp.multiply %x, %x : {narrow}
  %sums = rp.reduce(%squares init: %zero) applies rp.add across dimensions = [1] : ({narrow}, tensor<f32>) -> {rows}
  %means = rp.divide %sums, %width : {rows}
  %scale = rp.rsqrt %means : {rows}
  %scales = rp.broadcast_in_dim %scale, dims = [0] : ({rows}) -> {narrow}
  %y = rp.multiply %x, %scales : {narrow}
  return %y : {narrow}
}}
func.func private @project(%x: {narrow}, %w: {square}) -> {heads} {{
  %y = rp.dot_general %x, %w, contracting_dims = [1] x [1] : ({narrow}, {square}) -> {narrow}
  %split = rp.reshape %y : ({narrow}) -> {heads}
  return %split : {heads}
}}
func.func private @block(%x: {narrow}, %wq: {square}, %wk: {square}, %wv: {square}, %wo: {square}, %up: {up},
    %down: {down}) -> {narrow} {{
  %zero = rp.constant dense<0.0> : tensor<f32>
  %least = rp.constant dense<0xFF800000> : tensor<f32>
  %n = call @normalize(%x) : ({narrow}) -> {narrow}
  %q = call @project(%n, %wq) : ({narrow}, {square}) -> {heads}
  %k = call @project(%n, %wk) : ({narrow}, {square}) -> {heads}
  %v = call @project(%n, %wv) : ({narrow}, {square}) -> {heads}
  %s = rp.dot_general %q, %k, batching_dims = [1] x [1], contracting_dims = [2] x [2] : ({heads}, {heads}) -> {scores}
  %top = rp.reduce(%s init: %least) applies rp.maximum across dimensions = [2] : ({scores}, tensor<f32>) -> {queries}
  %tops = rp.broadcast_in_dim %top, dims = [0, 1] : ({queries}) -> {scores}
  %below = rp.subtract %s, %tops : {scores}
  %e = rp.exponential %below : {scores}
  %sum = rp.reduce(%e init: %zero) applies rp.add across dimensions = [2] : ({scores}, tensor<f32>) -> {queries}
  %sums = rp.broadcast_in_dim %sum, dims = [0, 1] : ({queries}) -> {scores}
  %p = rp.divide %e, %sums : {scores}
  %mixed = rp.dot_general %p, %v, batching_dims = [0] x [1], contracting_dims = [2] x [0]
    : ({scores}, {heads}) -> {mixed}
  %turned = rp.transpose %mixed, dims = [1, 0, 2] : ({mixed}) -> {heads}
  %joined = rp.reshape %turned : ({heads}) -> {narrow}
  %attended = rp.dot_general %joined, %wo, contracting_dims = [1] x [1] : ({narrow}, {square}) -> {narrow}
  %y = rp.add %x, %attended : {narrow}
  %m = call @normalize(%y) : ({narrow}) -> {narrow}
  %h = rp.dot_general %m, %up, contracting_dims = [1] x [1] : ({narrow}, {up}) -> {wide}
  %gate = rp.logistic %h : {wide}
  %gated = rp.multiply %h, %gate : {wide}
  %out = rp.dot_general %gated, %down, contracting_dims = [1] x [1] : ({wide}, {down}) -> {narrow}
  %z = rp.add %y, %out : {narrow}
  return %z : {narrow}
}}"""


def _type(*shape: int) -> str:
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def as_text(tokens: int, layers: int = LAYERS) -> str:
    """Returns a program whose arguments are the tokens' vectors, and then the weights."""
    narrow, weights, depth = _type(tokens, WIDTH), [_type(*shape) for shape in SHAPES], WIDTH // HEADS
    block = _BLOCK.format(
        width=WIDTH,
        narrow=narrow,
        wide=_type(tokens, 4 * WIDTH),
        rows=_type(tokens),
        heads=_type(tokens, HEADS, depth),
        mixed=_type(HEADS, tokens, depth),
        scores=_type(HEADS, tokens, tokens),
        queries=_type(HEADS, tokens),
        square=weights[0],
        up=weights[-2],
        down=weights[-1],
    )
    arguments, calls = [f"%x0: {narrow}"], []
    for layer in range(layers):
        names = [f"%w{layer}_{number}" for number in range(len(weights))]
        arguments += map("{}: {}".format, names, weights)
        operands, types = ", ".join([f"%x{layer}", *names]), ", ".join([narrow, *weights])
        calls.append(f"%x{layer + 1} = call @block({operands}) : ({types}) -> {narrow}")
    body = "\n".join(calls)
    return f"{block}\nfunc.func @main({', '.join(arguments)}) -> {narrow} {{\n{body}\nreturn %x{layers} : {narrow}\n}}"


def random_weights(layers: int = LAYERS) -> list[torch.Tensor]:
    return [torch.randn(shape) * 0.02 for shape in SHAPES * layers]


def in_pytorch(
    x: torch.Tensor, weights: Sequence[torch.Tensor], rounded: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """Computes the same, and calls `rounded` on the input of each linear layer."""
    for first in range(0, len(weights), len(SHAPES)):
        *projections, output, up, down = weights[first : first + len(SHAPES)]
        n = rounded(torch.rms_norm(x, [WIDTH], eps=0))
        q, k, v = ((n @ w.T).unflatten(1, (HEADS, -1)).transpose(0, 1) for w in projections)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=1)
        x = x + rounded(mixed.transpose(0, 1).flatten(1)) @ output.T
        x = x + rounded(torch.nn.functional.silu(rounded(torch.rms_norm(x, [WIDTH], eps=0)) @ up.T)) @ down.T
    return x
