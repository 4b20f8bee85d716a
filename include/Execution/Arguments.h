#ifndef RP_EXECUTION_ARGUMENTS_H
#define RP_EXECUTION_ARGUMENTS_H

#include "Execution/Array.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

struct Parameter {
  RankedTensorType type;
  /// The framework's name for it, such as `params['w']`; or empty.
  std::string name;
};

SmallVector<Parameter> parametersOf(Region &body);

/// What to add to an error about a function's arguments, if JAX has made some
/// of them from constants; else nothing.
std::string adviseOnHoistedConstants(FunctionOpInterface function);

struct StoredArray;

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

} // namespace rp

#endif // RP_EXECUTION_ARGUMENTS_H
