"""Passes the GPU arrays of PyTorch, and of JAX and CuPy if they are installed, to programs and studies."""

import importlib.util
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from bits import dot, elementwise, normal
from cases import difference, main

import rp_mlir as rp

# JAX would otherwise take most of the GPU's memory in each process.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
SHAPES = [(3, 5), (), (0, 2)]
RANDOM = np.random.default_rng(0)
PRODUCT = elementwise("multiply %x, %y")
X, Y = normal(RANDOM, (2, 99, 128), np.float32)


def identity(shape, element):
    type = f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"
    return rp.compile(f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}", device="cuda")


def on_gpu(x):
    return torch.from_numpy(x).cuda()


def torch_types():
    types = {"i1": torch.bool, "bf16": torch.bfloat16, "f8E4M3FN": torch.float8_e4m3fn, "complex<f64>": torch.cdouble}
    for shape, element in itertools.product(SHAPES, types):
        x = torch.randint(3, shape).to(types[element]).cuda()
        got = identity(shape, element)(x)
        assert (got.device, got.dtype, got.shape, got.tolist()) == (x.device, x.dtype, shape, x.tolist())


def torch_views():
    program = rp.compile(PRODUCT, device="cuda")
    misaligned = torch.randn(X.size + 1, device="cuda")[1:].view(X.shape)
    others = [on_gpu(X.T.copy()).T, on_gpu(X)[:1].expand(X.shape), on_gpu(X).requires_grad_()]
    for x, y in itertools.product([misaligned, *others], [on_gpu(Y), torch.from_numpy(Y).pin_memory(), Y]):
        assert not (problem := difference(program(x, y).cpu().numpy(), x.detach().cpu().numpy() * Y)), problem


def torch_stream():
    """The argument is written on a stream that is still busy when rp is called."""
    program, x, y = rp.compile(PRODUCT, device="cuda"), on_gpu(X), on_gpu(Y)
    late, large = torch.zeros_like(x), torch.randn(8192, 8192, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(9):
            large @ large
        return difference(program(late.copy_(x), y).cpu().numpy(), X * Y)


def torch_threads():
    program = rp.compile(dot(300, 500, 70), device="cuda", round="mxfp4")
    w, xs = normal(RANDOM, (70, 500), np.float32), normal(RANDOM, (64, 300, 500), np.float32)

    def call(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            return program(on_gpu(x), w).cpu().numpy()

    on_cpu = rp.compile(dot(300, 500, 70), round="mxfp4")
    with ThreadPoolExecutor(8) as pool:
        return difference(np.stack(list(pool.map(call, xs))), np.stack([on_cpu(x, w) for x in xs]))


def torch_frozen():
    options = {"frozen": True, "weight_argnums": 1, "recipe": "w4a16"}
    on_cpu, program = (rp.compile(dot(99, 128, 99), device=device, **options) for device in ("cpu", "cuda"))
    for w in (Y, X):
        weights = on_gpu(w)
        for x in (X, Y):
            assert not (problem := difference(program(on_gpu(x), weights).cpu().numpy(), on_cpu(x, w))), problem


def study(convert):
    """The results are large enough to be judged on the GPU."""
    w, xs = normal(RANDOM, (1001, 64), np.float32), normal(RANDOM, (3, 70, 64), np.float32)
    for metric in (None, "kl,top1"):
        options = {"formats": ["bf16", "f8E5M2", "mxfp4"], "weight_argnums": 1, "metric": metric}
        wanted = rp.sweep(dot(70, 64, 1001), batches=[(x, w) for x in xs], **options)
        got = rp.sweep(dot(70, 64, 1001), batches=[(convert(x), convert(w)) for x in xs], device="cuda", **options)
        assert got.data == wanted.data, f"{got}\n{wanted}"


def rounding(convert):
    x = convert(X)
    got = rp.round(x, "mxfp4")
    assert (type(got), got.device, got.tolist()) == (type(x), x.device, rp.round(X, "mxfp4").tolist())


def in_jax(x):
    import jax

    return jax.device_put(x, jax.devices("gpu")[0])


def in_cupy(x):
    import cupy

    return cupy.asarray(x)


def jax_types():
    import jax

    for shape, element in itertools.product(SHAPES, ["i1", "bf16", "f8E5M2", "f64", "i64", "i4", "f4E2M1FN"]):
        program = identity(shape, element)
        with jax.enable_x64():
            x = in_jax(np.resize([1, -2, 0, 3], shape).astype(program.inputs[0].dtype))
        got = program(x)
        assert (got.device, got.dtype, got.shape, got.tolist()) == (x.device, x.dtype, shape, x.tolist()), element


def jax_jit():
    import jax

    def model(weights, x, key):
        return jax.nn.softmax(x @ weights["w"].T) + jax.random.uniform(key)

    arguments = in_jax(({"w": Y}, X, jax.random.key(0)))
    wanted, got = (
        rp.jit(model, recipe="fp8", weight_argnums=0, frozen=True, device=device)(*arguments)
        for device in ("cpu", "cuda")
    )
    assert got.device == arguments[1].device
    return difference(np.asarray(got), np.asarray(wanted))


def cupy_stream():
    import cupy

    program = rp.compile(PRODUCT, device="cuda")
    late, large, x = cupy.zeros_like(cupy.asarray(X)), cupy.ones((8192, 8192), np.float32), cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(9):
            large @ large
        late[...] = x
        return difference(program(late, cupy.asarray(Y.T.copy()).T).get(), X * Y)


CHECKS = {
    "numpy/study": partial(study, np.asarray),
    "torch/types": torch_types,
    "torch/views": torch_views,
    "torch/stream": torch_stream,
    "torch/threads": torch_threads,
    "torch/frozen": torch_frozen,
    "jax/types": jax_types,
    "jax/jit": jax_jit,
    "cupy/stream": cupy_stream,
}
for name, convert in {"torch": on_gpu, "jax": in_jax, "cupy": in_cupy}.items():
    CHECKS |= {f"{name}/study": partial(study, convert), f"{name}/round": partial(rounding, convert)}

if __name__ == "__main__":
    main(__doc__, {name: check for name, check in CHECKS.items() if importlib.util.find_spec(name.split("/")[0])})
