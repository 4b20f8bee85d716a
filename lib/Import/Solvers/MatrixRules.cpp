// Expands StableHLO's matrix ops, and JAX's LAPACK and TPU library calls.

#include "Expansion.h"
#include "rp/Import/Solvers/Algorithms.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// A rule takes and returns batched matrices as in Matrices.h, with vectors as
/// rows. A null result is one that the call leaves undefined.
struct MatrixRule {
  /// One letter for each non-batch dimension of each operand. Equal letters
  /// mean equal sizes, and capitals mean an integer operand.
  StringRef operands;
  /// One digit for each result: its number of non-batch dimensions.
  StringRef results;
  Tensors (*apply)(Expansion &, ArrayRef<Tensor>) = nullptr;
};

/// 1 if a value is not finite.
Tensor failureIn(const Tensor &values) {
  Tensor first = firstOf(~(abs(values) < HUGE_VAL));
  return min(first, first.like(1));
}

Tensor choleskyOf(const Tensor &a, bool isLower) {
  return isLower ? cholesky(a) : adjoint(cholesky(adjoint(a)));
}

Tensor firstNaNPivot(const Tensor &factor) {
  Tensor pivots = diagonalOf(factor.real());
  return firstOf(~(pivots > -HUGE_VAL));
}

Tensors potrf(Expansion &call, ArrayRef<Tensor> in) {
  Tensor factor = choleskyOf(in[0], call.letter("uplo", "LU") == 'L');
  return {factor, firstNaNPivot(factor)};
}

/// As in XLA, a failed factorization makes the whole result NaN.
Tensors choleskyOp(Expansion &call, ArrayRef<Tensor> in) {
  bool isLower = call.flag("lower", false);
  Tensor a = choleskyOf(in[0], isLower), i = rowsOf(a), j = columnsOf(a);
  return {select(firstNaNPivot(a) == 0, select(isLower ? i >= j : i <= j, a, 0),
                 NAN)};
}

/// `transposition` is 0 for none, 1 for a transpose and 2 for the adjoint.
Tensors solve(Expansion &call, ArrayRef<Tensor> in, bool isLeft, bool isLower,
              size_t transposition, bool hasUnitDiagonal) {
  int64_t count = in[1].size(isLeft ? rowDim : columnDim);
  if (!call.require(count == in[0].size(rowDim),
                    llvm::formatv("has a triangle of size {0} for {1} unknowns",
                                  in[0].size(rowDim), count)))
    return {};
  Tensor a = transposition == 2 ? in[0].conj() : in[0];
  bool flips = (transposition > 0) == isLeft;
  Tensor x = solveTriangular(flips ? transposed(a) : a,
                             isLeft ? in[1] : transposed(in[1]),
                             isLower != flips, hasUnitDiagonal);
  return {isLeft ? x : transposed(x)};
}

Tensors trsm(Expansion &call, ArrayRef<Tensor> in) {
  return solve(call, in, call.letter("side", "LR") == 'L',
               call.letter("uplo", "LU") == 'L',
               StringRef("NTC").find(call.letter("trans_x", "NTC")),
               call.letter("diag", "NU") == 'U');
}

Tensors triangularSolveOp(Expansion &call, ArrayRef<Tensor> in) {
  return solve(
      call, in, call.flag("left_side"), call.flag("lower"),
      call.word("transpose_a", {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}),
      call.flag("unit_diagonal"));
}

Tensors getrf(Expansion &, ArrayRef<Tensor> in) {
  LU lu = factorLU(in[0]);
  return {lu.factors, lu.pivots + 1, firstOf(diagonalOf(lu.factors) == 0)};
}

Tensors luDecomposition(Expansion &, ArrayRef<Tensor> in) {
  LU lu = factorLU(in[0]);
  return {lu.factors, lu.pivots, permutationOf(lu.pivots, in[0].size(rowDim))};
}

Tensors pivotsToPermutation(Expansion &call, ArrayRef<Tensor> in) {
  ArrayRef<int64_t> shape = shapeOf(call.op.getResult(0));
  return {permutationOf(in[0], shape.empty() ? 1 : shape.back())};
}

Tensors gtsv(Expansion &, ArrayRef<Tensor> in) {
  auto [upper, solution] = solveTridiagonal(
      transposed(concatenate(rowDim, in.take_front(3))), in[3]);
  auto diagonal = [&, &upper = upper](int64_t number) {
    return transposed(upper.slice(columnDim, number, number + 1));
  };
  return {diagonal(2), diagonal(0), diagonal(1), solution,
          firstOf(diagonal(0) == 0)};
}

Tensors geqrf(Expansion &, ArrayRef<Tensor> in) {
  Reflectors q = factorQR(transposed(in[0]));
  return {transposed(q.lines), q.taus};
}

Tensors geqp3(Expansion &, ArrayRef<Tensor> in) {
  auto [q, order] = factorQRWithPivots(transposed(in[0]), in[1] != 0);
  return {transposed(q.lines), order + 1, q.taus};
}

bool holdsReflectors(Expansion &call, ArrayRef<Tensor> in) {
  return call.require(
      in[1].size(columnDim) <=
          std::min(in[0].size(rowDim), in[0].size(columnDim)),
      "has more scalar factors (taus) than its matrix has reflectors");
}

Tensors orgqr(Expansion &call, ArrayRef<Tensor> in) {
  if (!holdsReflectors(call, in))
    return {};
  Tensor lines = transposed(in[0]);
  return {transposed(
      reflect({lines, in[1]},
              identity(lines, lines.size(rowDim), lines.size(columnDim)),
              /*isAdjoint=*/false))};
}

Tensors ormqr(Expansion &call, ArrayRef<Tensor> in) {
  bool isLeft = call.flag("left"), isAdjoint = call.flag("transpose");
  Tensor lines = isLeft ? transposed(in[2]) : in[2].conj();
  if (!call.require(lines.size(columnDim) == in[0].size(rowDim),
                    "has reflectors whose length does not match the matrix "
                    "that they multiply") ||
      !holdsReflectors(call, in))
    return {};
  lines = reflect({transposed(in[0]), in[1]}, lines, isAdjoint == isLeft);
  return {isLeft ? transposed(lines) : lines.conj()};
}

Tensors syevd(Expansion &call, ArrayRef<Tensor> in) {
  call.letter("mode", "VN");
  Eigen found = decomposeHermitian(
      call.letter("uplo", "LU") == 'L' ? in[0] : adjoint(in[0]),
      /*isSorted=*/true);
  return {found.vectors, found.values, failureIn(found.values)};
}

/// The `backend_config` is "lower,sorted,maximum sweeps,tolerance".
Tensors eigh(Expansion &call, ArrayRef<Tensor> in) {
  auto config = dyn_cast_if_present<StringAttr>(call.take("backend_config"));
  StringRef text = config ? config.getValue() : "";
  if (!call.require(text.count(',') == 3,
                    "needs four fields in its backend_config"))
    return {};
  Eigen found =
      decomposeHermitian(text.starts_with("0") ? adjoint(in[0]) : in[0],
                         !text.split(',').second.starts_with("0"));
  return {found.vectors, found.values};
}

Tensors gesdd(Expansion &call, ArrayRef<Tensor> in) {
  char mode = call.letter("mode", "ASN");
  SVD found = decomposeSingular(in[0], mode == 'A');
  if (mode == 'N')
    found.u = found.vh = {};
  return {{}, found.values, found.u, found.vh, failureIn(found.values)};
}

MatrixRule matrixRuleFor(StringRef target) {
  // The letter after the prefix only repeats the operands' element type.
  StringRef name = target;
  if (name.consume_front("lapack_") && name.consume_back("_ffi") &&
      name.find_first_of("sdcz") == 0)
    return llvm::StringSwitch<MatrixRule>(name.drop_front())
        .Case("geqp3", {"mn N", "211", geqp3})
        .Case("geqrf", {"mn", "21", geqrf})
        .Cases({"gesdd", "gesvd"}, {"mn", "21220", gesdd})
        .Case("getrf", {"mn", "210", getrf})
        .Case("gtsv", {"n n n nk", "11120", gtsv})
        .Cases({"orgqr", "ungqr"}, {"mn k", "2", orgqr})
        .Cases({"ormqr", "unmqr"}, {"ab k mn", "2", ormqr})
        .Case("potrf", {"nn", "20", potrf})
        .Cases({"syevd", "heevd"}, {"nn", "210", syevd})
        .Case("trsm", {"aa mn", "2", trsm})
        .Default({});
  return llvm::StringSwitch<MatrixRule>(target)
      .Case("stablehlo.cholesky", {"nn", "2", choleskyOp})
      .Case("stablehlo.triangular_solve", {"aa mn", "2", triangularSolveOp})
      .Case("Eigh", {"nn", "21", eigh})
      .Case("LuDecomposition", {"mn", "211", luDecomposition})
      .Case("ProductOfElementaryHouseholderReflectors", {"mn k", "2", orgqr})
      .Case("Qr", {"mn", "21", geqrf})
      .Case("cu_lu_pivots_to_permutation", {"K", "1", pivotsToPermutation})
      .Default({});
}

/// Checks a call against its rule, and converts the call's tensors to and from
/// the rule's batched matrices.
class MatrixCall {
public:
  MatrixCall(Expansion &call, const MatrixRule &rule) : call(call), rule(rule) {
    rule.operands.split(letters, ' ');
  }

  void expand() {
    if (!call.requireCounts(letters.size(), rule.results.size()) ||
        !checkOperands())
      return;
    // The last matrix is the one that the call works on.
    bool isEmpty = product(batch) == 0;
    for (auto [own, x] : llvm::zip(letters, call.op.getOperands()))
      isEmpty = own.size() == 2 ? countOf(x) == 0 : isEmpty;
    if (isEmpty)
      return giveEmpty();
    Tensors in;
    for (auto [number, own] : llvm::enumerate(letters))
      in.push_back(asMatrices(call.operand(number), own));
    Tensors out = rule.apply(call, in);
    if (!call.ok())
      return;
    SmallVector<Value> results;
    for (auto [x, rank, declared] :
         llvm::zip_equal(out, rule.results, call.op.getResults()))
      results.push_back(x.re ? asResult(x, rank - '0', elementOf(declared))
                             : zerosLike(declared));
    call.give(results);
  }

private:
  bool checkOperands() {
    constexpr int64_t longestSide = 1 << 30;
    ArrayRef<int64_t> first = shapeOf(call.op.getOperand(0));
    batch = first.drop_back(std::min(letters[0].size(), first.size()));
    element = elementOf(call.op.getOperand(0));
    DenseMap<char, int64_t> sizes;
    for (auto [own, x] : llvm::zip(letters, call.op.getOperands())) {
      Type type = elementOf(x);
      bool fits = shapeOf(x).size() == batch.size() + own.size() &&
                  shapeOf(x).take_front(batch.size()) == batch &&
                  (llvm::isUpper(own[0])
                       ? isInteger(type)
                       : type == element && (isFloat(type) || isComplex(type)));
      for (auto [letter, size] :
           llvm::zip(own, shapeOf(x).take_back(own.size()))) {
        fits &= sizes.try_emplace(llvm::toLower(letter), size).first->second ==
                size;
        call.require(size <= longestSide, "has a dimension larger than 2^30");
      }
      call.require(fits, llvm::formatv("needs one batch of operands with the "
                                       "dimensions '{0}', but has {1}",
                                       rule.operands.lower(), x.getType()));
    }
    return call.ok();
  }

  /// Floats narrower than f32 are computed in f32.
  Tensor asMatrices(const Tensor &x, StringRef own) const {
    Type part = llvm::isUpper(own[0])       ? Type(call.b.getI32Type())
                : bitsOf(x.partType()) < 32 ? call.b.getF32Type()
                                            : x.partType();
    Steps::Guard exact = call.b.withoutSites();
    return x.convert(part).reshape(
        {product(batch), own.size() == 2 ? x.size(-2) : 1, x.size(-1)});
  }

  /// Converts `x` to a result, with the declared element type if that is of the
  /// right kind.
  Value asResult(const Tensor &x, int64_t rank, Type declared) const {
    auto complex = dyn_cast<ComplexType>(element);
    Type type = isInteger(x.partType())
                    ? (isInteger(declared) ? declared : x.partType())
                : complex && !x.im && !isComplex(declared)
                    ? complex.getElementType()
                    : element;
    return x.reshape(joined(batch, x.shape().take_back(rank))).as(type);
  }

  Value zerosLike(Value declared) const {
    Tensor zero(call.b, call.b.splat(scalarOf(call.b.getI8Type()),
                                     call.b.getI8IntegerAttr(0)));
    Steps::Guard exact = call.b.withoutSites();
    return call.b.here().convert(zero.to(shapeOf(declared)).re,
                                 elementOf(declared));
  }

  void giveEmpty() {
    for (auto [rank, declared] : llvm::zip(rule.results, call.op.getResults()))
      if (!call.require(rank == '0' || countOf(declared) == 0,
                        "is not supported on an empty matrix"))
        return;
    call.op.replaceAllUsesWith(llvm::map_to_vector(
        call.op.getResults(), [&](Value x) { return zerosLike(x); }));
    call.op.erase();
  }

  Expansion &call;
  const MatrixRule &rule;
  SmallVector<StringRef> letters;
  ArrayRef<int64_t> batch;
  Type element;
};

} // namespace
} // namespace rp::algorithms

std::function<void(rp::Expansion &)> rp::findMatrixRule(StringRef target) {
  algorithms::MatrixRule rule = algorithms::matrixRuleFor(target);
  if (!rule.apply)
    return nullptr;
  return
      [rule](Expansion &call) { algorithms::MatrixCall(call, rule).expand(); };
}
