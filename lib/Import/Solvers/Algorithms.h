// Factorizations, solvers, transforms and generators, as steps of `rp` ops.
// docs/guides/solvers.md describes each. Matrices are those of Matrices.h, and
// none is empty.

#ifndef RP_LIB_IMPORT_SOLVERS_ALGORITHMS_H
#define RP_LIB_IMPORT_SOLVERS_ALGORITHMS_H

#include "Matrices.h"

namespace rp::algorithms {

// Elimination.cpp

/// The lower triangle becomes the factor, and the rest is neither read nor
/// changed. From a pivot that is not positive on, the factor is NaN.
Tensor cholesky(const Tensor &a);

struct LU {
  /// Both in one matrix, without L's diagonal of ones.
  Tensor factors;
  /// The row, from 0, that each row was swapped with in turn.
  Tensor pivots;
};
LU factorLU(const Tensor &a);
/// The order of `count` rows after those swaps.
Tensor permutationOf(const Tensor &pivots, int64_t count);

/// X in A X = B. Only the one triangle of `a` is read.
Tensor solveTriangular(const Tensor &a, const Tensor &b, bool isLower,
                       bool hasUnitDiagonal);

struct Tridiagonal {
  /// The three diagonals of U, as columns from the main one on.
  Tensor upper;
  Tensor solution;
};
/// `diagonals` has three columns: below, on and above the main diagonal.
Tridiagonal solveTridiagonal(const Tensor &diagonals, const Tensor &b);

// Householder.cpp. Its matrices are transposed, so that columns are contiguous.

struct Reflectors {
  /// R, and below it each reflector's vector without its leading 1.
  Tensor lines;
  /// A row of their factors.
  Tensor taus;
};
Reflectors factorQR(const Tensor &lines);
/// The same, with the order of the lines. Each step takes the longest line that
/// is left, but first those that the row `isFixed` marks.
std::pair<Reflectors, Tensor> factorQRWithPivots(const Tensor &lines,
                                                 const Tensor &isFixed);
/// Q, or its adjoint, times each line.
Tensor reflect(const Reflectors &q, const Tensor &lines, bool isAdjoint);

// Jacobi.cpp

struct Eigen {
  /// A row, and a column for each.
  Tensor values, vectors;
};
/// Only the lower triangle is read.
Eigen decomposeHermitian(const Tensor &a, bool isSorted);

struct SVD {
  /// a = u diag(values) vh.
  Tensor values, u, vh;
};
/// With `isFull`, both factors are square.
SVD decomposeSingular(const Tensor &a, bool isFull);

// Fourier.cpp

/// The transform along `dim`, without a factor of 1 / n either way.
Tensor fourier(const Tensor &x, int64_t dim, bool isInverse);

// Random.cpp

struct Drawn {
  Tensor state, bits;
};
/// XLA's bits, of 32 or 64, from a state of ui64.
Drawn drawPhilox(const Tensor &state, ArrayRef<int64_t> shape, bool isWide);
Drawn drawThreefry(const Tensor &state, ArrayRef<int64_t> shape, bool isWide);

} // namespace rp::algorithms

#endif // RP_LIB_IMPORT_SOLVERS_ALGORITHMS_H
