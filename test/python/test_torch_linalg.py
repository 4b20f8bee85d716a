"""What PyTorch's own samples leave open in `torch.linalg`: free signs, gradients, failures and sites."""

import pytest
import torch
from torch import linalg
from torch.testing import assert_close

import rp_mlir as rp


def matrix(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def definite(*shape, dtype=torch.float32):
    a = matrix(*shape, dtype=dtype)
    return a @ a.mH / shape[-1] + torch.eye(shape[-1])


def rebuilt_from_eigh(a):
    values, vectors = linalg.eigh(a)
    return vectors * values.sqrt().unsqueeze(-2) @ vectors.mH


def polar_factor(a):
    u, _, vh = linalg.svd(a[..., :5], full_matrices=False)
    return u @ vh


FUNCTIONS = {
    "cholesky": linalg.cholesky,
    "eigh": rebuilt_from_eigh,
    "svd": polar_factor,
    "qr": lambda a: linalg.qr(a).R,
    "solve": lambda a: linalg.solve(a, a[..., 0, :].flip(-1)),
    "inv": linalg.inv,
    "slogdet": lambda a: linalg.slogdet(a).logabsdet,
}


# PyTorch cannot trace the gradient of a complex SVD's vectors.
CASES = [(name, torch.float64) for name in FUNCTIONS] + [(name, torch.cdouble) for name in FUNCTIONS if name != "svd"]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_results_and_gradients(name, dtype):
    found = []
    for function in (rp.jit(FUNCTIONS[name]), FUNCTIONS[name]):
        a = definite(2, 9, 9, dtype=dtype).requires_grad_()
        result = function(a)
        found.append((result, *torch.autograd.grad(result, a, matrix(*result.shape, dtype=result.dtype))))
    assert_close(*found, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [("cholesky", -1, "not positive-definite"), ("inv", 0, "singular"), ("eigh", torch.nan, "not finite")],
)
def test_a_failure_raises_as_in_eager_mode(name, value, why):
    a = torch.eye(4)
    function = rp.jit(lambda a: FUNCTIONS[name](a))
    assert_close(function(a), a)
    a[2, 2] = value
    with pytest.raises(linalg.LinAlgError, match=rf"test_torch_linalg.py:\d+.*{why}"):
        function(a)


def test_roundings_reach_the_factorization():
    a, b = definite(40, 40), matrix(40)
    exact = linalg.solve(a.double(), b.double())
    errors = [
        (rp.jit(linalg.solve, round=format, round_at="in:lu")(a, b) - exact).norm() / exact.norm()
        for format in ("f32", "f16", "bf16")
    ]
    assert errors[0] < 1e-6 < 1e-4 < errors[1] < errors[2] / 3 < 1e-2


def test_a_solve_before_a_graph_break():
    def function(a, b):
        x = linalg.solve(a, b)
        return x + x.max().item(), b * 2

    a, b = definite(12, 12), matrix(12, 3).requires_grad_()
    got, wanted = rp.jit(function)(a, b), function(a, b)
    assert_close([got, torch.autograd.grad(got[0].sum(), b)], [wanted, torch.autograd.grad(wanted[0].sum(), b)])
