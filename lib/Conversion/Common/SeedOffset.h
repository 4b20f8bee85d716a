// The variable that gives each run of a stochastic op fresh bits.

#ifndef RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H
#define RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H

#include "rp/Support/LLVM.h"

namespace rp {

/// Takes the seed offset of `module`, which gets one if it has none, and moves
/// it on.
Value drawSeedOffset(ImplicitLocOpBuilder b, Operation *module);

/// The offset that the function draws as it begins, from now on if not yet.
Value getCallsSeedOffset(FunctionOpInterface function);

} // namespace rp

#endif // RP_LIB_CONVERSION_COMMON_SEEDOFFSET_H
