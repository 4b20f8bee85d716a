// The built-in metrics, and the confidence interval of any metric.

#ifndef RP_LIB_STUDY_CORE_METRICS_METRICS_H
#define RP_LIB_STUDY_CORE_METRICS_METRICS_H

#include "MetricSum.h"
#include "Totals.h"

namespace rp {

/// Computes the metric's value and interval. `isExact` says that the outputs
/// equalled the reference's.
MetricResult summarize(const Metric &metric, const Totals &totals,
                       bool isExact);

/// Estimates how many batches would move the whole interval to one side of the
/// tolerance. Returns nothing if there is no interval, or if no practical
/// number would.
std::optional<int64_t> batchesForConclusion(const MetricResult &result,
                                            const Totals &totals,
                                            double tolerance);

/// Finds the result that a built-in metric reads, and checks that it suits.
class Scorer {
public:
  /// `carried` lists the results that are carried state, which no metric reads.
  Scorer(func::FuncOp function, ArrayRef<int64_t> carried);

  /// `padding` has an entry for each output. It must outlive the sum.
  FailureOr<MetricSum> start(Metric::Kind metric, const BatchArrays &arrays,
                             ArrayRef<PaddedElements> padding,
                             bool scoresEachRow = false);
  /// Takes the scores, once all the rows have been added.
  FailureOr<std::vector<Score>> finish(MetricSum &sum) const;
  /// The position of the result that `metric` reads: the one named `logits` or
  /// `loss`, or else the only one with a suitable type.
  std::optional<size_t> resultFor(Metric::Kind metric) const;

private:
  struct Result {
    size_t number;
    std::string name;
    RankedTensorType type;
    /// Is false if a convolution has left the classes on axis 1.
    bool hasClassesLast;
  };

  SmallVector<const Result *> resultsFor(Metric::Kind metric) const;

  Location loc;
  std::vector<Result> candidates;
  RowPrograms programs;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_METRICS_H
