// Scores one run with one built-in metric, from rows that may come a tile at a
// time.

#ifndef RP_LIB_STUDY_CORE_METRICS_METRICSUM_H
#define RP_LIB_STUDY_CORE_METRICS_METRICSUM_H

#include "../Data/ResultPadding.h"
#include "Statistics.h"

#include "rp/Study/StudySetup.h"

namespace rp {

/// A result on the host or a tile of its rows, and the work on it that several
/// metrics share.
struct ScoredRows {
  /// Returns `values` with zeros at the result's padding.
  FailureOr<Array> withoutPadding(const PaddedElements &padding);

  Array values;
  /// The position of the first element in the whole result.
  int64_t first = 0;
  /// The log-sum-exp of each row, once a metric has needed it.
  std::optional<Array> logSums = std::nullopt;
  /// Likewise, what `withoutPadding` gives.
  std::optional<Array> unpadded = std::nullopt;
};

/// Small programs that give an f64 for each row of logits.
class RowPrograms {
public:
  FailureOr<Array> logSumsOf(ScoredRows &rows);
  FailureOr<Array> divergencesOf(ScoredRows &rows, ScoredRows &reference);

private:
  /// By the types of their inputs, which differ between models.
  DenseMap<Type, std::unique_ptr<Executable>> logSums, divergences;
};

/// Where possible this scores each example separately, so that even one batch
/// gives an interval. No score depends on how the rows are divided into tiles.
class MetricSum {
public:
  /// `type` is that of the whole result. Only `perplexity` has `targets`.
  MetricSum(Metric::Kind metric, size_t result, RankedTensorType type,
            Targets targets, const PaddedElements &padding,
            RowPrograms &programs);

  /// Adds the next rows.
  LogicalResult add(ScoredRows &got, ScoredRows &reference);

  Metric::Kind metric;
  /// The position of the result that the metric reads.
  size_t result;
  /// For `sqnr`, the sum is the noise's power and the count is the signal's.
  std::vector<Score> scores;
  /// Whether the metric takes logits, but each of the reference's rows so far
  /// sums to 1. Applying a softmax to such rows would hide the error.
  bool hasProbabilities;

private:
  LogicalResult addNoise(ScoredRows &got, ScoredRows &reference);

  RankedTensorType type;
  Targets targets;
  const PaddedElements *padding;
  RowPrograms *programs;
  /// For `sqnr`, the current example's distance so far.
  DistanceSum noise;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_METRICSUM_H
