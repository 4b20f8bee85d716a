// Numbers replicas and partitions as one list of devices.

#ifndef RP_LIB_IMPORT_COMMON_REPLICAS_H
#define RP_LIB_IMPORT_COMMON_REPLICAS_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Dialect/RP/Collectives.h"

// XLA numbers its devices by replica and by partition. In `rp`, each device is
// a replica.
namespace rp {

/// Devices in a grid with named axes.
struct Mesh {
  /// Reports an error if the sizes exceed the limits, or if `devices` is not a
  /// permutation of the positions.
  LogicalResult verify(Location loc) const;
  /// One group for each position along the other axes. Within a group, the
  /// first of `axes` varies slowest.
  Groups groupsAlong(ArrayRef<int64_t> axes) const;

  SmallVector<std::string> names;
  Dims sizes;
  /// The device at each row-major position; if empty, the position itself.
  Dims devices;
};

/// Marks an `rp.replica_id` that was written as `partition_id`.
constexpr StringLiteral partitionAttrName = "rp.partition";

/// Rewrites the replica and partition ids of a program with this many of each
/// as device ids. Reports an error if its ids or groups cannot be read that
/// way.
LogicalResult numberDevices(ModuleOp module, int64_t replicas,
                            int64_t partitions);

} // namespace rp

#endif // RP_LIB_IMPORT_COMMON_REPLICAS_H
