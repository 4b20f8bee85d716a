// QR by Householder reflections, with LAPACK's signs. A block of reflections is
// applied at once, as I - V T V^H.

#include "rp/Import/Solvers/Algorithms.h"

#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// Each row's Euclidean norm. The row is scaled first, so no square overflows.
Tensor lengthsOf(const Tensor &lines) {
  Tensor most = greatest(roughSize(lines), columnDim);
  Tensor scaled = lines / select(most > 0, most, 1);
  return most * sqrt(sum((scaled * scaled.conj()).real(), columnDim));
}

/// Zeroes line `own` past element `j` with a reflection, and applies the same
/// reflection to the later lines.
Tensors reflectLine(const Tensor &lines, const Tensor &taus, const Tensor &own,
                    const Tensor &j) {
  Tensor x = rowsIn(lines, {own, 1}), i = columnsOf(lines);
  Tensor alpha = columnsIn(x, {j, 1}), tail = select(i > j, x, 0);
  Tensor rest = lengthsOf(tail), length = hypot(abs(alpha), rest);
  // The remainder of a linearly dependent line can be subnormal. That is too
  // coarse to give a unitary reflection, so it counts as zero.
  double leastNormal = std::ldexp(1.0, layoutOf(x.partType()).minExponent());
  Tensor isClear = ((rest == 0) & (alpha.imag() == 0)) | (length < leastNormal);
  Tensor beta =
      select(isClear, alpha.real(), select(alpha.real() < 0, length, -length));
  Tensor tau =
      select(~isClear, beta - alpha, 0) / select(isClear, beta.like(1), beta);
  Tensor v = tail / select(isClear, beta.like(1), alpha - beta);
  Tensor whole = select(i == j, v.like(1), v);

  Tensor shares =
      dot(lines, columnDim, whole.conj(), columnDim, 1) * tau.conj();
  Tensor later =
      select((rowsOf(lines) > own) & (i >= j), lines - shares * whole, lines);
  return {withRows(later, own, select(i < j, x, select(i == j, beta, v))),
          withColumns(taus, j, tau)};
}

/// Applies the reflectors of `block`, from number `first` on, to the lines from
/// `firstLine` on.
Tensor reflectByBlock(const Tensor &vectors, const Tensor &taus,
                      const Tensor &first, const Span &block,
                      const Tensor &lines, const Tensor &firstLine,
                      bool isAdjoint) {
  Tensor j = block.numbers(lines, rowDim), i = columnsOf(lines);
  Tensor v = select(i > j, vectors, select(i == j, vectors.like(1), 0));
  Tensor weights;
  {
    // T^H solves (I + tau^H strictlyLower(V^H V)) T^H = tau^H.
    Steps::Guard scope = lines.steps->within("panel");
    Tensor tau =
        select(j >= first, transposed(columnsIn(taus, block)).conj(), 0);
    Tensor products = dot(v.conj(), columnDim, v, columnDim, 1) * tau;
    Tensor factor = solveTriangular(
        products, select(rowsOf(products) == columnsOf(products), tau, 0),
        /*isLower=*/true, /*hasUnitDiagonal=*/true);
    weights = isAdjoint ? transposed(factor) : factor.conj();
  }
  {
    Steps::Guard scope = lines.steps->within("update");
    weights = matmul(dot(lines, columnDim, v.conj(), columnDim, 1), weights);
  }
  return subtractTiles(lines, {firstLine, lines.number(lines.size(rowDim))},
                       {first, lines.number(lines.size(columnDim))},
                       [&](const Span &rows, const Span &columns) {
                         return matmul(rowsIn(weights, rows),
                                       columnsIn(v, columns));
                       });
}

} // namespace

Reflectors factorQR(const Tensor &lines) {
  Steps::Guard scope = lines.steps->within("qr");
  int64_t count = std::min(lines.size(rowDim), lines.size(columnDim));
  Tensors done = loop(
      count, blockFor(count), {lines, lines.zeros({lines.size(0), 1, count})},
      [&](const Tensor &first, ArrayRef<Tensor> now) {
        Span block = blockAt(first, count);
        Tensor end = block.start + lines.number(block.size);
        Tensors panel;
        {
          Steps::Guard inner = lines.steps->within("panel");
          panel =
              loop(first, end, 1, {rowsIn(now[0], block), now[1]},
                   [&](const Tensor &j, ArrayRef<Tensor> state) {
                     return reflectLine(state[0], state[1], j - block.start, j);
                   });
        }
        return Tensors{reflectByBlock(panel[0], panel[1], first, block,
                                      withRows(now[0], block.start, panel[0]),
                                      end, /*isAdjoint=*/true),
                       panel[1]};
      });
  return {done[0], done[1]};
}

std::pair<Reflectors, Tensor> factorQRWithPivots(const Tensor &lines,
                                                 const Tensor &isFixed) {
  Steps::Guard scope = lines.steps->within("qr");
  int64_t batch = lines.size(0), n = lines.size(rowDim),
          count = std::min(n, lines.size(columnDim));
  Tensors done = loop(
      count, 1,
      {lines, lines.zeros({batch, 1, count}), rowsOf(lines).to({batch, n, 1})},
      [&](const Tensor &j, ArrayRef<Tensor> now) {
        Tensor i = rowsOf(lines);
        Tensor size = lengthsOf(select(columnsOf(lines) >= j, now[0], 0));
        Tensor goesFirst =
            transposed(pickEach(isFixed, columnDim, transposed(now[2])));
        size = select(i >= j, select(goesFirst, size.like(HUGE_VAL), size), -1);
        Tensor best = leastWhere(size == greatest(size, rowDim), i, rowDim, n);
        Tensor pair =
            concatenate(columnDim, {j.to(best.shape()),
                                    select(best == j.number(n), j, best)});
        auto swapped = [&](const Tensor &rows) {
          return placeEach(rows, rowDim, pair,
                           pickEach(rows, rowDim, pair.reverse(columnDim)));
        };
        Tensors next = reflectLine(swapped(now[0]), now[1], j, j);
        next.push_back(swapped(now[2]));
        return next;
      });
  return {{done[0], done[1]}, transposed(done[2])};
}

Tensor reflect(const Reflectors &q, const Tensor &lines, bool isAdjoint) {
  Steps::Guard scope = lines.steps->within("reflect");
  int64_t count = q.taus.size(columnDim);
  if (count == 0)
    return lines;
  int64_t size = blockFor(count), last = (count - 1) / size * size;
  return loop(count, size, lines,
              [&](const Tensor &step, ArrayRef<Tensor> now) {
                Tensor first = isAdjoint ? step : step.number(last) - step;
                Span block = blockAt(first, count);
                return Tensors{reflectByBlock(rowsIn(q.lines, block), q.taus,
                                              first, block, now[0],
                                              step.number(0), isAdjoint)};
              })[0];
}

} // namespace rp::algorithms
