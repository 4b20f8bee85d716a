// Chooses the factors that move from a layer's inputs into its weights.

#include "Smoothing.h"

#include "WeightGrid.h"

using namespace mlir;

namespace rp {
namespace {

using Floats = std::vector<float>;

/// This keeps the sources within the range of f16.
constexpr float largestFactor = 256;
/// AWQ tries the exponents from 0 to 1 in this many steps.
constexpr int awqSteps = 10;

Floats factorsOf(const Fold::Sink &sink, ArrayRef<float> factors) {
  Floats each;
  for (int32_t channel : sink.channels)
    each.push_back(channel < 0 ? 1 : factors[channel]);
  return each;
}

class Smoother {
public:
  Smoother(const Fold &fold, bool isAWQ, Routines &routines)
      : isAWQ(isAWQ), routines(routines), ofInputs(fold.channels),
        ofWeights(fold.channels) {}

  LogicalResult add(const Fold::Sink &sink, const MeasuredLayer &measured,
                    const Array &matrix) {
    FailureOr<Array> columns = routines.compute(
        Twine("column sizes") + Twine(isAWQ), matrix,
        [&](ArrayRef<Tensor> given) {
          Tensor sizes = abs(given[0]);
          if (!isAWQ)
            return algorithms::greatest(sizes, 0);
          // Each row has scales of its own.
          Tensor largest = algorithms::greatest(sizes, 1);
          return algorithms::sum(sizes / select(largest > 0, largest, 1), 0);
        });
    if (failed(columns))
      return failure();
    for (auto [column, channel] : llvm::enumerate(sink.channels)) {
      if (channel < 0)
        continue;
      float weight = floatsOf(*columns)[column];
      if (isAWQ) {
        ofInputs[channel] += measured.magnitudes[column];
        ofWeights[channel] += weight;
      } else {
        ofInputs[channel] = std::max({ofInputs[channel], measured.highs[column],
                                      -measured.lows[column]});
        ofWeights[channel] = std::max(ofWeights[channel], weight);
      }
    }
    sinks.push_back({&sink, &measured, matrix});
    return success();
  }

  FailureOr<Floats> choose() const {
    if (!isAWQ)
      return factorsFor(0.5F, 0.5F);
    Floats best;
    double least = HUGE_VAL;
    // The first trial changes nothing.
    for (int step = -1; step <= awqSteps; ++step) {
      float exponent = static_cast<float>(step) / awqSteps;
      Floats tried =
          step < 0 ? factorsFor(0, 0) : factorsFor(exponent, 1 - exponent);
      FailureOr<double> error = errorWith(tried);
      if (failed(error))
        return failure();
      if (*error < least || step < 0)
        least = *error, best = std::move(tried);
    }
    return best;
  }

  struct Measured {
    const Fold::Sink *sink;
    const MeasuredLayer *layer;
    Array matrix;
  };
  std::vector<Measured> sinks;

private:
  /// A channel that is 0 in the inputs or in the weights keeps the factor 1.
  Floats factorsFor(float inputExponent, float weightExponent) const {
    Floats factors;
    double logs = 0, count = 0;
    for (auto [input, weight] : llvm::zip(ofInputs, ofWeights)) {
      bool isUsed = input > 0 && weight > 0;
      factors.push_back(isUsed ? std::pow(input, inputExponent) /
                                     std::pow(weight, weightExponent)
                               : 0);
      logs += isUsed ? std::log(factors.back()) : 0;
      count += isUsed;
    }
    auto middle = static_cast<float>(std::exp(logs / std::max(count, 1.0)));
    for (float &factor : factors)
      factor = factor > 0 ? std::clamp(factor / middle, 1 / largestFactor,
                                       largestFactor)
                          : 1;
    return factors;
  }

  /// The expected squared error of the sinks' results, if their weights are
  /// rounded to nearest and those errors are independent.
  FailureOr<double> errorWith(ArrayRef<float> factors) const {
    double total = 0;
    for (const auto &[sink, measured, matrix] : sinks) {
      WeightGrid grid(measured->layer.format, matrix.type.getShape());
      Floats columns = factorsOf(*sink, factors);
      Dims row{1, grid.shape[1]};
      FailureOr<Array> errors = routines.compute(
          "error " + grid.format.str(),
          {matrix, routines.view(columns, row),
           routines.view(measured->squares, row)},
          [&](ArrayRef<Tensor> given) {
            Tensor scaled = given[0] * given[1],
                   error = scaled -
                           grid.round(scaled, grid.spread(grid.ownScales(
                                                  scaled, largestOf(scaled))));
            return algorithms::sum(
                error * error * (given[2] / (given[1] * given[1])), {0, 1});
          });
      if (failed(errors))
        return failure();
      total += floatsOf(*errors)[0];
    }
    return total;
  }

  bool isAWQ;
  Routines &routines;
  /// How large each channel is.
  Floats ofInputs, ofWeights;
};

} // namespace

LogicalResult smooth(const Fold &fold, FitMethods::Smoothing method,
                     MeasuredLayers &measured, ModelWeights &weights,
                     Routines &routines) {
  Smoother smoother(fold, method == FitMethods::Smoothing::AWQ, routines);
  for (const Fold::Sink &sink : fold.sinks)
    if (auto entry = measured.find(sink.weight); entry != measured.end()) {
      FailureOr<Array> matrix =
          weights.matrixOf(sink.weight, entry->second.layer.isTransposed);
      if (failed(matrix) || failed(smoother.add(sink, entry->second, *matrix)))
        return failure();
    }
  if (smoother.sinks.empty())
    return success();
  FailureOr<Floats> factors = smoother.choose();
  if (failed(factors))
    return failure();

  for (const Fold::Sink &sink : fold.sinks) {
    Floats columns = factorsOf(sink, *factors);
    weights.scale(sink.weight, sink.dim, columns);
    if (auto entry = measured.find(sink.weight); entry != measured.end()) {
      auto &[layer, magnitudes, squares, lows, highs] = entry->second;
      for (auto [column, factor] : llvm::enumerate(columns)) {
        magnitudes[column] /= factor, squares[column] /= factor * factor;
        lows[column] /= factor, highs[column] /= factor;
      }
    }
  }
  for (float &factor : *factors)
    factor = 1 / factor;
  for (const Fold::Source &source : fold.sources)
    weights.scale(source.weight, source.dim, *factors, source.offset);
  return success();
}

} // namespace rp
