// Compiles GPU kernels to PTX.

#ifndef RP_LIB_EXECUTION_PTX_H
#define RP_LIB_EXECUTION_PTX_H

#include "rp/Pipelines/Pipelines.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Takes the `gpu.module` out of `module`, and compiles it for a GPU of this
/// compute capability.
FailureOr<std::string> extractPtx(ModuleOp module, unsigned chip,
                                  const PipelineOptions &options);

} // namespace rp

#endif // RP_LIB_EXECUTION_PTX_H
