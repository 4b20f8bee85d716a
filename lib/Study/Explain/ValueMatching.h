// Matches the values of a model with those of a reference model.

#ifndef RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H
#define RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H

#include "LayerStructure.h"

namespace rp {

/// Maps a value of the model to the corresponding value of the reference.
using ValueMatches = DenseMap<Value, Value>;

/// Arguments and layers' outputs are matched by name. Ops with the same layer,
/// name and shape are matched in order, if both programs have equally many.
/// Constants are matched through the ops that use them.
ValueMatches matchValues(const LayerStructure &model,
                         const LayerStructure &reference,
                         bool matchesConstantsOnly);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H
