// Reads a function's arguments from files.

#ifndef RP_EXECUTION_ARGUMENTS_H
#define RP_EXECUTION_ARGUMENTS_H

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "rp/Arrays/ArrayNames.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

SmallVector<Parameter> parametersOf(Region &body);

/// What to add to an error about a function's arguments, if JAX has made some
/// of them from constants; else nothing.
std::string adviseOnHoistedConstants(FunctionOpInterface function);

/// Reads a function's arguments from `.npy`, `.npz` and `.safetensors` files
/// and from sharded checkpoints, by the rules in docs/command-line.md.
class ArgumentReader {
public:
  /// With `mayCast`, elements of other types are converted.
  ArgumentReader(ArrayRef<Parameter> parameters, bool mayCast)
      : parameters(parameters), mayCast(mayCast) {}

  /// Takes the next arguments from `FILE`, or one from `ARCHIVE:NAME`.
  llvm::Error read(StringRef path);
  llvm::Error read(llvm::MemoryBuffer &file,
                   std::optional<StringRef> name = {});

  /// Those past the last parameter are counted, but not read.
  SmallVector<Array> arguments;
  size_t found = 0;

private:
  llvm::Error readShards(llvm::MemoryBuffer &index,
                         std::optional<StringRef> name);
  /// With `keepsOrder`, the arrays are in the order in which they were saved.
  llvm::Error take(ArrayRef<StoredArray> arrays, std::optional<StringRef> name,
                   bool keepsOrder);

  ArrayRef<Parameter> parameters;
  bool mayCast;
};

/// Reads the contents of a `.npy` file that should hold a `wanted`. NumPy has
/// no name for bf16 and the narrower types, so for those `wanted` says what the
/// bytes are. Any other difference is an error that gives both types.
llvm::Expected<Array> parseNpy(StringRef contents, RankedTensorType wanted);
/// The same for the file at `path`; an error names it.
llvm::Expected<Array> readNpy(StringRef path, RankedTensorType wanted);

} // namespace rp

#endif // RP_EXECUTION_ARGUMENTS_H
