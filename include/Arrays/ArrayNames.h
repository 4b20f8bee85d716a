// Matches a file's arrays to a function's parameters.

#ifndef RP_ARRAYS_ARRAYNAMES_H
#define RP_ARRAYS_ARRAYNAMES_H

#include "rp/Arrays/StoredArray.h"

namespace rp {

struct Parameter {
  RankedTensorType type;
  /// The framework's name for it, such as `params['w']`; or empty.
  std::string name;
};

using Chosen = SmallVector<const StoredArray *>;

/// Which of a file's arrays go to the first of `parameters`: the one of this
/// `name`, or else as docs/command-line.md says.
llvm::Expected<Chosen> chooseArrays(ArrayRef<StoredArray> arrays,
                                    ArrayRef<Parameter> parameters,
                                    std::optional<StringRef> name,
                                    bool keepsOrder);

} // namespace rp

#endif // RP_ARRAYS_ARRAYNAMES_H
