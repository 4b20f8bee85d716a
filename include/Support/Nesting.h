// The limit on how deeply input may nest.

#ifndef RP_SUPPORT_NESTING_H
#define RP_SUPPORT_NESTING_H

#include "llvm/ADT/StringRef.h"

namespace rp {

/// This limit keeps recursive parsers from overflowing the stack. It is far
/// above what real models need.
constexpr int64_t maxNesting = 128;

/// Returns the first bracket in a program or in JSON that is nested deeper than
/// `maxNesting`, or null.
const char *findTooDeep(llvm::StringRef text);

} // namespace rp

#endif // RP_SUPPORT_NESTING_H
