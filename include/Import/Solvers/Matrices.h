// Matrix helpers shared by the factorizations. Every tensor here has rank 3,
// with the batch first: matrices, rows, columns and per-matrix scalars alike.
//
// Shapes are static, and an algorithm's code size must not grow with its
// matrix. So a loop takes fixed-size slices at a varying start, and masks the
// part that it has already finished.

#ifndef RP_IMPORT_SOLVERS_MATRICES_H
#define RP_IMPORT_SOLVERS_MATRICES_H

#include "rp/Import/Solvers/Tensor.h"

namespace rp::algorithms {

constexpr int64_t rowDim = 1, columnDim = 2;

inline Tensor transposed(const Tensor &a) { return a.permute({0, 2, 1}); }
inline Tensor adjoint(const Tensor &a) { return transposed(a).conj(); }
inline Tensor matmul(const Tensor &a, const Tensor &b) {
  return dot(a, columnDim, b, rowDim, 1);
}

/// The row index and the column index of each element.
inline Tensor rowsOf(const Tensor &a) { return a.positions(rowDim); }
inline Tensor columnsOf(const Tensor &a) { return a.positions(columnDim); }

/// Identity matrices with the batch size of `like`, and complex if `like` is.
Tensor identity(const Tensor &like, int64_t rows, int64_t columns);
/// The diagonal, as a row.
Tensor diagonalOf(const Tensor &a);
/// LAPACK's `info`: the one-based index of the first true element of a row, or
/// 0.
Tensor firstOf(const Tensor &conditions);

/// `size` rows or columns, beginning at `start`, which is an i32 of rank 0.
struct Span {
  Tensor start;
  int64_t size;

  static Span whole(const Tensor &a, int64_t dim) {
    return {a.number(0), a.size(dim)};
  }
  /// The span's indices, laid out along `dim` of a matrix like `a`.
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

/// Gathers from each matrix the rows or columns that its row of `indices`
/// lists.
Tensor pickEach(const Tensor &a, int64_t dim, const Tensor &indices);
/// The inverse of `pickEach`: scatters `values` to those rows or columns.
Tensor placeEach(const Tensor &a, int64_t dim, const Tensor &indices,
                 const Tensor &values);

/// The block size for `count` rows or columns. A block's lines are finished one
/// at a time, and then update the rest of the matrix together.
int64_t blockFor(int64_t count);
/// The block that starts at `first`. The last block starts earlier, so that it
/// fits within `count`.
Span blockAt(const Tensor &first, int64_t count);

/// Rows or columns from `first` to just before `last`.
struct Range {
  Tensor first, last;
};

/// Subtracts `product` from these rows and columns of `a`, a tile at a time.
/// With `isLower`, nothing above the diagonal changes.
Tensor subtractTiles(const Tensor &a, const Range &rows, const Range &columns,
                     function_ref<Tensor(const Span &, const Span &)> product,
                     bool isLower = false);

} // namespace rp::algorithms

#endif // RP_IMPORT_SOLVERS_MATRICES_H
