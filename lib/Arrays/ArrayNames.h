// Matches a file's arrays to a function's parameters.

#ifndef RP_LIB_ARRAYS_ARRAYNAMES_H
#define RP_LIB_ARRAYS_ARRAYNAMES_H

#include "StoredArray.h"
#include "rp/Arrays/ArgumentReader.h"

namespace rp {

using Chosen = SmallVector<const StoredArray *>;

/// Which of a file's arrays go to the first of `parameters`: the one of this
/// `name`, or else as docs/reference/command-line.md says.
llvm::Expected<Chosen> chooseArrays(ArrayRef<StoredArray> arrays,
                                    ArrayRef<Parameter> parameters,
                                    std::optional<StringRef> name,
                                    bool keepsOrder);

} // namespace rp

#endif // RP_LIB_ARRAYS_ARRAYNAMES_H
