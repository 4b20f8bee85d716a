// What the factorizations share. A matrix here is a batch of them, of rank 3,
// and so is a row, a column and a number for each matrix.
//
// Shapes are static, and an algorithm's length must not grow with its matrix.
// So a loop takes parts of one size wherever they start, and masks what it has
// already finished.

#ifndef RP_LIB_IMPORT_SOLVERS_MATRICES_H
#define RP_LIB_IMPORT_SOLVERS_MATRICES_H

#include "Tensor.h"

namespace rp::algorithms {

constexpr int64_t rowDim = 1, columnDim = 2;

inline Tensor transposed(const Tensor &a) { return a.permute({0, 2, 1}); }
inline Tensor adjoint(const Tensor &a) { return transposed(a).conj(); }
inline Tensor matmul(const Tensor &a, const Tensor &b) {
  return dot(a, columnDim, b, rowDim, 1);
}

/// Each element's row, and its column.
inline Tensor rowsOf(const Tensor &a) { return a.positions(rowDim); }
inline Tensor columnsOf(const Tensor &a) { return a.positions(columnDim); }

/// Complex if `like` is, and in a batch of its size.
Tensor identity(const Tensor &like, int64_t rows, int64_t columns);
/// As a row.
Tensor diagonalOf(const Tensor &a);
/// LAPACK's `info`: the number from 1 of the first true element of a row, or 0.
Tensor firstOf(const Tensor &conditions);

/// `size` rows or columns from `start` on, which is an i32 of rank 0.
struct Span {
  Tensor start;
  int64_t size;

  static Span whole(const Tensor &a, int64_t dim) {
    return {a.number(0), a.size(dim)};
  }
  /// Their numbers, along `dim` of a matrix like `a`.
  Tensor numbers(const Tensor &a, int64_t dim) const {
    return start + a.positions(dim, size);
  }
};

Tensor part(const Tensor &a, const Span &rows, const Span &columns);
inline Tensor rowsIn(const Tensor &a, const Span &rows) {
  return part(a, rows, Span::whole(a, columnDim));
}
inline Tensor columnsIn(const Tensor &a, const Span &columns) {
  return part(a, Span::whole(a, rowDim), columns);
}
Tensor withPart(const Tensor &a, const Tensor &row, const Tensor &column,
                const Tensor &values);
inline Tensor withRows(const Tensor &a, const Tensor &row,
                       const Tensor &values) {
  return withPart(a, row, a.number(0), values);
}
inline Tensor withColumns(const Tensor &a, const Tensor &column,
                          const Tensor &values) {
  return withPart(a, a.number(0), column, values);
}

/// The rows or columns of each matrix that its own row of `indices` lists.
Tensor pickEach(const Tensor &a, int64_t dim, const Tensor &indices);
/// Puts them back.
Tensor placeEach(const Tensor &a, int64_t dim, const Tensor &indices,
                 const Tensor &values);

/// How many rows or columns of `count` are finished one at a time, before they
/// update the rest together.
int64_t blockFor(int64_t count);
/// The block that holds those from `first` on. The last starts early enough to
/// fit.
Span blockAt(const Tensor &first, int64_t count);

/// Rows or columns from `first` to just before `last`.
struct Range {
  Tensor first, last;
};

/// Subtracts from those rows and columns of `a`, a tile at a time. With
/// `isLower`, nothing above the diagonal changes.
Tensor subtractTiles(const Tensor &a, const Range &rows, const Range &columns,
                     function_ref<Tensor(const Span &, const Span &)> product,
                     bool isLower = false);

} // namespace rp::algorithms

#endif // RP_LIB_IMPORT_SOLVERS_MATRICES_H
