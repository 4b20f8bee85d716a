// The groups of replicas that collectives take.

#ifndef RP_DIALECT_RP_COLLECTIVES_H
#define RP_DIALECT_RP_COLLECTIVES_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Lists of replicas. No list at all stands for one list of every replica.
using Groups = SmallVector<Dims>;

constexpr StringLiteral groupsAttrName = "replica_groups";

/// The value of `replica_groups`, in which -1 fills up a short row, and back.
DenseIntElementsAttr encodeGroups(MLIRContext *context, ArrayRef<Dims> groups);
Groups decodeGroups(DenseIntElementsAttr table);

/// The op's result depends on the replica that runs it, or on the others.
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
