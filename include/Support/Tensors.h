// The element types, limits and shapes of tensors.

#ifndef RP_SUPPORT_TENSORS_H
#define RP_SUPPORT_TENSORS_H

#include "rp/Support/LLVM.h"

namespace rp {
/// The kinds of element that `rp` tensors hold. A signless integer is signed.
bool isBool(Type type);
bool isInteger(Type type);
bool isFloat(Type type);
bool isComplex(Type type);
inline bool isElement(Type type) {
  return isBool(type) || isInteger(type) || isFloat(type) || isComplex(type);
}
inline bool isSigned(Type type) {
  return isInteger(type) && !type.isUnsignedInteger();
}

/// The bit width of one element. For a complex type, it counts both parts.
int64_t bitsOf(Type element);
/// The bytes that one element takes in memory; a narrow one takes a whole byte.
inline int64_t bytesOf(Type element) { return (bitsOf(element) + 7) / 8; }

/// These limits keep sizes in bytes within 64 bits. They are far above what
/// real models need.
constexpr int64_t maxRank = 32, maxElements = int64_t{1} << 40,
                  maxReplicas = 1 << 20;
/// The saturating product of the sizes, where a size of 0 counts as 1.
uint64_t extentOf(ArrayRef<int64_t> shape);
/// Whether a ranked tensor or memref is within `maxRank` and `maxElements`.
bool isWithinLimits(Type shaped);

/// Whether the types differ at most in sizes that one side leaves dynamic.
bool areCompatible(TypeRange first, TypeRange second);

using Dims = SmallVector<int64_t, 6>;

inline ShapedType typeOf(Value value) {
  return cast<ShapedType>(value.getType());
}
inline ArrayRef<int64_t> shapeOf(Value value) {
  return typeOf(value).getShape();
}
inline int64_t rankOf(Value value) { return typeOf(value).getRank(); }
inline int64_t countOf(Value value) { return typeOf(value).getNumElements(); }
inline Type elementOf(Value value) { return mlir::getElementTypeOrSelf(value); }
inline int64_t totalBytes(ShapedType type) {
  return type.getNumElements() * bytesOf(type.getElementType());
}
inline RankedTensorType scalarOf(Type element) {
  return RankedTensorType::get({}, element);
}
inline RankedTensorType tensorLike(Type shaped) {
  auto type = cast<ShapedType>(shaped);
  return RankedTensorType::get(type.getShape(), type.getElementType());
}

int64_t product(ArrayRef<int64_t> sizes);
/// The row-major strides of `shape`, in elements.
Dims stridesOf(ArrayRef<int64_t> shape);
/// The entries of `values` at `positions`.
Dims pick(ArrayRef<int64_t> values, ArrayRef<int64_t> positions);
/// The dimensions below `rank` that are in neither list, in order.
Dims otherDims(int64_t rank, ArrayRef<int64_t> first,
               ArrayRef<int64_t> second = {});
/// `first`, then `second`, then `third`.
Dims joined(ArrayRef<int64_t> first, ArrayRef<int64_t> second,
            ArrayRef<int64_t> third = {});
/// 0, 1, ..., count - 1, each plus `first`.
Dims sequence(int64_t count, int64_t first = 0);
/// `count` numbers: `first`, `first` + `step`, and so on.
Dims everyNth(int64_t step, int64_t count, int64_t first);

} // namespace rp

#endif // RP_SUPPORT_TENSORS_H
