"""Compares the bits of device="cuda" with the CPU's, on each kind of kernel."""

from functools import partial

import numpy as np
from cases import difference, main

import rp_mlir as rp

ELEMENTWISE = """func.func @main(%x: T, %y: T) -> T {
  %0 = rp.OP : (OPERANDS) -> T
  return %0 : T
}"""
SOFTMAX = """func.func @main(%x: T) -> T {
  %least = rp.constant dense<0xFF800000> : tensor<f32>
  %zero = rp.constant dense<0.0> : tensor<f32>
  %top = rp.reduce(%x init: %least) applies rp.maximum across dimensions = [ALONG] : (T, tensor<f32>) -> R
  %tops = rp.broadcast_in_dim %top, dims = [KEPT] : (R) -> T
  %below = rp.subtract %x, %tops : T
  %weights = rp.exponential %below : T
  %sum = rp.reduce(%weights init: %zero) applies rp.add across dimensions = [ALONG] : (T, tensor<f32>) -> R
  %sums = rp.broadcast_in_dim %sum, dims = [KEPT] : (R) -> T
  %0 = rp.divide %weights, %sums : T
  return %0 : T
}"""
CONVOLUTION = """func.func @main(%x: tensor<2x9x11x64xf32>, %w: tensor<3x3x64x24xf32>) -> tensor<2x5x11x24xf32> {
  %0 = rp.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {stride = [2, 1], pad = [[1, 1], [1, 1]]}
    : (tensor<2x9x11x64xf32>, tensor<3x3x64x24xf32>) -> tensor<2x5x11x24xf32>
  return %0 : tensor<2x5x11x24xf32>
}"""
# Most rows get several updates, so the result depends on their order.
SCATTER_AND_GATHER = """
func.func @main(%x: tensor<11x300xf32>, %at: tensor<50xi32>, %y: tensor<50x300xf32>) -> tensor<50x300xf32> {
  %0 = "rp.scatter"(%x, %at, %y) <{scatter_dimension_numbers = #rp.scatter<update_window_dims = [1],
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = rp.add %a, %b : tensor<f32>
    rp.return %c : tensor<f32>
  }) : (tensor<11x300xf32>, tensor<50xi32>, tensor<50x300xf32>) -> tensor<11x300xf32>
  %1 = "rp.gather"(%0, %at) <{slice_sizes = array<i64: 1, 300>, dimension_numbers = #rp.gather<offset_dims = [1],
      collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
    : (tensor<11x300xf32>, tensor<50xi32>) -> tensor<50x300xf32>
  return %1 : tensor<50x300xf32>
}"""
SORT = """func.func @main(%x: tensor<37x300xf32>) -> tensor<37x300xf32> {
  %0 = "rp.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = rp.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    rp.return %c : tensor<i1>
  }) : (tensor<37x300xf32>) -> tensor<37x300xf32>
  return %0 : tensor<37x300xf32>
}"""
LOOP = """func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %one = rp.constant dense<1> : tensor<i32>
  %limit = rp.constant dense<5> : tensor<i32>
  %0:2 = rp.while(%n = %one, %y = %x) : tensor<i32>, tensor<64x64xf32> cond {
    %more = rp.compare LT, %n, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    rp.return %more : tensor<i1>
  } do {
    %next = rp.add %n, %one : tensor<i32>
    %product = rp.dot %y, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
    %z = rp.tanh %product : tensor<64x64xf32>
    rp.return %next, %z : tensor<i32>, tensor<64x64xf32>
  }
  return %0#1 : tensor<64x64xf32>
}"""

SUM = """func.func @main(%x: T) -> tensor<f32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %0 = rp.reduce(%x init: %zero) applies rp.add across dimensions = [0, 1] : (T, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}""".replace("T", "tensor<999x1001xf32>")
ATTENTION = """func.func @main(%q: T, %k: T, %v: T) -> T {
  %0 = rp.attention %q, %k, %v : (T, T, T) -> T
  return %0 : T
}""".replace("T", "tensor<1x2x150x40xbf16>")
ATTENTION_KERNELS = {"flash2": {}, "flash3": {"accumulate": "h100"}, "tiled+keys=64": {"accumulate": "f16"}}
# The formats of activations and weights: blocks of each size beside a tile, on tensor cores and without them.
CODES = {
    "rows": ("int8+scale=row", "int8+scale=row"),
    "8": ("int8+scale=row", "int4+scale=8"),
    "16": ("nvfp4", "nvfp4"),
    "32": ("mxfp4", "mxfp4"),
    "256": ("int8+scale=row", "int4+scale=256"),
    "zero_points": ("uint8+scale=row+zero_point", "uint4+scale=128+zero_point"),
    "floats": ("mxfp8_e4m3", "mxfp4"),
}


def elementwise(op, element="f32"):
    text = ELEMENTWISE.replace("OPERANDS", "T, T" if "%y" in op else "T").replace("OP", op)
    return text.replace("T", f"tensor<99x128x{element}>")


def softmax(rows, columns, along):
    text = SOFTMAX.replace("ALONG", str(along)).replace("KEPT", str(1 - along))
    return text.replace("R", f"tensor<{(columns, rows)[along]}xf32>").replace("T", f"tensor<{rows}x{columns}xf32>")


def dot(rows, depth, columns, element="f32", result="f32"):
    """Multiplies as a linear layer does: both operands have the depth last."""
    x, w = f"tensor<{rows}x{depth}x{element}>", f"tensor<{columns}x{depth}x{element}>"
    y = f"tensor<{rows}x{columns}x{result}>"
    return f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %0 = rp.dot_general %x, %w, contracting_dims = [1] x [1] : ({x}, {w}) -> {y}
      return %0 : {y}
    }}"""


def normal(random, shape, dtype):
    return (random.standard_normal(shape) * (5 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


def with_specials(random, shape, dtype, scales=1):
    """Has both infinities, a NaN, a negative zero and a subnormal."""
    x = random.standard_normal(shape) * scales
    x.flat[random.choice(x.size, 5, replace=False)] = [np.inf, -np.inf, np.nan, -0.0, 1e-41]
    with np.errstate(over="ignore"):
        return x.astype(dtype)


def extreme(random, shape, dtype):
    return with_specials(random, shape, dtype, 2.0 ** random.integers(-30, 20, shape))


def near(exponent):
    """Values around 2 to this power, so that their products and sums overflow or become subnormal."""

    def values(random, shape, dtype):
        return (random.standard_normal(shape) * 2.0 ** (exponent + random.integers(-2, 3, (shape[0], 1)))).astype(dtype)

    return values


def compare(text, values=normal, **options):
    on_cpu, on_gpu = (rp.compile(text, device=device, **options) for device in ("cpu", "cuda"))
    random = np.random.default_rng(0)
    inputs = [values(random, shape, dtype) for shape, dtype in on_cpu.inputs]
    return difference(on_gpu(*inputs), on_cpu(*inputs))


def all_checks():
    def check(name, *arguments, **options):
        return name, partial(compare, *arguments, **options)

    for element in ("f16", "bf16", "f32", "f64"):
        for op in ("add", "multiply", "divide", "maximum"):
            yield check(f"{op}/{element}", elementwise(f"{op} %x, %y", element), extreme)
    # The sine runs on the host, between two copies.
    for op in ("sqrt", "rsqrt", "exponential", "exp2", "log", "tanh", "logistic", "erf", "erfc", "sine"):
        yield check(f"{op}/f32", elementwise(f"{op} %x"), extreme)
    formats = ["bf16", "f16+stochastic", "f8E4M3FN", "e5m2+subnormals+odd", "mxfp4", "nvfp4", "int4+scale=row", "nf4"]
    for format in formats:
        yield check(f"round/{format}", elementwise("multiply %x, %y"), extreme, round=format, round_at="all")
    for rows, columns, along in [(300, 8, 1), (70, 64, 1), (3, 9001, 1), (500, 70, 0)]:
        yield check(f"softmax/{rows}x{columns}", softmax(rows, columns, along))
    for shape in [(30, 700, 45), (1, 300, 70), (1500, 33, 1401)]:
        yield check(f"dot/{'x'.join(map(str, shape))}", dot(*shape))
    for element, result in [("i8", "i32"), ("bf16", "bf16"), ("f64", "f64")]:
        yield check(f"dot/{element}", dot(20, 300, 36, element, result))
    for recipe in ("fp8", "w8a8", "w4a16", "w4a4_mxfp4"):
        yield check(f"recipe/{recipe}", dot(20, 256, 32), recipe=recipe, weight_argnums=1)
    for name, (activations, weights) in CODES.items():
        recipe = {"activations": activations, "weights": weights}
        for shape in [(1, 512, 70), (37, 1296, 45), (700, 512, 1500)]:
            yield check(f"codes/{name}/{'x'.join(map(str, shape))}", dot(*shape), recipe=recipe, weight_argnums=1)
    for accumulator in ("bf16", "f16+down", "bf16+stochastic"):
        yield check(f"accumulate/{accumulator}", dot(20, 160, 32), accumulate=accumulator)
    # The GPU's own device runs on its tensor cores, and the others on ordinary instructions.
    cores = {"v100": "f16", "a100": "f16 bf16 f32", "l40": "f8E4M3FN", "h100": "f16 bf16 f32 f8E4M3FN"}
    for device, elements in (cores | {"h100+fast": "f8E4M3FN"}).items():
        for element in elements.split():
            yield check(f"cores/{device}/{element}", dot(20, 165, 21, element), accumulate=device)
    for element in ("f16", "bf16", "f32", "f8E4M3FN", "f8E5M2"):
        yield check(f"cores/h100/special/{element}", dot(40, 64, 40, element), with_specials, accumulate="h100")
    for element in ("bf16", "f32"):
        for name, exponent in {"overflow": 63, "subnormal": -67}.items():
            yield check(f"cores/h100/{name}/{element}", dot(40, 64, 40, element), near(exponent), accumulate="h100")
    for element in ("bf16", "f8E4M3FN"):
        yield check(f"cores/h100/large/{element}", dot(1500, 300, 1408, element), accumulate="h100")
    yield check("convolution", CONVOLUTION)
    yield check("convolution/h100", CONVOLUTION, accumulate="h100")
    for kernel, options in ATTENTION_KERNELS.items():
        yield check(f"attention/{kernel}", ATTENTION, attention=kernel, **options)
    yield check("sum", SUM)
    yield check("scatter", SCATTER_AND_GATHER)
    yield check("sort", SORT)
    yield check("loop", LOOP)


if __name__ == "__main__":
    main(__doc__, dict(all_checks()))
