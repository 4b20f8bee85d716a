// A few rows times a matrix of integer codes that is stored along the depth.
//
// Vectors run along the depth, straight from the matrix's bytes. A block's sum
// is exact, so its terms may be added in any order.

#include "FewRows.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {
namespace {

/// With more rows than this, the packed kernel is faster.
constexpr int64_t mostCodeRows = 4;
/// This many columns are summed together, from vectors of at least this many
/// i16s.
constexpr int64_t columnsTogether = 8, leastHalves = 16;

/// Within each run of 8 lanes, lane i of the result is the sum of that run of
/// `vectors[i]`.
Num addLanesOfEach(Nums vectors) {
  Emitter &b = vectors.front().emitter();
  // Each step interleaves two vectors in both ways and adds them. The first two
  // stay within 128 bits, where shuffles are cheapest.
  int64_t lanes = vectors.front().lanes();
  for (int64_t run = 1; vectors.size() > 1; run *= 2) {
    Dims low, high;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & run ? lanes : 0) + (lane & ~run));
      high.push_back(low.back() + run);
    }
    Nums sums;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      Num both = b.concatenate({vectors[i], vectors[i + 1]}),
          first = both.shuffle(low);
      sums.push_back(first + both.shuffle(high));
    }
    vectors = sums;
  }
  return vectors.front();
}

class CodeRowsKernel : FewRows {
public:
  explicit CodeRowsKernel(const FewRows &few)
      : FewRows(few), block(product.scaleBlock) {
    // The low and the high halves of 16 bytes give two vectors with no shuffle.
    if (packedBits == 4 && block % (2 * halves) == 0)
      phases = 2;
    // A vector of twice the width holds a part of one block, or two blocks.
    if (int64_t terms = 2 * termsPerStep();
        kernel.backend.target.lanes(16) >= 2 * halves && depth % terms == 0 &&
        (block % terms == 0 || 2 * block == terms))
      halves *= 2;
  }

  bool isSuitable() const {
    return block > 0 && isInteger(product.plan.sumType) &&
           suits(mostCodeRows) && block % leastHalves == 0 &&
           depth % block == 0;
  }

  void emit() {
    Blocking columns = cutColumns(columnsTogether);
    addStep(mostCodeRows, columns, [&](Task &task, const Blocking::Block &own) {
      Emitter &b = task.b;
      stageRows(task);
      columns.forEachVector(
          own, columnsTogether, [&](const Index &column, const Index &) {
            b.loop(b.integer(0), rows.emit(b), [&](Num row) {
              multiplyRow(task, Index::variable(row, rows - 1), column);
            });
          });
    });
  }

private:
  int64_t termsPerStep() const { return phases * halves; }
  /// A span is a block, or a step if that is longer.
  int64_t termsPerSpan() const { return std::max(block, termsPerStep()); }

  /// The codes in one of the vectors of a step.
  Num codesOf(Task &task, int side, const Index &inFree, const Index &step,
              int64_t phase) const {
    Index terms = step * termsPerStep() + phase + Index::lanes(halves) * phases;
    return task.values
        .codeAt(product.operands[side],
                product.positionOf(task.b, side, inBatch, inFree, terms),
                task.b.getI16Type())
        .splat(halves);
  }

  Index placeOf(const Index &row, const Index &step, int64_t phase) const {
    return row * depth + (step * phases + phase) * halves +
           Index::lanes(halves);
  }

  /// Stores the rows' codes in the order in which the matrix's are read.
  void stageRows(Task &task) {
    Emitter &b = task.b;
    int64_t steps = depth / termsPerStep();
    staged = task.allocate(b.getI16Type(),
                           rows.constant().value_or(mostCodeRows) * depth)
                 .memref;
    foldOver(b, {rows.asNumber(), steps}, {},
             [&](ArrayRef<Index> at, ArrayRef<Element>) {
               for (int64_t phase = 0; phase < phases; ++phase)
                 storeLanes(staged, placeOf(at[0], at[1], phase),
                            codesOf(task, rowSide, at[0], at[1], phase));
               return Elements();
             });
  }

  /// For each block of one span, the sum of codes for each of the columns.
  Nums sumSpan(Task &task, const Index &row, const Index &columns,
               const Index &number) const {
    Emitter &b = task.b;
    int64_t steps = termsPerSpan() / termsPerStep(),
            count = columns.laneCount();
    llvm::SaveAndRestore cached(task.values.cacheBytes);
    llvm::SaveAndRestore ahead(task.values.prefetchDistance);
    prefetchAhead(task, columnsTogether);
    Nums sums = b.loop(
        b.integer(0), b.integer(steps),
        Nums(columnsTogether, b.integer(0, 32).splat(halves / 2)),
        [&](Num within, ArrayRef<Num> before) {
          Index step = number * steps + Index::variable(within, steps - 1);
          Nums after(before);
          for (int64_t column = 0; column < count; ++column)
            for (int64_t phase = 0; phase < phases; ++phase) {
              Num codes = codesOf(task, columnSide, columns.first() + column,
                                  step, phase);
              after[column] =
                  after[column] +
                  addPairsOfProducts(
                      codes, loadLanes(b, staged, placeOf(row, step, phase)));
            }
          return after;
        });
    Num runs = addLanesOfEach(sums), first = runs.slice(0, count);
    if (halves == leastHalves)
      return {first};
    Num second = runs.slice(columnsTogether, count);
    return termsPerSpan() == block ? Nums{first + second} : Nums{first, second};
  }

  void multiplyRow(Task &task, const Index &row, const Index &columns) const {
    Emitter &b = task.b;
    Index inFree[2];
    inFree[rowSide] = row, inFree[columnSide] = columns;
    int64_t spans = depth / termsPerSpan();
    auto addSpan = [&](Num counter, ArrayRef<Num> before) {
      Index number = Index::variable(counter, spans - 1),
            term = number * termsPerSpan();
      Num total = before[0];
      for (Num sum : sumSpan(task, row, columns, number)) {
        Num lhs = product.scalesOf(task.values, 0, inBatch, inFree[0], term),
            rhs = product.scalesOf(task.values, 1, inBatch, inFree[1], term);
        total =
            total + scaleSum(sum, lhs, rhs, multipliesDoubledCodes(product.op));
        term += block;
      }
      return Nums{total};
    };
    Num sum = depth == block ? sumSpan(task, row, columns, 0)[0]
                             : b.loop(b.integer(0), b.integer(spans),
                                      zeroElement(b, b.getF32Type())
                                          .value.splat(columns.laneCount()),
                                      addSpan)[0];
    finish(task, row, columns, sum);
  }

  int64_t block;
  /// A step reads `phases` vectors of `halves` i16s, whose terms are
  /// interleaved.
  int64_t phases = 1, halves = leastHalves;
  Value staged;
};

} // namespace

int64_t emitCodeRowsKernel(const FewRows &few) {
  CodeRowsKernel kernel(few);
  if (!kernel.isSuitable())
    return 0;
  kernel.emit();
  return mostCodeRows;
}

} // namespace rp
