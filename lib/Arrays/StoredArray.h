// An array in a file of any kind, and how it is loaded.

#ifndef RP_LIB_ARRAYS_STOREDARRAY_H
#define RP_LIB_ARRAYS_STOREDARRAY_H

#include "rp/Arrays/Array.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

/// An array in a file, whose elements have not been read yet.
struct StoredArray {
  /// Reads it, if it is a `wanted`. With `mayCast`, it may instead have
  /// elements that can be converted to those, and keeps them.
  llvm::Expected<Array> load(RankedTensorType wanted, bool mayCast) const;
  /// Makes `data`, which lies within `file`, the elements' bytes.
  void setData(llvm::MemoryBuffer &file, StringRef data);

  /// Its name within an archive.
  std::string name;
  /// As a tensor type spells it, or else as the file does, in quotes.
  std::string element;
  Dims shape;
  bool bigEndian = false, columnMajor = false;
  /// Each byte holds two elements, the first in its low half.
  bool isPacked = false;
  /// How many bytes the file has for the elements, and how to get the first
  /// ones.
  int64_t available = 0;
  std::function<llvm::Error(MutableArrayRef<char>)> read;
};
using StoredArrays = std::vector<StoredArray>;

/// NumPy's kind and size for an element type, such as `f4`; `V` is raw bytes.
std::string descriptorOf(Type element);
/// What `StoredArray::element` is for such a descriptor.
std::string elementNamed(StringRef descriptor);
/// Takes the header of a `.npy` file off the front of `contents`.
llvm::Expected<StoredArray> consumeNpyHeader(StringRef &contents);

// `file` must outlive the arrays.
llvm::Expected<StoredArrays> listNpz(llvm::MemoryBuffer &file);
bool isSafetensors(StringRef contents);
/// In the order of their names.
llvm::Expected<StoredArrays> listSafetensors(llvm::MemoryBuffer &file);

/// The arrays of a file of any of those kinds.
llvm::Expected<StoredArrays> listArrays(llvm::MemoryBuffer &file);

/// The arrays of several files, in the order of their names.
struct Shards {
  llvm::StringMap<std::unique_ptr<llvm::MemoryBuffer>> files;
  StoredArrays arrays;
};
/// Opens the files that a `model.safetensors.index.json` names, beside it.
llvm::Expected<Shards> listShards(llvm::MemoryBuffer &index);

} // namespace rp

#endif // RP_LIB_ARRAYS_STOREDARRAY_H
