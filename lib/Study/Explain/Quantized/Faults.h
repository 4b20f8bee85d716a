// Names the mistakes that were made when a model was quantized.

#ifndef RP_LIB_STUDY_EXPLAIN_QUANTIZED_FAULTS_H
#define RP_LIB_STUDY_EXPLAIN_QUANTIZED_FAULTS_H

#include "Clipping.h"
#include "InvalidScales.h"
#include "WeightComparison.h"

namespace rp {

struct FaultEvidence {
  const ModelView &model;
  /// May be null.
  const ModelView *reference;
  /// Null if `reference` is.
  const WeightComparison *weights;
  const RecipePlan &plan;
  ArrayRef<TensorScale> tensorScales;
  ArrayRef<InvalidScale> invalidScales;
  const Clipping &clipping;
  const ValueMatches &matches;
};

/// One mistake gives one finding, even if it shows in several ways or in each
/// of several fused layers.
std::vector<Finding> findFaults(const FaultEvidence &evidence);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_QUANTIZED_FAULTS_H
