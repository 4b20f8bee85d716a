"""`torch.linalg`, as calls of LAPACK. The importer expands each call into rp ops."""

from collections.abc import Sequence

import torch

from ..region_ops import reduce
from ..shape_ops import along, pad, reshape, slice_dim, take, transpose
from ..values import (
    Shape,
    Value,
    apply,
    broadcast,
    conjugate,
    convert,
    emit_many,
    full,
    iota,
    magnitude,
    names,
    select,
)
from .contraction import dot
from .table import Call, rule

Result = tuple[Shape, torch.dtype]


def _lapack(name: str, operands: Sequence[Value], results: Sequence[Result], **choices: str | bool) -> list[Value]:
    """The shapes in `results` leave out the batch dimensions."""
    first = operands[0]
    kind = {torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}.get(first.dtype, "s")
    fields = ", ".join(f"{key} = {ord(x) if isinstance(x, str) else str(x).lower()}" for key, x in choices.items())
    text = f"rp.custom_call @lapack_{kind}{name}_ffi({names(operands)})"
    types = [((*first.shape[:-2], *shape), dtype) for shape, dtype in results]
    return emit_many(text, operands, types, attributes=f"backend_config = {{{fields}}}")


def _like(a: Value) -> Result:
    return a.shape[-2:], a.dtype


_INFO: Result = (), torch.int32


def _transposed(a: Value) -> Value:
    return transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])


def _adjoint(a: Value) -> Value:
    return conjugate(_transposed(a))


def _offsets(shape: Shape) -> Value:
    """Returns how far each element lies above the diagonal."""
    return iota(shape, len(shape) - 1) - iota(shape, len(shape) - 2)


def _identity(shape: Shape, dtype: torch.dtype) -> Value:
    return convert(_offsets(shape).eq(0), dtype)


def _triangle(a: Value, is_upper: bool) -> Value:
    return select(_offsets(a.shape) >= 0 if is_upper else _offsets(a.shape) <= 0, a, 0)


def _corner(a: Value, shape: Shape) -> Value:
    return slice_dim(slice_dim(a, a.rank - 2, range(shape[-2])), a.rank - 1, range(shape[-1]))


def _in_batch(a: Value, batch: Shape, rank: int = 2) -> Value:
    return broadcast(a, (*batch, *a.shape[a.rank - rank :]))


def _refuse_failures(call: Call, info: Value, why: str) -> None:
    if call.arguments.get("check_errors", True):
        call.lowerer.require(info.eq(0), torch.linalg.LinAlgError, why)


SINGULAR, NOT_DEFINITE = "the matrix is singular", "the matrix is not positive-definite"
_NOT_FINITE = "the matrix has values that are not finite"


@rule("linalg_cholesky_ex cholesky")
def cholesky(call: Call, a: Value, is_upper: bool, *_: object) -> list[Value]:
    factor, info = _lapack("potrf", [a], [_like(a), _INFO], uplo="LU"[is_upper])
    _refuse_failures(call, info, NOT_DEFINITE)
    return [_triangle(factor, is_upper), info][: len(call.results)]


def _solve(a: Value, b: Value, is_upper: bool, side: str = "L", is_unit: bool = False, turn: str = "N") -> Value:
    choices = {"side": side, "uplo": "LU"[is_upper], "diag": "NU"[is_unit], "trans_x": turn}
    return _lapack("trsm", [_in_batch(a, b.shape[:-2]), b], [_like(b)], **choices)[0]


@rule("linalg_solve_triangular")
def solve_triangular(call: Call, a: Value, b: Value, is_upper: bool, is_left: bool, is_unit: bool) -> Value:
    return _solve(a, broadcast(b, call.shape), is_upper, "RL"[is_left], is_unit)


@rule("triangular_solve")
def triangular_solve(call: Call, b: Value, a: Value, is_upper: bool, is_transposed: bool, is_unit: bool) -> list[Value]:
    return [_solve(a, broadcast(b, call.shape), is_upper, "L", is_unit, "NT"[is_transposed]), a]


@rule("cholesky_solve _cholesky_solve_helper")
def cholesky_solve(call: Call, b: Value, factor: Value, is_upper: bool) -> Value:
    halfway = _solve(factor, broadcast(b, call.shape), is_upper, turn="NC"[is_upper])
    return _solve(factor, halfway, is_upper, turn="CN"[is_upper])


@rule("cholesky_inverse")
def cholesky_inverse(call: Call, factor: Value, is_upper: bool) -> Value:
    return cholesky_solve(call, _identity(factor.shape, factor.dtype), factor, is_upper)


def _factor(call: Call, a: Value) -> list[Value]:
    if not call.arguments.get("pivot", True):
        raise NotImplementedError("is not supported without pivoting")
    return _lapack("getrf", [a], [_like(a), ((min(a.shape[-2:]),), torch.int32), _INFO])


def _row_order(pivots: Value, count: int) -> Value:
    swaps = pivots - 1
    text = f"rp.custom_call @cu_lu_pivots_to_permutation({swaps})"
    return convert(emit_many(text, [swaps], [((*swaps.shape[:-1], count), torch.int32)])[0], torch.int64)


def _permutation(pivots: Value, count: int) -> Value:
    """P in A = P L U, as booleans."""
    shape = (*pivots.shape[:-1], count, count)
    order = reshape(_row_order(pivots, count), (*shape[:-2], 1, count))
    return order.eq(iota(shape, len(shape) - 2))


def _take_rows(b: Value, order: Value) -> Value:
    return take(b, *along(order, order.rank - 1))


@rule("linalg_lu_factor_ex")
def lu_factor(call: Call, a: Value, *_: object) -> list[Value]:
    results = _factor(call, a)
    _refuse_failures(call, results[2], SINGULAR)
    return results


@rule("lu_unpack")
def lu_unpack(call: Call, factors: Value, pivots: Value, *_: object) -> list[Value]:
    *batch, rows, columns = factors.shape
    count = min(rows, columns)
    lower = _corner(factors, (rows, count))
    lower = select(_offsets(lower.shape) < 0, lower, _identity(lower.shape, lower.dtype))
    upper = _triangle(_corner(factors, (count, columns)), True)
    return [_permutation(_in_batch(pivots, tuple(batch), 1), rows), lower, upper]


@rule("linalg_lu")
def lu(call: Call, a: Value, *_: object) -> list[Value]:
    return lu_unpack(call, *_factor(call, a)[:2])


def _lu_solve(factors: Value, pivots: Value, b: Value, is_left: bool, is_adjoint: bool = False) -> Value:
    if not is_left:
        return _adjoint(_lu_solve(factors, pivots, _adjoint(b), True, not is_adjoint))
    count, batch = b.shape[-2], b.shape[:-2]
    if not is_adjoint:
        rows = _take_rows(b, _in_batch(_row_order(pivots, count), batch, 1))
        return _solve(factors, _solve(factors, rows, False, is_unit=True), True)
    rows = _solve(factors, _solve(factors, b, True, turn="C"), False, is_unit=True, turn="C")
    moves = _permutation(pivots, count)
    back = reduce("add", select(moves, iota(moves.shape, moves.rank - 1), 0), [moves.rank - 1])
    return _take_rows(rows, _in_batch(reshape(back, moves.shape[:-1]), batch, 1))


@rule("linalg_lu_solve")
def lu_solve(call: Call, factors: Value, pivots: Value, b: Value, is_left: bool, is_adjoint: bool) -> Value:
    return _lu_solve(factors, pivots, broadcast(b, call.shape), is_left, is_adjoint)


def _as_matrix(a: Value, b: Value) -> Value:
    """A right-hand side may be a vector, or one for each matrix."""
    return reshape(b, (*b.shape, 1)) if b.rank == 1 or b.shape == a.shape[:-1] else b


@rule("_linalg_solve_ex")
def solve(call: Call, a: Value, b: Value, is_left: bool, *_: object) -> list[Value]:
    factors, pivots, info = lu_factor(call, a)
    columns = _as_matrix(a, b)
    columns = broadcast(columns, call.shape if columns is b else (*call.shape, 1))
    return [_lu_solve(factors, pivots, columns, is_left), factors, pivots, info]


@rule("linalg_inv_ex")
def invert(call: Call, a: Value, *_: object) -> list[Value]:
    factors, pivots, info = lu_factor(call, a)
    return [_lu_solve(factors, pivots, _identity(a.shape, a.dtype), is_left=True), info]


def _signed_pivots(factors: Value, pivots: Value) -> Value:
    """U's diagonal, negated where rows were swapped."""
    diagonal = reshape(reduce("add", select(_offsets(factors.shape).eq(0), factors, 0), [pivots.rank]), pivots.shape)
    return select((convert(pivots, torch.int64) - 1).eq(iota(pivots.shape, pivots.rank - 1)), diagonal, -diagonal)


@rule("_linalg_det")
def determinant(call: Call, a: Value) -> list[Value]:
    factors, pivots, _ = _factor(call, a)
    return [reduce("multiply", _signed_pivots(factors, pivots), [a.rank - 2]), factors, pivots]


@rule("_linalg_slogdet")
def log_determinant(call: Call, a: Value) -> list[Value]:
    factors, pivots, _ = _factor(call, a)
    diagonal, last = _signed_pivots(factors, pivots), [a.rank - 2]
    sign = reduce("multiply", apply("sign", diagonal), last)
    return [sign, reduce("add", apply("log", magnitude(diagonal)), last), factors, pivots]


@rule("geqrf")
def reflectors(call: Call, a: Value) -> list[Value]:
    return _lapack("geqrf", [a], [_like(a), ((min(a.shape[-2:]),), a.dtype)])


@rule("linalg_householder_product")
def householder_product(call: Call, a: Value, factors: Value) -> Value:
    return _lapack("orgqr", [a, factors], [_like(a)])[0]


@rule("ormqr")
def reflect(call: Call, a: Value, factors: Value, b: Value, is_left: bool, is_adjoint: bool) -> Value:
    return _lapack("ormqr", [a, factors, b], [_like(b)], left=is_left, transpose=is_adjoint)[0]


@rule("linalg_qr")
def qr(call: Call, a: Value, mode: str) -> list[Value | int]:
    packed, factors = reflectors(call, a)
    upper = _triangle(_corner(packed, tuple(call.results[1].shape)), True)
    if mode == "r":
        return [0, upper]
    columns = pad(packed, 0, {a.rank - 1: (0, call.shape[-1] - a.shape[-1], 0)})
    return [householder_product(call, columns, factors), upper]


@rule("_linalg_eigh")
def eigh(call: Call, a: Value, side: str, *_: object) -> list[Value]:
    results = [_like(a), (a.shape[-1:], a.dtype.to_real()), _INFO]
    vectors, values, info = _lapack("syevd", [a], results, mode="V", uplo=side.upper())
    _refuse_failures(call, info, _NOT_FINITE)
    return [values, vectors]


@rule("_linalg_svd")
def svd(call: Call, a: Value, is_full: bool, *_: object) -> list[Value]:
    (rows, columns), count = a.shape[-2:], min(a.shape[-2:])
    if count == 0:
        return [_identity(tuple(x.shape), x.dtype) if x.numel() else full((), 0, x.dtype) for x in call.results]
    factors = [((rows, rows if is_full else count), a.dtype), ((columns if is_full else count, columns), a.dtype)]
    results = [_like(a), ((count,), a.dtype.to_real()), *factors, _INFO]
    values, left, right, info = _lapack("gesdd", [a], results, mode="SA"[is_full])[1:]
    _refuse_failures(call, info, _NOT_FINITE)
    return [left, values, right]


@rule("linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(call: Call, a: Value, least: Value | None, share: Value | None, is_hermitian: bool) -> Value:
    """Drops the singular values that are at most `least`, or at most `share` times the largest."""
    if is_hermitian:
        a = select(_offsets(a.shape) <= 0, a, _adjoint(a))
    if share is None:
        usual = full((), torch.finfo(a.dtype).eps * max(a.shape[-2:]), torch.float64)
        share = select(least > 0, 0, usual) if least else usual
    left, values, right = svd(call, a, is_full=False)
    least, share = (reshape(convert(x, values.dtype), (*getattr(x, "shape", ()), 1)) for x in (least or 0.0, share))
    counts = values > apply("maximum", slice_dim(values, values.rank - 1, range(1)) * share, least)
    weights = reshape(convert(select(counts, 1 / values, 0), a.dtype), (*values.shape, 1))
    return dot(conjugate(right), _adjoint(left) * weights, (-2, -2))
