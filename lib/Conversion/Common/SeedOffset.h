// The variable that gives each run of a stochastic op fresh bits.

#ifndef RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H
#define RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H

#include "rp/Support/LLVM.h"

namespace rp {

/// Emits an atomic read and advance of the seed offset of `module`. Creates the
/// variable if the module has none.
Value drawSeedOffset(ImplicitLocOpBuilder b, Operation *module);

/// The offset that the function draws on entry. Adds the draw if it is missing.
Value getCallsSeedOffset(FunctionOpInterface function);

} // namespace rp

#endif // RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H
