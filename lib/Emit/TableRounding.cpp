// Rounds to a lookup table of values, such as NormalFloat's.

#include "rp/Emit/Rounding.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rp {
namespace {

/// The boundary between two neighbouring values. Values above `point` round to
/// the upper one, and so does `point` itself if `goesUp`.
struct Threshold {
  double point;
  bool goesUp;
};

Threshold thresholdAbove(ArrayRef<double> table, size_t lower,
                         RoundingMode mode) {
  double low = table[lower], high = table[lower + 1], middle = (low + high) / 2;
  if (mode == RoundingMode::NearestEven)
    return {middle, lower % 2 == 1};
  if (mode == RoundingMode::NearestAway)
    return {middle, middle > 0};
  if (mode == RoundingMode::Up ||
      (mode == RoundingMode::TowardZero && middle < 0))
    return {low, false};
  return {high, true};
}

/// The greatest `Real` that rounds to the lower neighbour.
template <typename Real>
double lastBelow(Threshold threshold) {
  auto last = static_cast<Real>(threshold.point);
  if (last > threshold.point || (last == threshold.point && threshold.goesUp))
    last = std::nextafter(last, -std::numeric_limits<Real>::infinity());
  return last;
}

/// For each lane, returns `values[first + 2 * position]`, or the last value if
/// that is past the end. With eight `pairs`, LLVM compiles this to one permute
/// instruction.
Num lookUp(ArrayRef<double> values, size_t pairs, size_t first, Num position) {
  Emitter &b = position.emitter();
  SmallVector<float> entries;
  for (size_t pair = 0; pair < pairs; ++pair)
    entries.push_back(static_cast<float>(
        values[std::min(first + 2 * pair, values.size() - 1)]));
  Num table = b.constant(DenseElementsAttr::get(
      VectorType::get(std::ssize(entries), b.getF32Type()), ArrayRef(entries)));
  Nums lanes;
  for (int64_t lane = 0; lane < position.lanes(); ++lane) {
    Value index = position.lane(lane)
                      .cast<arith::IndexCastUIOp>(b.getIndexType())
                      .value();
    lanes.push_back(b.wrap(
        vector::ExtractOp::create(b, table.value(), OpFoldResult(index))));
  }
  return b.concatenate(lanes);
}

/// Treats the table as consecutive pairs. It finds the pair for `x` by
/// bisection, and then chooses within that pair.
Num searchPairs(Num x, ArrayRef<double> table, ArrayRef<double> lasts) {
  size_t pairs = llvm::PowerOf2Ceil(llvm::divideCeil(table.size(), 2));
  Num pair = x.bits().like(0);
  for (size_t half = pairs / 2; half > 0; half /= 2) {
    Num last = 2 * half == pairs ? x.like(lasts[2 * half - 1])
                                 : lookUp(lasts, pairs, 2 * half - 1, pair);
    pair = select(x > last, pair | static_cast<int64_t>(half), pair);
  }
  return select(x > lookUp(lasts, pairs, 0, pair),
                lookUp(table, pairs, 1, pair), lookUp(table, pairs, 0, pair));
}

Num roundInMode(Num x, ArrayRef<double> table, RoundingMode mode) {
  SmallVector<double, 16> lasts;
  for (size_t lower = 0; lower + 1 < table.size(); ++lower) {
    Threshold threshold = thresholdAbove(table, lower, mode);
    lasts.push_back(x.width() == 64 ? lastBelow<double>(threshold)
                                    : lastBelow<float>(threshold));
  }
  if (x.isVector() && x.width() == 32 && !matchPattern(x.value(), m_Constant()))
    return select(isNan(x), x, searchPairs(x, table, lasts));
  Num rounded = x.like(table.front());
  for (auto [last, value] : llvm::zip(lasts, table.drop_front()))
    rounded = select(x > last, x.like(value), rounded);
  return select(isNan(x), x, rounded);
}

} // namespace

Num emitTableRounding(Num x, ArrayRef<double> table, RoundingMode mode,
                      RandomBits random) {
  if (mode != RoundingMode::Stochastic)
    return roundInMode(x, table, mode);
  Num below = roundInMode(x, table, RoundingMode::Down);
  Num above = roundInMode(x, table, RoundingMode::Up);
  Num noise = random().resize(x.width()) << (static_cast<int>(x.width()) - 32);
  return select(x - below > emitChance(noise, x) * (above - below), above,
                below);
}

} // namespace rp
