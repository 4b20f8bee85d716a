// Numbers replicas and partitions as one list of devices.

#include "Replicas.h"

#include "Common.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {

LogicalResult Mesh::verify(Location loc) const {
  if (names.size() != sizes.size() || std::ssize(sizes) > maxRank ||
      extentOf(sizes) > maxReplicas ||
      llvm::any_of(sizes, [](int64_t size) { return size < 1; }))
    return emitError(loc, "a mesh has up to ")
           << maxRank << " axes, and from 1 to " << maxReplicas << " devices";
  Dims sorted = devices;
  llvm::sort(sorted);
  if (!devices.empty() && sorted != sequence(product(sizes)))
    return emitError(loc, "a mesh must list each of its devices once");
  return success();
}

Groups Mesh::groupsAlong(ArrayRef<int64_t> axes) const {
  Dims order = joined(otherDims(std::ssize(sizes), axes), axes),
       strides = stridesOf(sizes), steps = stridesOf(pick(sizes, order));
  int64_t members = product(pick(sizes, axes));
  Groups groups(product(sizes) / members);
  for (int64_t next = 0; next < product(sizes); ++next) {
    int64_t position = 0;
    for (auto [axis, step] : llvm::zip(order, steps))
      position += next / step % sizes[axis] * strides[axis];
    groups[next / members].push_back(devices.empty() ? position
                                                     : devices[position]);
  }
  return groups;
}

LogicalResult numberDevices(ModuleOp module, int64_t replicas,
                            int64_t partitions) {
  bool isPartitioned = partitions > 1;
  WalkResult walked = module.walk([&](Operation *op) -> WalkResult {
    if (!isCollective(op))
      return success();
    if (!isa<ReplicaIdOp>(op)) {
      if (isPartitioned && !op->getAttr("use_global_device_ids"))
        return op->emitOpError(
            "needs use_global_device_ids in a program of several partitions");
      return success();
    }
    bool isPartition = static_cast<bool>(op->removeAttr(partitionAttrName));
    if (!op->removeAttr(importedAttrName) && !isPartition)
      return success();
    if (isPartitioned && replicas > 1)
      return op->emitOpError("is not supported in a program of both several "
                             "replicas and several partitions");
    // If there is only one replica, or only one partition, its id is always 0.
    if (isPartition != isPartitioned) {
      op->getResult(0).replaceAllUsesWith(
          TensorBuilder(op).integer(op->getResult(0), 0));
      op->erase();
    }
    return success();
  });
  return failure(walked.wasInterrupted());
}

} // namespace rp
