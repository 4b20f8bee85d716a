// Arrays on an NVIDIA GPU.

#ifndef RP_EXECUTION_GPU_H
#define RP_EXECUTION_GPU_H

#include "rp/Arrays/Array.h"
#include "rp/Runtime/Cuda/CudaDevice.h"

namespace rp {

class Gpu : public CudaDevice {
public:
  /// `device` is `cuda` or `cuda:N`; or `cpu`, which gives null. All callers
  /// that open the same GPU share one object.
  static llvm::Expected<std::shared_ptr<Gpu>> open(StringRef device);

  /// Uninitialized memory on the GPU, which may outlive this object.
  llvm::Expected<Array> allocate(RankedTensorType type) const;
  /// Whether kernels can use the array without a copy.
  bool holds(const ArrayView &array) const { return canReach(array.data); }
  /// Copies an array from anywhere to the GPU, or to the host.
  llvm::Expected<Array> upload(const ArrayView &array,
                               void *stream = nullptr) const;
  llvm::Expected<Array> download(const ArrayView &array,
                                 void *stream = nullptr) const;
};

} // namespace rp

#endif // RP_EXECUTION_GPU_H
