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

/// For each lane, returns `values[first + step * position]`, or the last value
/// if that is past the end. LLVM compiles this to one permute instruction, if
/// those values fill a register.
Num lookUp(ArrayRef<double> values, size_t first, size_t step, Num position) {
  Emitter &b = position.emitter();
  SmallVector<float> entries;
  for (size_t i = 0; i < llvm::PowerOf2Ceil(values.size()); i += step)
    entries.push_back(
        static_cast<float>(values[std::min(first + i, values.size() - 1)]));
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

/// For an `x` between two of the ascending `points`, the position of either
/// one. That is the whole part of a line, which is fitted so that it gives each
/// point its own position. The result is null if no line does that.
Num guessNeighbour(Num x, ArrayRef<double> points) {
  constexpr int slopes = 32;
  // This leaves room for the rounding errors of f32.
  constexpr double margin = 0x1p-10;
  int64_t last = std::ssize(points) - 1;
  double chord = static_cast<double>(last) / (points.back() - points.front());
  for (int i = 0; i < slopes; ++i) {
    double slope = chord * (slopes + i) / slopes, least = -HUGE_VAL,
           most = HUGE_VAL;
    for (int64_t position = 1; position <= last; ++position) {
      auto boundary = static_cast<double>(position);
      least = std::max(least, boundary - slope * points[position]);
      most = std::min(most, boundary - slope * points[position - 1]);
    }
    if (most - least < margin)
      continue;
    Num line = fma(x, x.like(slope), x.like((least + most) / 2));
    return min(max(line, x.like(0)), x.like(last))
        .cast<arith::FPToSIOp>(x.emitter().getI32Type());
  }
  return {};
}

/// Rounds with a few permutes, each of which reads every `step`-th value. With
/// a step of 2, it first finds the pair of values for `x`. The result is null
/// if the values are spaced too unevenly.
Num roundByPermuting(Num x, ArrayRef<double> table, ArrayRef<double> lasts,
                     size_t step) {
  SmallVector<double> points;
  for (size_t i = step - 1; i < lasts.size(); i += step)
    points.push_back(lasts[i]);
  Num position = guessNeighbour(x, points);
  if (!position)
    return {};
  if (step == 2)
    position =
        select(x > lookUp(lasts, 1, step, position), position + 1, position);
  return select(x > lookUp(lasts, 0, step, position),
                lookUp(table, 1, step, position),
                lookUp(table, 0, step, position));
}

Num roundInMode(Num x, ArrayRef<double> table, RoundingMode mode) {
  SmallVector<double, 16> lasts;
  for (size_t lower = 0; lower + 1 < table.size(); ++lower) {
    Threshold threshold = thresholdAbove(table, lower, mode);
    lasts.push_back(x.width() == 64 ? lastBelow<double>(threshold)
                                    : lastBelow<float>(threshold));
  }
  if (x.isVector() && x.width() == 32 && !matchPattern(x.value(), m_Constant()))
    for (size_t step = x.emitter().hints.permutes16Words ? 1 : 2; step <= 2;
         ++step)
      if (Num rounded = roundByPermuting(x, table, lasts, step))
        return select(isNan(x), x, rounded);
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
