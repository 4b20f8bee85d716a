// Writes a program as StableHLO.

#ifndef RP_LIB_IMPORT_STABLEHLO_EXPORT_H
#define RP_LIB_IMPORT_STABLEHLO_EXPORT_H

#include "../Common/Common.h"

namespace rp {

/// Replaces a rounding to a scalar format by integer and float ops, or says why
/// that cannot be done.
LogicalResult spellOutRounding(RoundOp op);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_EXPORT_H
