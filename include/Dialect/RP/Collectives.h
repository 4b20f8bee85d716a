// The groups of replicas that collectives take.

#ifndef RP_DIALECT_RP_COLLECTIVES_H
#define RP_DIALECT_RP_COLLECTIVES_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Groups of replica ids. An empty list means one group of all replicas.
using Groups = SmallVector<Dims>;

constexpr StringLiteral groupsAttrName = "replica_groups";

/// Convert to and from the value of `replica_groups`, where -1 pads short rows.
DenseIntElementsAttr encodeGroups(MLIRContext *context, ArrayRef<Dims> groups);
Groups decodeGroups(DenseIntElementsAttr table);

/// Whether the op's result depends on which replica runs it, or on other
/// replicas.
inline bool isCollective(Operation *op) {
  return op->hasTrait<trait::Collective>();
}
inline bool hasCollectives(Operation *root) {
  return root
      ->walk(
          [](Operation *op) { return WalkResult(failure(isCollective(op))); })
      .wasInterrupted();
}

} // namespace rp

#endif // RP_DIALECT_RP_COLLECTIVES_H
