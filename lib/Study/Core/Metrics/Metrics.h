// The built-in metrics, and what paired scores say of any metric.

#ifndef RP_LIB_STUDY_CORE_METRICS_METRICS_H
#define RP_LIB_STUDY_CORE_METRICS_METRICS_H

#include "../Data/ResultPadding.h"
#include "Totals.h"

#include "rp/Execution/Executable.h"

#include <map>

namespace rp {

llvm::Expected<Metric> parseMetric(StringRef name);
/// `isExact` says that the outputs were the reference's, bit for bit.
MetricResult summarize(Metric metric, const Tally &tally, bool isExact);

/// About how many batches like the tally's would bring the whole interval
/// within the tolerance, or beyond it. None if the estimate is the tolerance
/// itself.
std::optional<int64_t> batchesToSettle(const MetricResult &result,
                                       const Tally &tally, double tolerance);

/// Whether the result is of floats, and no cache.
bool isJudged(func::FuncOp function, unsigned result);

/// Scores the outputs of one program. Each example of a batch has a score of
/// its own where it can, so that one batch gives an interval too.
class Scorer {
public:
  /// `carried` are the results that are state, which no metric reads.
  Scorer(func::FuncOp function, ArrayRef<int64_t> carried);

  /// `padding` has an entry for each output.
  FailureOr<std::vector<Score>> score(Metric metric, ArrayRef<Array> outputs,
                                      ArrayRef<Array> reference,
                                      const BatchArrays &arrays,
                                      ArrayRef<PaddedElements> padding);
  /// The number of the result that the metric reads: the one called `logits` or
  /// `loss`, or else the only one that it could.
  std::optional<size_t> resultFor(Metric metric) const;

private:
  struct Result {
    size_t number;
    std::string name;
    RankedTensorType type;
    /// Otherwise a convolution has left them on axis 1.
    bool hasClassesLast;
  };

  SmallVector<const Result *> resultsFor(Metric metric) const;
  FailureOr<Array> overRows(Metric metric, const Array &got,
                            const Array &reference);

  Location loc;
  std::vector<Result> candidates;
  std::map<Metric, std::unique_ptr<Executable>> rowPrograms;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_METRICS_H
