// Measures how far a model's predictions are from the reference's.

#ifndef RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H
#define RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H

#include "../Core/Metrics/Metrics.h"

namespace rp {

/// Keeps the logits of an explanation's run, and scores them as a study does.
class Predictions {
public:
  /// Returns null if `settings` name no metric. Reports an error if they name
  /// any but `kl`, or if `function` returns no logits.
  static FailureOr<std::unique_ptr<Predictions>> of(func::FuncOp function,
                                                    const Settings &settings);
  Predictions(func::FuncOp function, size_t result)
      : result(result), function(function) {}

  void keep(const ArrayView &got, const ArrayView &exact);
  /// Returns the mean KL divergence of the rows that are not padding. With
  /// `needsLabel`, only the rows that have a label count.
  FailureOr<double> divergence(const BatchArrays &arrays,
                               ArrayRef<PaddedElements> padding,
                               bool needsLabel);

  /// The position of the logits among the function's results.
  size_t result;

private:
  func::FuncOp function;
  FailureOr<Array> mine, theirs;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_PREDICTIONS_H
