// Reads a function's arguments from files.

#ifndef RP_ARRAYS_ARGUMENTREADER_H
#define RP_ARRAYS_ARGUMENTREADER_H

#include "rp/Arrays/Array.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

struct StoredArray;

struct Parameter {
  RankedTensorType type;
  /// The framework's name for the parameter, such as `params['w']`, or empty.
  std::string name;
};

/// Reads a function's arguments from `.npy`, `.npz` and `.safetensors` files
/// and from sharded checkpoints, by the rules in
/// docs/reference/command-line.md.
class ArgumentReader {
public:
  using Converter = llvm::Expected<Array> (*)(const Array &, RankedTensorType);

  /// Without `convert`, an array of another element type is an error.
  explicit ArgumentReader(ArrayRef<Parameter> parameters,
                          Converter convert = nullptr)
      : parameters(parameters), convert(convert) {}

  /// Takes the next arguments from `FILE`, or one from `ARCHIVE:NAME`.
  llvm::Error read(StringRef path);
  llvm::Error read(llvm::MemoryBuffer &file,
                   std::optional<StringRef> name = {});

  /// Arrays beyond the last parameter are counted in `found`, but not read.
  SmallVector<Array> arguments;
  size_t found = 0;

private:
  llvm::Error readShards(llvm::MemoryBuffer &index,
                         std::optional<StringRef> name);
  /// `keepsOrder` says that `arrays` are in the order in which they were saved.
  llvm::Error take(ArrayRef<StoredArray> arrays, std::optional<StringRef> name,
                   bool keepsOrder);

  ArrayRef<Parameter> parameters;
  Converter convert;
};

} // namespace rp

#endif // RP_ARRAYS_ARGUMENTREADER_H
