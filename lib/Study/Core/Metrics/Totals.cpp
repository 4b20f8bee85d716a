// The running sums that describe a candidate over any number of batches.

#include "Totals.h"

using namespace mlir;

namespace rp {

void PairedScores::add(Score mine, Score reference) {
  // The two counts can differ, as they do for a metric such as precision.
  double gap = mine.sum - (mine.count == reference.count || reference.count == 0
                               ? reference.sum
                               : reference.sum * mine.count / reference.count);
  add({mine.count > 0 ? 1.0 : 0.0, mine.sum, mine.count, reference.sum,
       reference.count, gap, gap * gap, gap * mine.count,
       mine.count * mine.count});
}

void PairedScores::add(const PairedScores &other) {
  using Self = PairedScores;
  for (double Self::*field :
       {&Self::pairs, &Self::sum, &Self::count, &Self::referenceSum,
        &Self::referenceCount, &Self::differences, &Self::differenceSquares,
        &Self::differenceCountProducts, &Self::countSquares})
    this->*field += other.*field;
}

double PairedScores::effectivePairs() const {
  // Rounding in the sums must not make equal counts look unequal.
  constexpr double slack = 1e-9;
  double effective = count * count / countSquares;
  return effective < pairs * (1 - slack) ? effective : pairs;
}

void Totals::add(const Totals &other) {
  nextBatch = other.nextBatch;
  batches += other.batches;
  gaveUp |= other.gaveUp;
  agreeingRows += other.agreeingRows;
  rows += other.rows;
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (auto [own, later] : llvm::zip(outputs, other.outputs)) {
    own.distance.add(later.distance);
    own.argument = own.argument < 0 ? later.argument : own.argument;
    own.change = std::hypot(own.change, later.change);
  }
  scores.add(other.scores);
  llvm::append_range(curve, other.curve);
  positions.resize(std::max(positions.size(), other.positions.size()), {0, 0});
  for (auto [own, later] : llvm::zip(positions, other.positions))
    own += later;
  for (const auto &[key, harm] : other.harms)
    harms[key] += harm;
  ranges.resize(std::max(ranges.size(), other.ranges.size()));
  for (auto [own, later] : llvm::zip(ranges, other.ranges))
    own.add(later);
}

} // namespace rp
