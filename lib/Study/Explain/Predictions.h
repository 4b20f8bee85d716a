// Measures how far a model's predictions are from the reference's.

#ifndef RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H
#define RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H

#include "../Core/Metrics/Metrics.h"

#include "rp/Study/Explanation.h"

namespace rp {

/// Keeps the logits of an explanation's run, and scores them as a study does.
class Predictions {
public:
  /// Returns null if `settings` name no metric, unless `isDefault` and the
  /// function is known to return logits. Reports an error if they name any but
  /// `kl`, or if `function` returns no logits. With a label name, only the rows
  /// that have a label count.
  static FailureOr<std::unique_ptr<Predictions>> of(func::FuncOp function,
                                                    const BatchArrays &arrays,
                                                    const Settings &settings,
                                                    bool isDefault);
  Predictions(func::FuncOp function, const BatchArrays &arrays, size_t result,
              bool needsLabel)
      : result(result), function(function), arrays(arrays),
        needsLabel(needsLabel), scorer(function, {}) {}

  void keep(const ArrayView &logits) { mine = copyOf(logits); }
  void keepReference(const ArrayView &logits) { theirs = copyOf(logits); }
  /// Returns the mean KL divergence of the rows that are not padding.
  FailureOr<double> divergence(ArrayRef<PaddedElements> padding);
  /// Returns nothing if the tokens are not known. `divergence` must have been
  /// called on the same logits.
  FailureOr<std::optional<LogProbabilityGap>>
  gapOfTokens(ArrayRef<PaddedElements> padding);

  /// The position of the logits among the function's results.
  size_t result;

private:
  static FailureOr<ScoredRows> copyOf(const ArrayView &logits);

  func::FuncOp function;
  const BatchArrays &arrays;
  bool needsLabel;
  Scorer scorer;
  FailureOr<ScoredRows> mine, theirs;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H
