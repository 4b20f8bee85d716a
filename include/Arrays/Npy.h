// NumPy's .npy files.

#ifndef RP_ARRAYS_NPY_H
#define RP_ARRAYS_NPY_H

#include "rp/Arrays/Array.h"

namespace rp {

/// Writes `array` to a temporary file, and renames that to `path`.
llvm::Error writeNpy(StringRef path, const ArrayView &array);

} // namespace rp

#endif // RP_ARRAYS_NPY_H
