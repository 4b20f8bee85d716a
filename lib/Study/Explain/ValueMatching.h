// Which values of a reference model stand for which of the model's.

#ifndef RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H
#define RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H

#include "LayerStructure.h"

namespace rp {

/// For values of the model, those of the reference.
using Counterparts = DenseMap<Value, Value>;

/// Arguments are paired by their names. Ops are paired by their layers, names
/// and shapes, in order, where both programs have equally many of a kind.
/// Constants are paired by the ops that take them, and the layers' outputs by
/// the layers' names.
Counterparts findCounterparts(const Outline &model, const Outline &reference,
                              bool pairsConstantsAlone);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_VALUEMATCHING_H
