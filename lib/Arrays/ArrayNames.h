// Matches a file's arrays to a function's parameters.

#ifndef RP_LIB_ARRAYS_ARRAYNAMES_H
#define RP_LIB_ARRAYS_ARRAYNAMES_H

#include "StoredArray.h"
#include "rp/Arrays/ArgumentReader.h"

namespace rp {

using Chosen = SmallVector<const StoredArray *>;

/// Picks the arrays for the leading `parameters`: the array called `name`, if
/// given, or else by the rules in docs/reference/command-line.md.
llvm::Expected<Chosen> chooseArrays(ArrayRef<StoredArray> arrays,
                                    ArrayRef<Parameter> parameters,
                                    std::optional<StringRef> name,
                                    bool keepsOrder);

} // namespace rp

#endif // RP_LIB_ARRAYS_ARRAYNAMES_H
