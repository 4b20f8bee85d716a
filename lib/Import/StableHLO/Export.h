// Writes a program as StableHLO.

#ifndef RP_LIB_IMPORT_STABLEHLO_EXPORT_H
#define RP_LIB_IMPORT_STABLEHLO_EXPORT_H

#include "../Common/Common.h"

namespace rp {

/// Expands a rounding to a scalar format into integer and float ops, or reports
/// why it cannot.
LogicalResult spellOutRounding(RoundOp op);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_EXPORT_H
