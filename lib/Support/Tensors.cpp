// The element types, limits and shapes of tensors.

#include "rp/Support/Tensors.h"

#include "rp/Formats/Format.h"

#include <numeric>

using namespace mlir;

namespace rp {

bool isBool(Type type) { return type.isSignlessInteger(1); }

bool isInteger(Type type) {
  auto integer = dyn_cast<IntegerType>(type);
  return integer && !integer.isSigned() &&
         llvm::is_contained({2U, 4U, 8U, 16U, 32U, 64U}, integer.getWidth());
}

bool isFloat(Type type) {
  auto real = dyn_cast<FloatType>(type);
  return real && !real.isTF32() && FloatLayout::of(real.getFloatSemantics());
}

bool isComplex(Type type) {
  auto complex = dyn_cast<ComplexType>(type);
  return complex && isa<Float32Type, Float64Type>(complex.getElementType());
}

int64_t bitsOf(Type element) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return 2 * bitsOf(complex.getElementType());
  return element.getIntOrFloatBitWidth();
}

uint64_t extentOf(ArrayRef<int64_t> shape) {
  uint64_t extent = 1;
  for (int64_t size : shape)
    extent =
        llvm::SaturatingMultiply<uint64_t>(extent, std::max<int64_t>(size, 1));
  return extent;
}

bool isWithinLimits(Type shaped) {
  ArrayRef<int64_t> shape = cast<ShapedType>(shaped).getShape();
  return std::ssize(shape) <= maxRank && extentOf(shape) <= maxElements;
}

bool areCompatible(TypeRange first, TypeRange second) {
  return llvm::equal(first, second, [](Type a, Type b) {
    return getElementTypeOrSelf(a) == getElementTypeOrSelf(b) &&
           succeeded(verifyCompatibleShape(a, b));
  });
}

int64_t product(ArrayRef<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1},
                         std::multiplies());
}

Dims stridesOf(ArrayRef<int64_t> shape) {
  Dims strides(shape.size(), 1);
  for (int64_t dim = std::ssize(shape) - 1; dim > 0; --dim)
    strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Dims pick(ArrayRef<int64_t> values, ArrayRef<int64_t> positions) {
  Dims picked;
  for (int64_t position : positions)
    picked.push_back(values[position]);
  return picked;
}

Dims otherDims(int64_t rank, ArrayRef<int64_t> first,
               ArrayRef<int64_t> second) {
  Dims others;
  for (int64_t dim = 0; dim < rank; ++dim)
    if (!llvm::is_contained(first, dim) && !llvm::is_contained(second, dim))
      others.push_back(dim);
  return others;
}

Dims joined(ArrayRef<int64_t> first, ArrayRef<int64_t> second,
            ArrayRef<int64_t> third) {
  Dims all(first);
  llvm::append_range(all, second);
  llvm::append_range(all, third);
  return all;
}

Dims everyNth(int64_t step, int64_t count, int64_t first) {
  Dims positions = sequence(count);
  for (int64_t &position : positions)
    position = step * position + first;
  return positions;
}

Dims sequence(int64_t count, int64_t first) {
  Dims dims(count);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

} // namespace rp
