// The interface that a target implements for the lowering of a module.

#ifndef RP_LIB_CONVERSION_KERNELS_BACKEND_H
#define RP_LIB_CONVERSION_KERNELS_BACKEND_H

#include "TwinKernel.h"

#include "rp/Dialect/LRP/LRPOps.h"

namespace rp {

class Backend {
public:
  virtual ~Backend() = default;

  /// Returns null after an error.
  virtual std::unique_ptr<TwinKernel> emitKernel(const Work &work) = 0;
  /// The host's function that applies the op's region to `combinedElements`
  /// pairs; null after an error.
  virtual func::FuncOp getCombiner(lrp::AllReduceOp op) = 0;
  /// The library of the module whose functions are being lowered.
  virtual Library &getHostLibrary() = 0;
  /// Whether the functions' buffers are in GPU memory.
  virtual bool isGpu() const { return false; }

  /// Emits a call of one of this backend's kernels.
  virtual void call(Emitter &b, TwinKernel &kernel, ValueRange arguments) {
    kernel.call(b, arguments);
  }

  /// Calls `use` with storage for `buffers` that the host can access. `use`
  /// reads the first `inputs` buffers, and writes the others.
  virtual void useOnHost(Emitter &, ValueRange buffers, size_t /*inputs*/,
                         function_ref<void(ValueRange)> use) {
    use(buffers);
  }
};

/// Creates the CPU backend, which `LRPToVector` defines. The GPU backend falls
/// back to it for twins that only the host can run. Without `packsUnits`, a
/// tensor core's sums are computed directly from their definition.
std::unique_ptr<Backend> createCpuBackend(ModuleOp module, Target target,
                                          bool packsUnits);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_BACKEND_H
