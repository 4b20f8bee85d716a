#ifndef RP_EXECUTION_NPY_H
#define RP_EXECUTION_NPY_H

#include "Execution/Array.h"

namespace rp {

/// Reads the contents of a `.npy` file that should hold a `wanted`. NumPy has
/// no name for bf16 and the narrower types, so for those `wanted` says what the
/// bytes are. Any other difference is an error that gives both types.
llvm::Expected<Array> parseNpy(StringRef contents, RankedTensorType wanted);

/// The same for the file at `path`; an error names it.
llvm::Expected<Array> readNpy(StringRef path, RankedTensorType wanted);

/// Writes `array` to a temporary file, and renames that to `path`.
llvm::Error writeNpy(StringRef path, const ArrayView &array);

} // namespace rp

#endif // RP_EXECUTION_NPY_H
