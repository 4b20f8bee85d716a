// Factorizations, solvers, transforms and random generators built from `rp`
// ops. docs/guides/solvers.md describes each. Matrices are batched as in
// Matrices.h, and must not be empty.

#ifndef RP_IMPORT_SOLVERS_ALGORITHMS_H
#define RP_IMPORT_SOLVERS_ALGORITHMS_H

#include "rp/Import/Solvers/Matrices.h"

namespace rp::algorithms {

// Elimination.cpp

/// The lower triangle becomes the factor, and the rest is neither read nor
/// changed. The factor is NaN from the first non-positive pivot on.
Tensor cholesky(const Tensor &a);

struct LU {
  /// L and U in one matrix, without L's diagonal of ones.
  Tensor factors;
  /// For each row in turn, the zero-based row that it was swapped with.
  Tensor pivots;
};
LU factorLU(const Tensor &a);
/// The permutation of `count` rows that the swaps in `pivots` produce.
Tensor permutationOf(const Tensor &pivots, int64_t count);

/// Solves A X = B for X. Only the chosen triangle of `a` is read.
Tensor solveTriangular(const Tensor &a, const Tensor &b, bool isLower,
                       bool hasUnitDiagonal);

struct Tridiagonal {
  /// The three diagonals of U as columns, starting with the main diagonal.
  Tensor upper;
  Tensor solution;
};
/// `diagonals` has three columns: below, on and above the main diagonal.
Tridiagonal solveTridiagonal(const Tensor &diagonals, const Tensor &b);

// Householder.cpp. Its matrices are transposed, so that columns are contiguous.
// A "line" is one such column, stored as a row.

struct Reflectors {
  /// R, and below it each reflector's vector without its leading 1.
  Tensor lines;
  /// The reflectors' scalar factors, as a row.
  Tensor taus;
};
Reflectors factorQR(const Tensor &lines);
/// QR with column pivoting, which also returns the order of the lines. Each
/// step takes the longest remaining line, but lines marked in the row `isFixed`
/// go first.
std::pair<Reflectors, Tensor> factorQRWithPivots(const Tensor &lines,
                                                 const Tensor &isFixed);
/// Q, or its adjoint, times each line.
Tensor reflect(const Reflectors &q, const Tensor &lines, bool isAdjoint);

// Jacobi.cpp

struct Eigen {
  /// A row of eigenvalues, and a column of `vectors` for each of them.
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
/// Draw the same 32-bit or, if `isWide`, 64-bit values as XLA, from a ui64
/// state.
Drawn drawPhilox(const Tensor &state, ArrayRef<int64_t> shape, bool isWide);
Drawn drawThreefry(const Tensor &state, ArrayRef<int64_t> shape, bool isWide);

} // namespace rp::algorithms

#endif // RP_IMPORT_SOLVERS_ALGORITHMS_H
