// Tensors in memory.

#ifndef RP_ARRAYS_ARRAY_H
#define RP_ARRAYS_ARRAY_H

#include "mlir/IR/TypeRange.h"
#include "rp/Support/Tensors.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace rp {

/// A non-owning view of a row-major tensor. An element narrower than a byte is
/// stored in the low bits of a whole byte.
struct ArrayView {
  int64_t size() const { return type.getNumElements(); }
  int64_t bytes() const { return totalBytes(type); }

  /// A complex element consists of two real parts, and any other element of
  /// one. These return the type of a part and the number of parts.
  Type partType() const;
  int64_t partsPerElement() const {
    return isComplex(type.getElementType()) ? 2 : 1;
  }
  /// The bits and the value of a part, indexed over all parts of the tensor.
  APInt bitsAt(int64_t part) const;
  double valueAt(int64_t part) const;

  /// An element as text, such as `1.5`, `true` or `(0, -1)`.
  std::string elementText(int64_t position) const;
  /// Prints the type and the nested elements.
  void print(raw_ostream &os) const;

  RankedTensorType type;
  char *data = nullptr;
};

/// A tensor that owns its memory.
class Array : public ArrayView {
public:
  /// Allocates uninitialized memory, aligned for any vector type.
  static llvm::Expected<Array> allocate(RankedTensorType type);
  /// Wraps memory that was allocated elsewhere, such as on a GPU.
  static Array adopt(RankedTensorType type, std::shared_ptr<char> storage);

private:
  std::shared_ptr<char> storage;
};

/// Views each buffer as the matching type. Fails if a size or an alignment is
/// wrong.
llvm::Expected<SmallVector<ArrayView>>
viewBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers);
/// Like `viewBytes`, but without the alignment check. This is for a function's
/// inputs, which can be read at any address.
llvm::Expected<SmallVector<ArrayView>>
viewUnalignedBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers);

} // namespace rp

#endif // RP_ARRAYS_ARRAY_H
