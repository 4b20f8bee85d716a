// Matrix helpers shared by the factorizations.

#include "rp/Import/Solvers/Matrices.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// A larger tile makes a faster dot, but more of it is masked.
int64_t tileFor(int64_t count) {
  auto quarter = static_cast<int64_t>(llvm::alignTo(count / 4, 64));
  return std::min(count, std::clamp<int64_t>(quarter, 128, 512));
}

/// Runs `body` on tiles of `a` along `dim` that cover `range`, from the far end
/// backward. `body` also receives the end of the part that no earlier tile
/// covered.
Tensor forEachTile(
    const Tensor &a, int64_t dim, const Range &range,
    function_ref<Tensor(const Tensor &, const Span &, const Tensor &)> body) {
  int64_t size = tileFor(a.size(dim));
  return loop(range.first, range.last, size, a,
              [&](const Tensor &counter, ArrayRef<Tensor> now) {
                Tensor end = range.last - (counter - range.first);
                Span tile{max(end - a.number(size), a.number(0)), size};
                return Tensors{body(now[0], tile, end)};
              })[0];
}

} // namespace

Tensor identity(const Tensor &like, int64_t rows, int64_t columns) {
  Tensor zeros = like.zeros({like.size(0), rows, columns});
  return select(rowsOf(zeros) == columnsOf(zeros), like.like(1), zeros);
}

Tensor diagonalOf(const Tensor &a) {
  int64_t count = std::min(a.size(rowDim), a.size(columnDim)),
          stride = a.size(columnDim) + 1;
  return a.reshape({a.size(0), 1, a.size(rowDim) * a.size(columnDim)})
      .map([&](Value flat) {
        return a.steps->make<SliceOp>(
            flat, Dims(3, 0), Dims{a.size(0), 1, (count - 1) * stride + 1},
            Dims{1, 1, stride});
      });
}

Tensor firstOf(const Tensor &conditions) {
  int64_t none = conditions.size(columnDim) + 1;
  Tensor first =
      leastWhere(conditions, columnsOf(conditions) + 1, columnDim, none);
  return first % first.number(none);
}

Tensor part(const Tensor &a, const Span &rows, const Span &columns) {
  Value starts[] = {a.number(0).re, rows.start.re, columns.start.re};
  return a.map([&](Value x) {
    return a.steps->make<DynamicSliceOp>(
        x, starts, Dims{a.size(0), rows.size, columns.size});
  });
}

Tensor withPart(const Tensor &a, const Tensor &row, const Tensor &column,
                const Tensor &values) {
  Value starts[] = {a.number(0).re, row.re, column.re};
  return a.map([&](Value x) {
    Value update = x == a.re ? values.re : values.imag().re;
    return a.steps->here().make<DynamicUpdateSliceOp>(x, update, starts);
  });
}

Tensor pickEach(const Tensor &a, int64_t dim, const Tensor &indices) {
  Dims sizes(a.shape());
  sizes[0] = sizes[dim] = 1;
  auto numbers = GatherDimensionsAttr::get(
      a.steps->getContext(), rowDim + columnDim - dim, dim, int64_t{0},
      int64_t{0}, dim, /*indexVectorDim=*/2);
  Value lists = indices.reshape({a.size(0), indices.size(columnDim)}).re;
  return a.map([&](Value x) {
    return a.steps->make<GatherOp>(x, lists, numbers, sizes, BoolAttr());
  });
}

Tensor placeEach(const Tensor &a, int64_t dim, const Tensor &indices,
                 const Tensor &values) {
  Steps &b = *a.steps;
  auto numbers = ScatterDimensionsAttr::get(
      b.getContext(), rowDim + columnDim - dim, dim, int64_t{0}, int64_t{0},
      dim, /*indexVectorDim=*/2);
  Value lists = indices.reshape({a.size(0), indices.size(columnDim)}).re;
  return a.map([&](Value x) {
    Value updates = x == a.re ? values.re : values.imag().re;
    auto op = ScatterOp::create(b.here(), x.getType(), x, lists, updates,
                                numbers, BoolAttr(), BoolAttr());
    OpBuilder::InsertionGuard guard(b);
    Type scalar = scalarOf(a.partType());
    Block *body = b.createBlock(&op.getBody(), {}, {scalar, scalar},
                                {b.getLoc(), b.getLoc()});
    ReturnOp::create(b, body->getArgument(1));
    return op.getResult(0);
  });
}

int64_t blockFor(int64_t count) {
  // A size near the square root balances the work within a block against the
  // passes over the rest of the matrix.
  int64_t size = 8;
  while (size * size < count && size < 64)
    size *= 2;
  return std::min(count, size);
}

Span blockAt(const Tensor &first, int64_t count) {
  return {min(first, first.number(count - blockFor(count))), blockFor(count)};
}

Tensor subtractTiles(const Tensor &a, const Range &rows, const Range &columns,
                     function_ref<Tensor(const Span &, const Span &)> product,
                     bool isLower) {
  Steps::Guard scope = a.steps->within("update");
  return forEachTile(
      a, rowDim, rows,
      [&](const Tensor &outer, const Span &down, const Tensor &bottom) {
        Range reach{columns.first, isLower ? bottom : columns.last};
        return forEachTile(
            outer, columnDim, reach,
            [&](const Tensor &inner, const Span &across, const Tensor &right) {
              Tensor i = down.numbers(a, rowDim);
              Tensor j = across.numbers(a, columnDim);
              Tensor isNew = (i >= rows.first) & (i < bottom);
              isNew = isNew & ((j >= columns.first) & (j < right));
              Tensor old = part(inner, down, across);
              Tensor changed = old - product(down, across);
              return withPart(
                  inner, down.start, across.start,
                  select(isLower ? isNew & (i >= j) : isNew, changed, old));
            });
      });
}

} // namespace rp::algorithms
