// One kernel for all twins that do the same work.

#ifndef RP_LIB_CONVERSION_KERNELS_KERNELCACHE_H
#define RP_LIB_CONVERSION_KERNELS_KERNELCACHE_H

#include "Backend.h"

namespace rp {

/// The kernels made so far, so that twins that do the same work share one.
class KernelCache {
public:
  explicit KernelCache(Backend &backend) : backend(backend) {}

  /// The kernel for `twin`, whose distinct operands are `buffers`; null after
  /// an error.
  TwinKernel *get(lrp::TwinOp twin, ArrayRef<Value> buffers,
                  bool mayTakeSeedOffset = true);

private:
  struct Entry {
    std::unique_ptr<Region> work;
    std::unique_ptr<TwinKernel> kernel;
  };

  Backend &backend;
  std::unordered_map<size_t, std::vector<Entry>> kernels;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_KERNELCACHE_H
