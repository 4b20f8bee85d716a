// The limit on how deeply input may nest.

#ifndef RP_SUPPORT_NESTING_H
#define RP_SUPPORT_NESTING_H

#include "llvm/ADT/StringRef.h"

namespace rp {

/// Keeps the recursion of parsers within the stack, and lies far above what
/// real models need.
constexpr int64_t maxNesting = 128;

/// The first bracket of a program or of JSON that is nested too deeply, or
/// null.
const char *findTooDeep(llvm::StringRef text);

} // namespace rp

#endif // RP_SUPPORT_NESTING_H
