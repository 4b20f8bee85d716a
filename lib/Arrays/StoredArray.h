// An array stored in a file of any supported format.

#ifndef RP_LIB_ARRAYS_STOREDARRAY_H
#define RP_LIB_ARRAYS_STOREDARRAY_H

#include "rp/Arrays/Array.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

/// An array in a file, whose elements have not been read yet.
struct StoredArray {
  /// Reads the array, which must fit the type `wanted`. With `mayCast`, it may
  /// instead have any convertible element type, and is returned unconverted.
  llvm::Expected<Array> load(RankedTensorType wanted, bool mayCast) const;
  /// Sets the source of the elements' bytes to `data`, a range within `file`.
  void setData(llvm::MemoryBuffer &file, StringRef data);

  /// The array's name within an archive.
  std::string name;
  /// The element type in MLIR syntax. An unknown type keeps the file's
  /// spelling, in quotes.
  std::string element;
  Dims shape;
  bool bigEndian = false, columnMajor = false;
  /// Each byte holds two elements, the first in its low half.
  bool isPacked = false;
  /// The number of data bytes in the file, and a function that fills a buffer
  /// with the first of those bytes.
  int64_t available = 0;
  std::function<llvm::Error(MutableArrayRef<char>)> read;
};
using StoredArrays = std::vector<StoredArray>;

/// NumPy's kind and size for an element type, such as `f4`; `V` is raw bytes.
std::string descriptorOf(Type element);
/// The value of `StoredArray::element` for a NumPy descriptor.
std::string elementNamed(StringRef descriptor);
/// Takes the header of a `.npy` file off the front of `contents`.
llvm::Expected<StoredArray> consumeNpyHeader(StringRef &contents);

// Lists the arrays of a `.npz` archive. `file` must outlive them.
llvm::Expected<StoredArrays> listNpz(llvm::MemoryBuffer &file);
bool isSafetensors(StringRef contents);
/// Lists the arrays of a `.safetensors` file, sorted by name.
llvm::Expected<StoredArrays> listSafetensors(llvm::MemoryBuffer &file);

/// Lists the arrays of a `.npy`, `.npz` or `.safetensors` file.
llvm::Expected<StoredArrays> listArrays(llvm::MemoryBuffer &file);

/// The arrays of several files, sorted by name.
struct Shards {
  llvm::StringMap<std::unique_ptr<llvm::MemoryBuffer>> files;
  StoredArrays arrays;
};
/// Opens the files that a `model.safetensors.index.json` lists, which are
/// relative to the index's directory.
llvm::Expected<Shards> listShards(llvm::MemoryBuffer &index);

} // namespace rp

#endif // RP_LIB_ARRAYS_STOREDARRAY_H
