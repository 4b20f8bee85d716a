// Tensors in memory.

#ifndef RP_ARRAYS_ARRAY_H
#define RP_ARRAYS_ARRAY_H

#include "mlir/IR/TypeRange.h"
#include "rp/Support/Tensors.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace rp {

/// A row-major tensor in memory that someone else owns. An element narrower
/// than a byte lies in the low bits of one.
struct ArrayView {
  int64_t size() const { return type.getNumElements(); }
  int64_t bytes() const { return totalBytes(type); }

  /// The real type of an element, and how many of those make one.
  Type partType() const;
  int64_t partsPerElement() const {
    return isComplex(type.getElementType()) ? 2 : 1;
  }
  /// The bits and the value of the real number at this position among all
  /// parts.
  APInt bitsAt(int64_t part) const;
  double valueAt(int64_t part) const;

  /// Such as `1.5`, `true` or `(0, -1)`.
  std::string elementText(int64_t position) const;
  /// Prints the type and the nested elements.
  void print(raw_ostream &os) const;

  RankedTensorType type;
  char *data = nullptr;
};

/// A tensor and its memory.
class Array : public ArrayView {
public:
  /// Uninitialized memory, aligned for any vector.
  static llvm::Expected<Array> allocate(RankedTensorType type);
  /// Memory from elsewhere, such as a GPU's.
  static Array adopt(RankedTensorType type, std::shared_ptr<char> storage);

private:
  std::shared_ptr<char> storage;
};

/// Views each buffer as its type, if it has the size and alignment for that.
llvm::Expected<SmallVector<ArrayView>>
viewBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers);
/// The same for a function's inputs, which it can read at any address.
llvm::Expected<SmallVector<ArrayView>>
viewUnalignedBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers);

} // namespace rp

#endif // RP_ARRAYS_ARRAY_H
