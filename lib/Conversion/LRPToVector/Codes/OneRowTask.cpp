// A task of a dot of integer codes with one row, as in generating a token. Its
// time goes on reading the matrix, which is fastest in the order of the
// addresses. So it takes one whole column at a time:
//
//   lay out the row
//   for each panel of columns:
//     for each column:
//       multiply by the row        into a vector of partial sums for each part
//       add up each span's lanes, and scale the sums
//     transpose the panel's sums, and add each column's in order
//     run the epilogue
//
// A part of a column is one span or one vector of codes, whichever is longer.

#include "CodeTask.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Products.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {
namespace {

/// The sums of neighbouring lanes of `first`, and then those of `second`.
Num addNeighbours(Num first, Num second) {
  Num both = first.emitter().concatenate({first, second});
  Num even = keepShuffle(both.shuffle(everyNth(2, first.lanes(), 0)));
  return even + keepShuffle(both.shuffle(everyNth(2, first.lanes(), 1)));
}

class OneRowTask : CodeTask {
public:
  OneRowTask(const CodePlan &plan, Task &task)
      : CodeTask(plan, task), part(std::max(tile.span, tile.termsPerVector())),
        factors(words(llvm::divideCeilSigned(depth, tile.termsPerVector()) *
                      tile.phases() * tile.lanes)),
        partials(words(llvm::divideCeilSigned(depth, part) * tile.lanes)),
        starts(words(spanCount())), scales(words(spanCount())),
        sums(allocateLines()), lines(allocateLines()) {}

  void emit() const {
    layOutRow();
    forEachPanel([&](const Panel &panel) {
      forEachColumn(panel, [&](const Index &column, const Index &local) {
        multiplyColumn(column, local * paddedSpans());
      });
      transposeLines(sums, lines);
      addLines();
      finishPanel(panel, lines);
    });
  }

private:
  /// Gives a column's factors for each phase. It takes the number of a vector
  /// of codes, and how many terms are in it.
  using Reader = function_ref<Nums(const Index &, int64_t)>;

  Index lanesOf(const Index &vector) const {
    return vector * tile.lanes + Index::lanes(tile.lanes);
  }

  /// Stores a row's factors in the order in which a column's are unpacked.
  void layOutVector(const Index &vector, int64_t terms) const {
    int64_t length = tile.termsPerVector(), phases = tile.phases();
    Num codes = factorsAt(0, vector * length + Index::lanes(terms), length);
    for (int64_t phase = 0; phase < phases; ++phase)
      storeLanes(factors, lanesOf(vector * phases + phase),
                 codes.shuffle(everyNth(phases, length / phases, phase))
                     .asLanesOf(32));
  }

  void layOutRow() const {
    forEachPart(depth, tile.termsPerVector(),
                [&](const Index &vector, int64_t terms) {
                  layOutVector(vector, terms);
                });
    // The row's own sums are its products with a column of ones.
    Num ones = b.integer(1, tile.factorBits())
                   .splat(32 * tile.lanes / tile.factorBits())
                   .asLanesOf(32);
    sumSpans([&](const Index &, int64_t) { return Nums(tile.phases(), ones); },
             [&](const Index &spans, Num sum) {
               storeLanes(starts, spans, sum * tile.startPerSum());
               if (tile.scales)
                 storeLanes(scales, spans,
                            product
                                .scalesOf(task.values, rowSide, inBatch, 0,
                                          spans * tile.span)
                                .bits());
             });
  }

  /// A part's sum, spread over the lanes of a vector.
  Num multiplyPart(const Index &number, int64_t terms, Reader read) const {
    int64_t length = tile.termsPerVector(), whole = terms / length;
    auto multiply = [&](const Index &within, int64_t count) {
      Index vector = number * (part / length) + within,
            step = vector * tile.phases();
      Num sum;
      for (Num column : read(vector, count)) {
        sum = tile.addStep(sum, loadLanes(b, factors, lanesOf(step)), column);
        step += 1;
      }
      return widenSums(sum);
    };
    Num sum = b.loop(
        b.integer(0), b.integer(whole), b.integer(0, 32).splat(tile.lanes),
        [&](Num within, ArrayRef<Num> before) {
          return Nums{before[0] +
                      multiply(Index::variable(within, whole - 1), length)};
        })[0];
    return terms % length == 0 ? sum : sum + multiply(whole, terms % length);
  }

  /// Calls `use` with each vector of spans, and with their sums.
  void sumSpans(Reader read, function_ref<void(const Index &, Num)> use) const {
    forEachPart(depth, part, [&](const Index &number, int64_t terms) {
      storeLanes(partials, lanesOf(number), multiplyPart(number, terms, read));
    });
    int64_t each = tile.lanes * tile.span / part;
    forEachPart(
        spanCount(), tile.lanes, [&](const Index &group, int64_t count) {
          Nums vectors;
          for (int64_t i = 0; i * tile.lanes < count * each; ++i)
            vectors.push_back(
                loadLanes(b, partials, lanesOf(group * each + i)));
          for (int64_t left = each; left > 1; left /= 2) {
            Nums halved;
            for (size_t i = 0; i < vectors.size(); i += 2)
              halved.push_back(addNeighbours(
                  vectors[i], vectors[std::min(i + 1, vectors.size() - 1)]));
            vectors = halved;
          }
          use(group * tile.lanes + Index::lanes(count),
              vectors.front().slice(0, count));
        });
  }

  /// Stores the scaled sums of a column's spans in `sums`, from `first` on.
  void multiplyColumn(const Index &column, const Index &first) const {
    // The hardware's prefetcher stops at the end of each page.
    constexpr int64_t bytesAhead = 4096;
    llvm::SaveAndRestore cached(task.values.cacheBytes, int64_t{0});
    llvm::SaveAndRestore<std::optional<int64_t>> ahead(
        task.values.prefetchDistance, bytesAhead);
    auto read = [&](const Index &vector, int64_t terms) {
      int64_t length = 4 * tile.lanes;
      Num codes = bytesAt(column, vector * length +
                                      Index::lanes(terms / codesPerByte()));
      return tile.unpack(withZeros(codes, length).asLanesOf(32));
    };
    sumSpans(read, [&](const Index &spans, Num sum) {
      task.values.prefetchDistance = bytesAhead * codesPerByte() / tile.span;
      Num start = loadLanes(b, starts, spans);
      sum = sum +
            (tile.hasZeroPoints ? start * zeroPointsAt(column, spans) : start);
      if (tile.scales)
        sum = scaleSum(sum, loadLanes(b, scales, spans).asFloat(),
                       scalesAt(column, spans).asFloat(), tile.areDoubled)
                  .bits();
      storeLanes(sums, first + spans, sum);
    });
  }

  /// Replaces the first of `lines` with their total.
  void addLines() const {
    Nums totals = b.loop(
        b.integer(0), b.integer(spanCount()),
        Nums(tile.vectors, b.integer(0, 32).splat(tile.lanes)),
        [&](Num span, ArrayRef<Num> before) {
          Nums after;
          for (int64_t vector = 0; vector < tile.vectors; ++vector)
            after.push_back(tile.addToTotal(
                before[vector],
                loadLanes(b, lines,
                          lanesOf(anywhere(span) * tile.vectors + vector))));
          return after;
        });
    for (int64_t vector = 0; vector < tile.vectors; ++vector)
      storeLanes(lines, lanesOf(vector), totals[vector]);
  }

  /// The number of terms in a part.
  int64_t part;
  /// The row's factors, and one column's partial sums.
  Value factors, partials;
  /// For each span, what a record of the row would hold.
  Value starts, scales;
  /// A panel's scaled sums, as [column][span] and as [span][column].
  Value sums, lines;
};

} // namespace

void emitOneRowTask(const CodePlan &plan, Task &task) {
  OneRowTask(plan, task).emit();
}

} // namespace rp
