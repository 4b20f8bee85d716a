// The backend that lowers a module's twins to CPU kernels.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_CPUBACKEND_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_CPUBACKEND_H

#include "../Kernels/KernelCache.h"

#include "mlir/IR/BuiltinOps.h"
#include "rp/Conversion/Target.h"

namespace rp {

class CpuBackend : public Library, public Backend {
public:
  CpuBackend(ModuleOp module, Target target, bool packsUnits);

  std::unique_ptr<TwinKernel> emitKernel(const Work &work) override;
  func::FuncOp getCombiner(lrp::AllReduceOp op) override;
  Library &getHostLibrary() override { return *this; }

  const Target target;
  const bool packsUnits, callsPlainDots;
  /// The types in `multipliesAttrName`.
  SmallVector<Type> hostMultiplies;

private:
  KernelCache combiners{*this};
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_CPUBACKEND_H
