// Rounds a matrix to a scaled format, with scales that a fit has chosen.
//
// No rule for a scale is repeated here. A group's scale depends only on its
// extremes, so `rp.quantize` of a pair of values gives any format's.

#include "WeightGrid.h"

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Study/Fit.h"

using namespace mlir;

namespace rp {
namespace {

/// The factors by which to try a group's range: `count` from `least` on.
struct Trials {
  double least, step;
  int64_t count;
};

/// A float has its finest steps at small values, so a wider range can suit it.
Trials trialsFor(const Format &format) {
  if (format.scaling == Scaling::MX || format.scale.isCeiled)
    return {0.5, 0.75, 3};
  if (format.isFloat())
    return {0.75, 0.05, 17};
  return format.bits() < 4   ? Trials{0.3, 0.04, 20}
         : format.bits() < 7 ? Trials{0.6, 0.025, 21}
                             : Trials{0.8, 0.02, 12};
}

} // namespace

Format codeFormatOf(const Format &format) {
  bool isSigned = format.scale.hasZeroPoint ||
                  (format.integers && format.integers->fractionBits > 0);
  return isSigned ? llvm::cantFail(
                        Format::parse("int" + std::to_string(format.bits())))
                  : format.element();
}

Tensor largestOf(const Tensor &matrix) {
  return algorithms::greatest(abs(matrix), {0, 1});
}

WeightGrid::WeightGrid(const Format &format, ArrayRef<int64_t> shape)
    : format(format), shape(shape), extents(shape) {
  if (format.scaling == Scaling::Row)
    extents[0] = 1;
  else if (format.scaling != Scaling::Tensor)
    extents = {std::min<int64_t>(format.scale.across, shape[0]),
               std::min<int64_t>(format.scale.along, shape[1])};
  counts = countGroups(shape, extents);
}

Tensor WeightGrid::cut(const Tensor &matrix) const {
  return matrix.pad(0, counts[0] * extents[0])
      .pad(1, counts[1] * extents[1])
      .reshape({counts[0], extents[0], counts[1], extents[1]});
}

Tensor WeightGrid::spreadOverRows(const Tensor &each) const {
  return each.reshape({counts[0], 1, counts[1]})
      .to({counts[0], extents[0], counts[1]})
      .reshape({counts[0] * extents[0], counts[1]})
      .slice(0, 0, shape[0]);
}

Tensor WeightGrid::spread(const Tensor &each) const {
  return spreadOverRows(each)
      .reshape({shape[0], counts[1], 1})
      .to({shape[0], counts[1], extents[1]})
      .reshape({shape[0], counts[1] * extents[1]})
      .slice(1, 0, shape[1]);
}

Tensor WeightGrid::extremesOf(const Tensor &matrix) const {
  auto extreme = [&](const Tensor &x) {
    return algorithms::greatest(max(x, x.like(0)), {1, 3})
        .reshape({product(counts), 1});
  };
  return algorithms::concatenate(
      1, {-extreme(-cut(matrix)), extreme(cut(matrix))});
}

WeightGrid::Scales WeightGrid::scalesFor(const Tensor &extremes,
                                         const Tensor &amax) const {
  Format rule = format;
  if (llvm::is_contained({Scaling::Tensor, Scaling::Group}, format.scaling)) {
    rule.scaling = Scaling::Row;
    rule.scale.along = rule.scale.across = 1;
  }
  Tensor pairs = extremes;
  if (format.scaling == Scaling::NVFP4)
    pairs = algorithms::concatenate(
        0, {min(max(extremes, -amax), amax), amax.to({1, 2})});
  auto op =
      QuantizeOp::create(extremes.steps->here(), pairs.re, rule, Dims{1, 2});
  auto part = [&](Value each) {
    return inF32(Tensor(*extremes.steps, each))
        .slice(0, 0, product(counts))
        .reshape(counts);
  };
  return {part(op.getPerGroup()[0]), format.scale.hasZeroPoint
                                         ? part(op.getPerGroup()[1])
                                         : extremes.zeros(counts)};
}

WeightGrid::Scales WeightGrid::ownScales(const Tensor &matrix,
                                         const Tensor &amax) const {
  return scalesFor(extremesOf(matrix), amax);
}

WeightGrid::Scales WeightGrid::bestScales(const Tensor &matrix,
                                          const Tensor &amax,
                                          const Tensor &importance) const {
  Tensor extremes = extremesOf(matrix), groups = cut(matrix),
         weights = importance.reshape({1, shape[1]})
                       .pad(1, counts[1] * extents[1])
                       .reshape({1, 1, counts[1], extents[1]});
  Dims each{counts[0], 1, counts[1], 1};
  Trials trials = trialsFor(format);
  Tensor none = matrix.zeros(counts);
  // The rule's own scales come first, and so win a tie.
  Tensors best = algorithms::loop(
      trials.count + 1, 1, {none, none, none + HUGE_VAL},
      [&](const Tensor &trial, ArrayRef<Tensor> now) {
        Tensor factor = select(
            trial > 0, trials.least + trials.step * (inF32(trial) - 1), 1);
        Scales tried = scalesFor(extremes * factor, amax);
        Tensor error = groups - round(groups, {tried.scales.reshape(each),
                                               tried.zeros.reshape(each)});
        error =
            algorithms::sum(error * error * weights, {1, 3}).reshape(counts);
        Tensor wins = (error < now[2]) | (trial == 0);
        return Tensors{select(wins, tried.scales, now[0]),
                       select(wins, tried.zeros, now[1]),
                       select(wins, error, now[2])};
      });
  return {best[0], best[1]};
}

Tensor WeightGrid::codesOf(const Tensor &values, const Scales &spread) const {
  // A group whose scale is 0 holds only zeros.
  Tensor scaled = values / select(spread.scales != 0, spread.scales, HUGE_VAL);
  if (!format.scale.hasZeroPoint)
    return scaled.map([&](Value x) {
      return values.steps->here().round(x, codeFormatOf(format));
    });
  Tensor code = algorithms::apply<RoundEvenOp>(scaled) + spread.zeros;
  return min(max(code, code.like(0)),
             code.like(std::ldexp(1.0, format.bits()) - 1));
}

Tensor WeightGrid::valuesOf(const Tensor &codes, const Scales &spread) const {
  return (format.scale.hasZeroPoint ? codes - spread.zeros : codes) *
         spread.scales;
}

} // namespace rp
