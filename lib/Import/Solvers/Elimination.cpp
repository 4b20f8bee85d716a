// Cholesky, LU, and triangular and tridiagonal solves. The first three finish a
// block of lines (rows or columns) by Crout's method: each line is the matrix's
// line minus one dot product with the block's earlier lines. The finished lines
// are kept in a separate zero-filled buffer, so that the dot needs no mask. The
// block then updates the rest of the matrix.

#include "rp/Import/Solvers/Algorithms.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// A column of coefficients times the rows of `lines`.
Tensor combine(const Tensor &coefficients, const Tensor &lines) {
  return dot(coefficients, rowDim, lines, rowDim, 1);
}

/// A zero-filled buffer for a block's finished lines. Padding keeps long lines
/// in different cache sets.
Tensor roomFor(const Tensor &like, int64_t lines, int64_t length) {
  return like.zeros({like.size(0), lines, length + (length % 128 ? 0 : 16)});
}

Tensor endOf(const Span &block) {
  return block.start + block.start.number(block.size);
}

/// The result of factoring one block. Rows are not moved during that step.
struct PanelOfLU {
  /// The block's columns of L as rows, and its rows of U.
  Tensor lower, upper;
  /// Where each row would be, had it been swapped.
  Tensor places;
  Tensor pivots;
};

PanelOfLU factorPanel(const Tensor &a, const Tensor &pivots,
                      const Tensor &first, const Span &block) {
  Steps::Guard scope = a.steps->within("panel");
  int64_t batch = a.size(0), m = a.size(rowDim), n = a.size(columnDim);
  Tensor lines = transposed(columnsIn(a, block));
  Tensors done = loop(
      first, endOf(block), 1,
      {roomFor(a, block.size, m), roomFor(a, block.size, n),
       columnsOf(lines).to({batch, 1, m}), pivots},
      [&](const Tensor &j, ArrayRef<Tensor> now) {
        Tensor lower = now[0].slice(columnDim, 0, m), places = now[2];
        Tensor upper = now[1].slice(columnDim, 0, n);
        Tensor own = j - block.start;
        Tensor column =
            rowsIn(lines, {own, 1}) - combine(columnsIn(upper, {j, 1}), lower);

        // Among equal magnitudes the first wins. A column with a NaN is not
        // pivoted.
        Tensor size = select(places >= j, roughSize(column), -1);
        Tensor place =
            leastWhere(size == greatest(size, columnDim), places, columnDim, m);
        place = select(place == a.number(m), j, place);
        Tensor row =
            leastWhere(places == place, columnsOf(lines), columnDim, m);
        Tensor swapped =
            select(places == place, j, select(places == j, place, places));

        Tensor pivot = pickEach(column, columnDim, row);
        Tensor below =
            select(swapped > j, column, 0) / select(pivot != 0, pivot, 1);
        Tensor right = pickEach(a, rowDim, row) -
                       combine(pickEach(lower, columnDim, row), upper);
        right = select(columnsOf(a) > j, right,
                       select(columnsOf(a) == j, pivot, 0));
        return Tensors{withRows(now[0], own, select(swapped > j, below, 0)),
                       withRows(now[1], own, right), swapped,
                       withColumns(now[3], j, place)};
      });
  return {done[0].slice(columnDim, 0, m), done[1].slice(columnDim, 0, n),
          done[2], done[3]};
}

} // namespace

Tensor cholesky(const Tensor &a) {
  Steps::Guard scope = a.steps->within("cholesky");
  int64_t n = a.size(rowDim);
  auto factorBlock = [&](const Tensor &first, const Span &block,
                         const Tensor &lines) {
    Steps::Guard panel = a.steps->within("panel");
    return loop(first, endOf(block), 1, roomFor(a, block.size, n),
                [&](const Tensor &j, ArrayRef<Tensor> now) {
                  Tensor own = j - block.start, i = columnsOf(lines);
                  Tensor done = now[0].slice(columnDim, 0, n);
                  Tensor column = select(i >= j, rowsIn(lines, {own, 1}), 0);
                  column =
                      column - combine(columnsIn(done, {j, 1}).conj(), done);
                  Tensor square = columnsIn(column, {j, 1}).real();
                  Tensor pivot = sqrt(select(square > 0, square, NAN));
                  column =
                      select(i > j, column / pivot, select(i == j, pivot, 0));
                  return Tensors{withRows(now[0], own, column)};
                })[0]
        .slice(columnDim, 0, n);
  };
  return loop(
      n, blockFor(n), a, [&](const Tensor &first, ArrayRef<Tensor> now) {
        Span block = blockAt(first, n);
        Tensor lines = transposed(columnsIn(now[0], block));
        Tensor done = factorBlock(first, block, lines);
        Tensor j = block.numbers(a, rowDim);
        lines = select((j >= first) & (columnsOf(a) >= j), done, lines);
        Range rest{endOf(block), a.number(n)};
        return Tensors{subtractTiles(
            withColumns(now[0], block.start, transposed(lines)), rest, rest,
            [&](const Span &rows, const Span &columns) {
              return combine(columnsIn(done, rows),
                             columnsIn(done, columns).conj());
            },
            /*isLower=*/true)};
      })[0];
}

LU factorLU(const Tensor &a) {
  Steps::Guard scope = a.steps->within("lu");
  int64_t batch = a.size(0), m = a.size(rowDim), n = a.size(columnDim),
          count = std::min(m, n);
  Tensors done = loop(
      count, blockFor(count), {a, a.number(0).to({batch, 1, count})},
      [&](const Tensor &first, ArrayRef<Tensor> now) {
        Span block = blockAt(first, count);
        PanelOfLU panel = factorPanel(now[0], now[1], first, block);
        Tensor j = block.numbers(a, columnDim);
        Tensor next = withColumns(now[0], block.start,
                                  select((j >= first) & (rowsOf(a) >= first),
                                         transposed(panel.lower),
                                         columnsIn(now[0], block)));

        // Only the block's own rows and their pivots move.
        Tensor every = columnsOf(panel.places).to(panel.places.shape());
        Tensor order = placeEach(every, columnDim, panel.places, every);
        Tensor targets =
            concatenate(columnDim, {j.to({batch, 1, block.size}),
                                    columnsIn(panel.pivots, block)});
        next = placeEach(
            next, rowDim, targets,
            pickEach(next, rowDim, pickEach(order, columnDim, targets)));

        Tensor i = block.numbers(a, rowDim);
        next = withRows(next, block.start,
                        select((i >= first) & (columnsOf(a) >= i), panel.upper,
                               rowsIn(next, block)));
        Tensor lower = columnsIn(next, block), end = endOf(block);
        next = subtractTiles(next, {end, a.number(m)}, {end, a.number(n)},
                             [&](const Span &rows, const Span &columns) {
                               return matmul(rowsIn(lower, rows),
                                             columnsIn(panel.upper, columns));
                             });
        return Tensors{next, panel.pivots};
      });
  return {done[0], done[1]};
}

Tensor permutationOf(const Tensor &pivots, int64_t count) {
  Tensor every =
      pivots.positions(columnDim, count).to({pivots.size(0), 1, count});
  if (pivots.size(columnDim) == 0)
    return every;
  return loop(std::min(count, pivots.size(columnDim)), 1, every,
              [&](const Tensor &j, ArrayRef<Tensor> now) {
                Tensor other = columnsIn(pivots, {j, 1});
                Tensor pair =
                    concatenate(columnDim, {j.to(other.shape()), other});
                return Tensors{placeEach(
                    now[0], columnDim, pair,
                    pickEach(now[0], columnDim, pair.reverse(columnDim)))};
              })[0];
}

Tensor solveTriangular(const Tensor &a, const Tensor &b, bool isLower,
                       bool hasUnitDiagonal) {
  Steps::Guard scope = a.steps->within("triangular_solve");
  int64_t n = a.size(rowDim), width = b.size(columnDim);
  // An upper triangle is solved from the last row to the first.
  auto inOrder = [&](const Tensor &start, int64_t size) {
    return isLower ? start : a.number(n - size) - start;
  };
  auto substitute = [&](const Tensor &first, const Span &steps,
                        const Span &block, const Tensor &lines) {
    Steps::Guard panel = a.steps->within("panel");
    return loop(first, endOf(steps), 1, roomFor(b, block.size, width),
                [&](const Tensor &step, ArrayRef<Tensor> now) {
                  Span row{inOrder(step, 1), 1},
                      own{row.start - block.start, 1};
                  Tensor k = inOrder(block.numbers(a, columnDim), 1);
                  Tensor known =
                      select((k >= first) & (k < step), part(a, row, block), 0);
                  Tensor x = rowsIn(lines, own) -
                             matmul(known, now[0].slice(columnDim, 0, width));
                  return Tensors{
                      withRows(now[0], own.start,
                               hasUnitDiagonal ? x : x / part(a, row, row))};
                })[0]
        .slice(columnDim, 0, width);
  };
  return loop(
      n, blockFor(n), b, [&](const Tensor &first, ArrayRef<Tensor> now) {
        Span steps = blockAt(first, n),
             block{inOrder(steps.start, steps.size), steps.size};
        Tensor lines = rowsIn(now[0], block);
        Tensor done = substitute(first, steps, block, lines);
        Tensor isNew = inOrder(block.numbers(a, rowDim), 1) >= first;
        return Tensors{subtractTiles(
            withRows(now[0], block.start, select(isNew, done, lines)),
            isLower ? Range{endOf(block), a.number(n)}
                    : Range{a.number(0), block.start},
            {a.number(0), a.number(width)},
            [&](const Span &rows, const Span &columns) {
              return matmul(part(a, rows, block), columnsIn(done, columns));
            })};
      })[0];
}

Tridiagonal solveTridiagonal(const Tensor &diagonals, const Tensor &b) {
  Steps::Guard scope = b.steps->within("tridiagonal_solve");
  int64_t batch = b.size(0), n = b.size(rowDim), width = b.size(columnDim) + 3;
  auto at = [](const Tensor &row, int64_t column) {
    return row.slice(columnDim, column, column + 1);
  };
  // A row holds three coefficients, starting at the current column, followed by
  // its part of `b`.
  auto advance = [&](const Tensor &row) {
    return concatenate(columnDim,
                       {row.slice(columnDim, 1, 3), b.zeros({batch, 1, 1}),
                        row.slice(columnDim, 3, width)});
  };
  Tensor rows = concatenate(columnDim, {diagonals, b}).pad(rowDim, n + 1);
  Tensor upper = loop(
      n, 1, {b.zeros({batch, n, width}), advance(rows.slice(rowDim, 0, 1))},
      [&](const Tensor &i, ArrayRef<Tensor> now) {
        Tensor next = rowsIn(rows, {i + 1, 1});
        Tensor swaps = roughSize(at(next, 0)) > roughSize(at(now[1], 0));
        Tensor top = select(swaps, next, now[1]);
        Tensor other = select(swaps, now[1], next);
        Tensor factor = at(other, 0) / select(at(top, 0) != 0, at(top, 0), 1);
        return Tensors{withRows(now[0], i, top), advance(other - factor * top)};
      })[0];
  Tensor none = b.zeros({batch, 1, width - 3});
  Tensor solution =
      loop(n, 1, {b.zeros(b.shape()), none, none},
           [&](const Tensor &step, ArrayRef<Tensor> now) {
             Tensor i = b.number(n - 1) - step, row = rowsIn(upper, {i, 1});
             Tensor x = row.slice(columnDim, 3, width) - at(row, 1) * now[1];
             x = (x - at(row, 2) * now[2]) / at(row, 0);
             return Tensors{withRows(now[0], i, x), x, now[1]};
           })[0];
  return {upper.slice(columnDim, 0, 3), solution};
}

} // namespace rp::algorithms
