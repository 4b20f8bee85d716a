// One kernel for all twins that do the same work.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_KERNELCACHE_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_KERNELCACHE_H

#include "Kernel.h"
#include "rp/Dialect/LRP/LRPOps.h"

namespace rp {

/// The kernels made so far, so that twins that do the same work share one.
class KernelCache {
public:
  explicit KernelCache(Lowering &lowering) : lowering(lowering) {}

  /// The kernel for `twin`, whose distinct operands are `buffers`; null after
  /// an error.
  Kernel *get(lrp::TwinOp twin, ArrayRef<Value> buffers,
              bool mayTakeSeedOffset = true);

  /// The function that applies the op's region to `combinedElements` pairs;
  /// null after an error.
  func::FuncOp getCombiner(lrp::AllReduceOp op);

private:
  struct Entry {
    std::unique_ptr<Region> work;
    std::unique_ptr<Kernel> kernel;
  };

  Lowering &lowering;
  std::unordered_map<size_t, std::vector<Entry>> kernels;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_KERNELCACHE_H
