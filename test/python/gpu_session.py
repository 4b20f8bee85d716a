"""What test_gpu_calls.py runs in a process of its own, which has the emulator for a driver."""

import ctypes
import gc
import itertools
import math
import os
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rp_mlir as rp
from rp_mlir._core.arrays import types_of

SAME = "func.func @main(%x: tensor<6x50xf32>) -> tensor<6x50xf32> { return %x : tensor<6x50xf32> }"
SCALED = """func.func @main(%x: tensor<6x50xf32>, %w: tensor<6x50xf32>) -> (tensor<6x50xf32>, tensor<0xi8>) {
  %0 = rp.multiply %x, %w : tensor<6x50xf32>
  %1 = rp.constant dense<> : tensor<0xi8>
  return %0, %1 : tensor<6x50xf32>, tensor<0xi8>
}"""
DOT = """func.func @main(%x: tensor<70x8xf32>, %w: tensor<8x1001xf32>) -> tensor<70x1001xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<70x8xf32>, tensor<8x1001xf32>) -> tensor<70x1001xf32>
  return %0 : tensor<70x1001xf32>
}"""
X, W = np.random.default_rng(0).standard_normal((2, 6, 50), np.float32)


class Calls:
    def __init__(self):
        self.seen = 0

    def since(self):
        """The driver's calls since the last time, as (name, amount, stream)."""
        lines = Path(os.environ["RP_CUDA_TRACE"], "calls").read_text().splitlines()
        new, self.seen = lines[self.seen :], len(lines)
        return [(name, int(amount), int(stream)) for name, amount, stream in map(str.split, new)]

    def copies(self):
        return [call[:2] for call in self.since() if call[0] in ("upload", "download", "copy")]


class GpuArray:
    """An array of a framework other than rp's, with as much of the array API as rp needs."""

    streams = []  # noqa: RUF012

    def __init__(self, data, shape=None, dtype=np.uint8):
        self.data, self.shape, self.dtype = data, shape, np.dtype(dtype)
        self.__cuda_array_interface__ = {"stream": 0x77}

    def __array_namespace__(self):
        return GpuArray

    @staticmethod
    def from_dlpack(data):
        return GpuArray(data)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.data.__dlpack__()

    def view(self, dtype):
        return GpuArray(self.data, self.shape, dtype)

    def reshape(self, shape):
        return GpuArray(self.data, shape, self.dtype)

    def ravel(self):
        return self

    def numpy(self, ordinal=0):
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        capsule, cuda = self.data.__dlpack__(), ctypes.CDLL("libcuda.so.1")
        address = ctypes.c_void_p.from_address(
            pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        )
        context, array = ctypes.c_void_p(), np.empty(self.shape, self.dtype)
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal)
        cuda.cuCtxPushCurrent_v2(context)
        assert cuda.cuMemcpyAsync(ctypes.c_void_p(array.ctypes.data), address, ctypes.c_size_t(array.nbytes), None) == 0
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
        return array


def on_gpu(x, device="cuda"):
    program = rp.compile(SAME, device=device)._static.native
    buffers = program.allocate_on_gpu()
    program.run_on_gpu([x], buffers, 0)
    return GpuArray(buffers[0], x.shape, x.dtype)


def arrays_stay_where_they_lie():
    program, x, w, calls = rp.compile(SCALED, device="cuda"), on_gpu(X), on_gpu(W), Calls()
    calls.since()
    product, empty = program(x, w)
    assert [call for call in calls.since() if call[0] not in ("allocate", "free")] == [("launch", 2, 0x77)]
    assert GpuArray.streams == [0x77, 0x77]
    assert (product.__dlpack_device__(), empty.shape) == ((2, 0), (0,))
    mixed, _ = program(X, w)
    assert calls.copies() == [("upload", X.nbytes)]
    elsewhere, _ = program(on_gpu(X, "cuda:1"), w)
    assert calls.copies()[-1] == ("copy", X.nbytes)
    for each in (product, mixed, elsewhere):
        np.testing.assert_array_equal(each.numpy(), X * W)
    with pytest.raises(rp.Error, match="argument 1: expected tensor<6x50xf32>, but found tensor<300xi32>"):
        program(x, w.reshape((300,)).view(np.int32))


def a_framework_with_a_pool_gives_the_results():
    class Pooled(GpuArray):
        def new_empty(self, size, dtype):
            assert (size, dtype) == (X.nbytes, np.uint8)
            return pool.pop()

    GpuArray.uint8 = np.uint8
    program, pool = rp.compile(SAME, device="cuda"), [on_gpu(W)]
    room, x = pool[0], Pooled(on_gpu(X).data, X.shape, X.dtype)
    assert program(x).data is room.data
    np.testing.assert_array_equal(room.numpy(), X)


def same(shape, element):
    type = f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"
    return rp.compile(SAME.replace("tensor<6x50xf32>", type), device="cuda")


def pytorchs_tensors_pass():
    """The driver copies from anywhere, so arrays on the host can pose as a GPU's."""
    import torch

    lent, lend = [], torch.utils.dlpack.to_dlpack
    torch.utils.dlpack.to_dlpack = lambda x: lent.append(x.data_ptr()) or lend(x)
    torch.Tensor.is_cuda = True
    torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=0)
    types = {"i1": torch.bool, "bf16": torch.bfloat16, "f8E4M3FN": torch.float8_e4m3fn, "complex<f64>": torch.cdouble}
    for shape, element in itertools.product([(3, 5), (), (0, 2)], types):
        x = torch.randint(3, shape).to(types[element])
        got = same(shape, element)(x)
        assert lent[-2:] == [x.data_ptr(), got.data_ptr()]
        assert (got.dtype, got.shape, got.tolist()) == (x.dtype, shape, x.tolist())
    for x in (torch.randn(5, 3, requires_grad=True).T, torch.randn(3, 5, dtype=torch.cfloat).conj().imag):
        assert torch.equal(same((3, 5), "f32")(x), x)


def pose_jax_as_on_gpu():
    """Gives the addresses that JAX lends. This JAX cannot take a GPU's memory, so results go to the host's."""
    import jax

    def allocate(program):
        return [np.empty(math.prod(shape) * dtype.itemsize, np.uint8) for shape, dtype in types_of(program.results)]

    rp._native.Program.allocate_on_gpu = allocate
    kind = type(jax.numpy.zeros(1))
    lent, lend = [], kind.__dlpack__
    kind.__dlpack__ = lambda self, stream: lent.append(self.unsafe_buffer_pointer()) or lend(self)
    kind.__dlpack_device__ = lambda _: (2, 0)
    return lent


def jaxs_arrays_pass():
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    spread = jax.device_put(X, jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows")))
    np.testing.assert_array_equal(same(X.shape, "f32")(spread), X)

    lent = pose_jax_as_on_gpu()
    for shape, element in itertools.product([(3, 5), (), (0, 2)], ["i1", "bf16", "f64", "i64", "i4", "f4E2M1FN"]):
        program = same(shape, element)
        with jax.enable_x64():
            x = jax.numpy.asarray(np.resize([1, -2, 0, 3], shape).astype(program.inputs[0].dtype))
        lent.clear()
        got = program(x)
        assert lent == ([] if element in ("i4", "f4E2M1FN") else [x.unsafe_buffer_pointer()])
        assert (type(got), got.dtype, got.shape, got.tolist()) == (type(x), x.dtype, shape, x.tolist())


def jit_reads_jaxs_arrays_where_they_lie():
    import jax

    def model(weights, x, key, scale):
        return {"y": x @ weights["w"].T * scale + jax.random.uniform(key), "key": jax.random.fold_in(key, 1)}

    lent, calls = pose_jax_as_on_gpu(), Calls()
    w, key = jax.numpy.asarray(W), jax.random.key(0)
    options = {"round": "bf16", "weight_argnums": 0, "frozen": True}
    wanted = rp.jit(model, **options)({"w": w}, X, key, 2.0)
    assert lent == []
    on_cuda = rp.jit(model, device="cuda", **options)
    for is_first in (True, False):
        got = on_cuda({"w": w}, X, key, 2.0)
        np.testing.assert_array_equal(got["y"], wanted["y"])
        assert (got["key"] == wanted["key"], lent.pop(), lent) == (True, w.unsafe_buffer_pointer(), [])
        # The weights only pose, so they are copied once.
        assert calls.copies().count(("upload", W.nbytes)) == 1 + is_first


def frozen_weights_are_uploaded_once():
    random, calls = np.random.default_rng(1), Calls()
    x, first, second = (random.standard_normal(shape, np.float32) for shape in [(70, 8), (8, 1001), (8, 1001)])
    for sites in ("weights", "activations"):
        options = {"frozen": True, "weight_argnums": 1, "round": "bf16", "round_at": sites}
        on_cpu, program = rp.compile(DOT, **options), rp.compile(DOT, device="cuda", **options)
        for w, is_new in [(first, True), (first, False), (second, True)]:
            got = program(x, w)
            np.testing.assert_array_equal(got, on_cpu(x, w))
            assert calls.copies() == [("upload", w.nbytes)] * is_new + [("upload", x.nbytes), ("download", got.nbytes)]


def programs_share_one_arena_and_leave_nothing():
    programs = [rp.compile(SCALED, device="cuda", round=format) for format in ("bf16", "f16", "f8E5M2")]
    for program in programs:
        program(X, W)
    calls = Calls()
    (allocation,) = [call for call in calls.since() if call[0] == "allocate"]
    del programs, program
    gc.collect()
    assert calls.since() == [("free", *allocation[1:])]


def ctrl_c_ends_a_loop():
    endless = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.while(%a = %x) : tensor<f32> cond {
        %c = stablehlo.compare LT, %a, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %d = stablehlo.not %c : tensor<i1>
        stablehlo.return %d : tensor<i1>
      } do {
        %b = stablehlo.add %a, %a : tensor<f32>
        stablehlo.return %b : tensor<f32>
      }
      return %0 : tensor<f32>
    }"""
    program = rp.compile(endless, device="cuda")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program(np.float32(1))
    assert program(np.float32(-1)) == -2


def a_study_keeps_its_weights_and_outputs_there():
    random = np.random.default_rng(1)
    w, xs = random.standard_normal((8, 1001), np.float32), random.standard_normal((2, 70, 8), np.float32)
    batches, calls, output = [(x, w) for x in xs], Calls(), 70 * 1001 * 4

    def compare(**options):
        on_cpu, on_cuda = (
            rp.sweep(DOT, batches=batches, weight_argnums=1, device=device, **options) for device in ("cpu", "cuda")
        )
        # A NaN's sign is left open.
        assert str(on_cuda.data).replace("-nan", "nan") == str(on_cpu.data).replace("-nan", "nan")
        return calls.copies()

    one, three = compare(formats=["bf16"]), compare(formats=["bf16", "f8E5M2", "f4E2M1FN"])
    assert three.count(("upload", w.nbytes)) == 1
    assert three.count(("download", output)) == one.count(("download", output))
    # An overflow and a metric bring the outputs to the host.
    one, three = (compare(formats=["e2m1", "bf16"], metric=metric) for metric in ("kl", "kl,top1,sqnr"))
    assert three.count(("download", output)) == one.count(("download", output))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
