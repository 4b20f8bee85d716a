// What studies and explanations measure of a run. docs/reference/sweep.md and
// docs/guides/studies.md define each figure.

#ifndef RP_STUDY_MEASUREMENTS_H
#define RP_STUDY_MEASUREMENTS_H

#include "rp/Formats/Format.h"
#include "rp/Support/LLVM.h"

#include <cmath>

namespace rp {

/// A rounded loop may never end. So a run is stopped when its loops exceed
/// `loopFactor` times the reference's iterations, plus `loopAllowance`.
constexpr int64_t loopFactor = 32, loopAllowance = 1000;

struct OutputError {
  /// The position and the name of the program's result.
  int64_t number = 0;
  std::string name;
  double error = 0;
  /// The argument that this output updates, if there is one. The error is then
  /// relative to the size of the update.
  std::optional<int64_t> updates;
};

struct MetricResult {
  /// Whether the interval contains the reference's value.
  bool isNoise() const {
    return interval && interval->first <= reference &&
           reference <= interval->second;
  }
  /// Whether the value is a NaN or has overflowed. The infinite SQNR of an
  /// exact result is neither.
  bool isBroken() const { return !std::isfinite(value) && distance != 0; }

  std::string name;
  double value = 0, reference = 0;
  /// The 95% confidence interval of `value`, from paired differences.
  std::optional<std::pair<double, double>> interval;
  /// The relative change from `reference`, which the tolerance bounds.
  double distance = 0;
  /// The distance if `value` were one standard error worse.
  double cautiousDistance = 0;
  /// The smallest and the largest distance within the interval.
  double leastDistance = 0, greatestDistance = HUGE_VAL;
  /// The value at each batch, if the study carries state.
  std::vector<double> curve;
  /// The value at each position, if the study scores generations.
  std::vector<double> byPosition = {};
  /// Whether there is no interval because one of several pairs has most of the
  /// weight.
  bool isLopsided = false;
};

/// A result is inconclusive if its confidence interval contains the tolerance.
enum class ToleranceStatus { Within, Beyond, Inconclusive };
StringRef nameOf(ToleranceStatus status);

/// How one run's float outputs differ from the reference's, over all batches.
struct Difference {
  /// Returns null if `outputs` is empty.
  const OutputError *worstOutput() const;
  /// The first metric, which the tolerance bounds, or the one with this name.
  /// These return null if there is none.
  const MetricResult *metric() const {
    return metrics.empty() ? nullptr : &metrics.front();
  }
  const MetricResult *metric(StringRef name) const;
  /// The figure that the tolerance bounds: the metric's distance, or without a
  /// metric, the error of the worst output.
  double objectiveError() const;
  /// Compares only the estimate, and ignores the confidence interval.
  bool isWithin(double tolerance) const {
    return objectiveError() <= tolerance;
  }

  /// The relative error, and the largest absolute error. Both are infinite if
  /// an output has an infinity or a NaN that the reference does not have.
  double error = 0, largestError = 0;
  int64_t nonFinite = 0;
  /// The fraction of rows of logits whose largest entry is the reference's.
  std::optional<double> topAgreement;
  /// Whether the run was stopped because a loop ran too long.
  bool gaveUp = false;

  std::vector<OutputError> outputs = {};
  /// In the order of `Objective::metrics`. An interrupted study may lack some.
  std::vector<MetricResult> metrics = {};
  /// An explanation has no tolerance, and so leaves this empty.
  std::optional<ToleranceStatus> status = std::nullopt;
  /// For an inconclusive result, roughly how many batches would decide it.
  std::optional<int64_t> batchesNeeded = std::nullopt;
};

/// The magnitudes of unrounded values, and how many of them a format loses.
struct RangeProfile {
  void add(const RangeProfile &other);

  /// The number of values, of those that overflow, and of those that underflow
  /// to zero.
  int64_t values = 0, overflowed = 0, vanished = 0;
  /// The extremes of the finite magnitudes other than zero.
  double smallest = HUGE_VAL, largest = 0;
  /// A histogram: `octaves[i]` counts the magnitudes from 2^(firstOctave + i)
  /// up to twice that.
  int firstOctave = 0;
  std::vector<int64_t> octaves = {};
};

/// A mask in the program, such as the -1e9 that attention adds to hidden
/// scores.
struct MaskResult {
  double value = 0;
  std::string name, source;
};

/// The bits that a format stores for each value, including a block's scale.
double bitsPerValue(const Format &format);
/// The bits of one group's scale, and of its zero point if it has one.
int bitsPerScale(const Format &format);

/// Prints four significant digits.
std::string numberText(double value);
/// Prints `3.1e-04`, `0` or `not finite`.
std::string errorText(double error);

} // namespace rp

#endif // RP_STUDY_MEASUREMENTS_H
