// The conversion to the LLVM dialect that all targets' kernels share.

#ifndef RP_LIB_CONVERSION_KERNELS_KERNELSTOLLVM_H
#define RP_LIB_CONVERSION_KERNELS_KERNELSTOLLVM_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Applies `patterns`, and upstream's for arith, cf, func, math, memref and
/// vector.
LogicalResult convertKernels(Operation *module,
                             const mlir::LLVMTypeConverter &types,
                             const mlir::ConversionTarget &target,
                             RewritePatternSet patterns);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_KERNELSTOLLVM_H
