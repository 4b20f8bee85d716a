"""PyTorch's own samples of each core ATen op give eager mode's results, in f32 and bf16.

A few of each run by default. RP_TORCH_SAMPLES=all runs them all, and a JUnit report then has their counts.
"""

import functools
import os
import random
import warnings
from unittest import mock

import pytest
import torch
from torch.testing._internal import common_methods_invocations as opinfos
from torch.utils._pytree import tree_leaves, tree_map_only

import rp_mlir as rp

EVERY_SAMPLE = os.environ.get("RP_TORCH_SAMPLES") == "all"
NAMES = (
    name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names() if "aten::" in name
)
CORE = {
    op
    for op, _, overload in NAMES
    if torch.Tag.core in getattr(getattr(torch.ops.aten, op), overload or "default").tags
}

# The samples of an op that has none under its own name.
REACHED_BY = {
    "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_cdist_forward": "cdist",
    "_embedding_bag": "embedding_bag",
    "_fft_c2r": "fft.irfft fft.irfftn",
    "_fft_r2c": "fft.rfft fft.rfftn",
    "_log_softmax": "log_softmax",
    "_native_batch_norm_legit_no_training": "batch_norm",
    "_pdist_forward": "pdist",
    "_softmax": "softmax",
    "_to_copy": "to bfloat16 bool int",
    "alias": "alias_copy",
    "avg_pool2d_backward": "avg_pool2d",
    "col2im": "unfold",
    "convolution convolution_backward": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "copy": "slice_scatter",
    "embedding_dense_backward": "embedding",
    "index": "__getitem__",
    "max_pool2d_with_indices": "max_pool2d",
    "max_pool3d_with_indices": "max_pool3d",
    "native_dropout": "dropout",
    "native_group_norm native_group_norm_backward": "group_norm",
    "native_layer_norm_backward": "native_layer_norm",
    "rand randperm": "rand_like",
    "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad2d replication_pad3d": "pad",
    "upsample_bilinear2d upsample_nearest2d": "upsample_bilinear upsample_nearest",
}
# With static shapes, tracing turns these into Python's numbers.
SETTLED = {"sym_is_contiguous", "sym_numel", "sym_size", "sym_storage_offset", "sym_stride"}
DEPENDS_ON_DATA = {"_local_scalar_dense", "nonzero"}
LARGE = {"addmv", "baddbmm", "linear", "matmul", "rms_norm", "scaled_dot_product_attention", "cross_entropy"}
SCIENCE = """
cholesky_inverse cholesky_solve digamma fft.fft fft.fftn fft.hfft fft.ifft fft.ihfftn geqrf i0 igamma igammac
lgamma linalg.cholesky linalg.cholesky_ex linalg.cond linalg.det linalg.eigvalsh linalg.householder_product linalg.inv
linalg.lu linalg.lu_factor linalg.lu_solve linalg.matrix_norm linalg.matrix_power linalg.matrix_rank linalg.pinv
linalg.qr linalg.slogdet linalg.solve linalg.solve_triangular linalg.svdvals linalg.tensorinv linalg.tensorsolve logdet
lu_unpack mvlgamma ormqr polygamma special.i0e special.i1 special.i1e special.zeta triangular_solve"""
WITH_GRADIENTS = (
    "adaptive_avg",
    "avg",
    "conv",
    "embedding",
    "group_norm",
    "max_pool",
    "native_layer",
    "pad",
    "scaled",
    "unfold",
)

WANTED = CORE | LARGE | set(SCIENCE.split())
WANTED |= {name for names in REACHED_BY.values() for name in names.split()}


def short(info):
    return info.name.removeprefix("nn.functional.")


# One variant reads the memory around its argument, which a program is not given.
INFOS = [x for x in opinfos.op_db if short(x) in WANTED - DEPENDS_ON_DATA and x.variant_test_name != "partial_views"]

INFOS = [info for info in INFOS if info.supported_dtypes("cpu")]


def test_every_core_op_has_samples():
    reached = {name for key in REACHED_BY for name in key.split()}
    assert CORE - SETTLED - DEPENDS_ON_DATA - reached <= set(map(short, INFOS))
    assert {name for names in REACHED_BY.values() for name in names.split()} <= set(map(short, INFOS))


class Calls(torch.nn.Module):
    def __init__(self, info):
        super().__init__()
        self.op = info.op

    def forward(self, samples):
        return [self.op(first, *rest, **keywords) for first, rest, keywords in samples]


def samples_of(info, dtype):
    torch.manual_seed(0)
    has_gradients = short(info).startswith(WITH_GRADIENTS) and short(info) != "embedding_bag"
    # PyTorch would search the stack for a test of its own, which takes longer than most samples.
    with warnings.catch_warnings(action="ignore"), mock.patch("inspect.stack", list):
        samples = [(s.input, s.args, s.kwargs) for s in info.sample_inputs("cpu", dtype, requires_grad=has_gradients)]
    # The shape of what a mask picks depends on data.
    return [sample for sample in samples if info.name != "__getitem__" or "True" not in str(sample[1])]


def results_and_gradients(function, samples):
    torch.manual_seed(0)
    results = tree_leaves(function(samples))
    outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    inputs = [x for x in tree_leaves(samples) if isinstance(x, torch.Tensor) and x.requires_grad]
    weights = [torch.arange(x.numel()).view(x.shape).cos().bfloat16().to(x.dtype) for x in outputs]
    return results + list(torch.autograd.grad(outputs, inputs, weights, materialize_grads=True) if outputs else ())


def in_f64(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def largest(x):
    return x.detach().abs().double().nan_to_num(0, 0, 0).max().item() if x.numel() else 0


def check(info, dtype, numbers):
    def samples():
        """Anew, since some ops change their arguments."""
        every = samples_of(info, dtype)
        return [every[number] for number in numbers]

    function = Calls(info)
    wanted, got = (results_and_gradients(each, samples()) for each in (function, rp.jit(function)))
    exact = functools.cache(lambda: results_and_gradients(function, tree_map_only(torch.Tensor, in_f64, samples())))
    if info.name in ("sort", "topk"):
        # The order of equal elements is left open.
        for i, (x, rest, keywords) in enumerate(samples()):
            dim = [*rest[info.name == "topk" :], keywords.get("dim", -1)][0]
            for results in (wanted, got) * (not keywords.get("stable")):
                results[2 * i + 1] = x.gather(dim, results[2 * i + 1])
    for i, (x, y) in enumerate(zip(got, wanted, strict=True)):
        if "empty" in info.name or "resize" in info.name:
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
        elif isinstance(y, torch.Tensor) and (y.is_floating_point() or y.is_complex()):
            # A sum's error follows its terms, not its result.
            unit = 2**-8 if y.dtype.itemsize == 2 else 2**-20
            bounds = {"rtol": 2 * unit, "atol": unit * largest(y), "equal_nan": True}
            try:
                torch.testing.assert_close(x, y, **bounds)
            except AssertionError:
                # Where eager mode's own error is larger than that, rp's may be a few times as large.
                bounds["atol"] += 4 * largest(y - exact()[i])
                torch.testing.assert_close(x, exact()[i].to(y.dtype), **bounds)
        else:
            assert x is y is None or torch.equal(torch.as_tensor(x), torch.as_tensor(y))


@pytest.fixture(autouse=True)
def one_seed(monkeypatch):
    """A random op's wrapper sets the seed before each call, which tracing does not see."""
    monkeypatch.setattr(opinfos, "wrapper_set_seed", lambda op, *given, **keywords: op(*given, **keywords))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_samples(info, record_property):
    supported = info.supported_dtypes("cpu")
    for dtype in [each for each in (torch.float32, torch.bfloat16) if each in supported] or [torch.int64]:
        numbers = range(len(samples_of(info, dtype)))
        if not EVERY_SAMPLE:
            numbers = random.Random(str(dtype)).sample(numbers, min(len(numbers), 3))
        check(info, dtype, numbers)
        record_property(str(dtype), len(numbers))
