// A few rows times a matrix of floats that is stored along the depth.
//
// Each sum is a chain in the order of its terms, so a vector must hold one term
// of many columns. The kernel reads a square of the matrix along the depth,
// transposes it in registers, and adds it to each row's sums.

#include "FewRows.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {
namespace {

/// With more rows than this, the packed kernel is faster. It has a way of its
/// own for a narrow operand, but only if that operand's size is static.
constexpr int64_t mostStaticRows = 8, mostSymbolicRows = 20;
/// So many rows' chains are interleaved, to hide a multiply-add's latency.
constexpr int64_t rowsTogether = 4;

class FloatRowsKernel : FewRows {
public:
  explicit FloatRowsKernel(const FewRows &few)
      : FewRows(few), element(product.plan.sumType),
        side(kernel.backend.target.lanes(bitsOf(element))),
        mostFloatRows(rows.constant() ? mostStaticRows : mostSymbolicRows),
        capacity(rows.constant().value_or(mostFloatRows)) {}

  bool isSuitable() const {
    return suits(mostFloatRows) && depth >= side && !product.plan.unit &&
           !product.plan.accumulator && product.planes() == 1 &&
           !product.scaleBlock &&
           product.plan.method != ContractionMethod::panels;
  }

  /// Returns the most rows that it takes.
  int64_t emit() {
    Blocking columns = cutColumns(side);
    int64_t width = roundUp(columns.capacity(), side);
    addStep(mostFloatRows, columns,
            [&](Task &task, const Blocking::Block &block) {
              Emitter &b = task.b;
              stageRows(task);
              Value totals = task.allocate(element, capacity * width).memref;
              partials = task.allocate(element, capacity * side).memref;
              b.loop(b.integer(0), divideUp(columns.size(block), side),
                     [&](Num square) {
                       sumColumns(task, columns.start(block) + square * side,
                                  totals, Index::variable(square, width) * side,
                                  width);
                     });
              forEachRow(b, [&](const Index &row) {
                columns.forEachVector(
                    block, side, [&](const Index &column, const Index &local) {
                      finish(task, row, column,
                             loadLanes(b, totals, row * width + local));
                    });
              });
            });
    return mostFloatRows;
  }

private:
  void forEachRow(Emitter &b, function_ref<void(const Index &)> body) const {
    b.loop(b.integer(0), rows.emit(b),
           [&](Num row) { body(Index::variable(row, rows - 1)); });
  }

  void stageRows(Task &task) {
    staged = task.allocate(element, capacity * depth).memref;
    forEachRow(task.b, [&](const Index &row) {
      forEachVector(task.b, depth, side, [&](const Index &terms) {
        storeLanes(
            staged, row * depth + terms,
            product.factors(task.values, rowSide, inBatch, row, terms).front());
      });
    });
  }

  /// Adds `count` terms, from `first` on, to each row's partial sums.
  void addSquare(Task &task, Num firstColumn, const Index &first,
                 int64_t count) const {
    Emitter &b = task.b;
    Extent width = kernel.extent(product.free[columnSide].size());
    bool isWhole = width.isMultipleOf(side) &&
                   product.free[columnSide].inResult().runLength() % side == 0;
    Nums lines;
    for (int64_t line = 0; line < side; ++line) {
      // Past the last column, any column will do.
      Index column =
          isWhole
              ? Index::variable(firstColumn / side,
                                width.wholeTimes(side) - 1) *
                        side +
                    line
              : Index::variable(min(firstColumn + line, (width - 1).emit(b)),
                                width - 1);
      Num terms = product
                      .factors(task.values, columnSide, inBatch, column,
                               first + Index::lanes(count))
                      .front()
                      .splat(count);
      lines.push_back(
          count == side
              ? terms
              : b.concatenate({terms, terms.like(0).splat(side - count)}));
    }
    transposeSquare(b, lines);
    auto addTo = [&](Num firstRow, int64_t together) {
      Index row = Index::variable(firstRow, rows - together);
      auto placeOf = [&](int64_t i) {
        return (row + i) * side + Index::lanes(side);
      };
      Nums sums;
      for (int64_t i = 0; i < together; ++i)
        sums.push_back(loadLanes(b, partials, placeOf(i)));
      for (int64_t term = 0; term < count; ++term)
        for (int64_t i = 0; i < together; ++i)
          sums[i] = fma(loadLanes(b, staged, (row + i) * depth + first + term),
                        lines[term], sums[i]);
      for (int64_t i = 0; i < together; ++i)
        storeLanes(partials, placeOf(i), sums[i]);
    };
    Num groups = rows.emit(b) / rowsTogether;
    if (capacity >= rowsTogether)
      b.loop(b.integer(0), groups,
             [&](Num group) { addTo(group * rowsTogether, rowsTogether); });
    b.loop(groups * rowsTogether, rows.emit(b),
           [&](Num row) { addTo(row, 1); });
  }

  /// Stores the sums of a square's width of columns in `totals`.
  void sumColumns(Task &task, Num firstColumn, Value totals, const Index &first,
                  int64_t stride) const {
    Emitter &b = task.b;
    llvm::SaveAndRestore cached(task.values.cacheBytes);
    llvm::SaveAndRestore ahead(task.values.prefetchDistance);
    prefetchAhead(task, side);
    int64_t squares = depth / side, each = sumBlockLength / side,
            blocks = llvm::divideCeilSigned(depth, sumBlockLength);
    Index lanes = Index::lanes(side);
    Num zero = zeroElement(b, element).value;
    b.loop(blocks, [&](Num block) {
      forEachRow(b, [&](const Index &row) {
        storeLanes(partials, row * side + lanes, zero);
      });
      b.loop(block * each, min((block + 1) * each, b.integer(squares)),
             [&](Num square) {
               addSquare(task, firstColumn,
                         Index::variable(square, squares - 1) * side, side);
             });
      if (depth % side != 0)
        b.when(block == blocks - 1, [&] {
          addSquare(task, firstColumn, squares * side, depth % side);
        });
      forEachRow(b, [&](const Index &row) {
        Index place = row * stride + first + lanes;
        Num sums = loadLanes(b, partials, row * side + lanes);
        storeLanes(totals, place,
                   b.choose(
                       block == 0, [&] { return sums; },
                       [&] { return loadLanes(b, totals, place) + sums; }));
      });
    });
  }

  Type element;
  /// The side of a square, and the most rows that there can be.
  int64_t side, mostFloatRows, capacity;
  Value staged, partials;
};

} // namespace

int64_t emitFloatRowsKernel(const FewRows &few) {
  FloatRowsKernel kernel(few);
  return kernel.isSuitable() ? kernel.emit() : 0;
}

} // namespace rp
