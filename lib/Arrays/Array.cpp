// Tensors in memory.

#include "rp/Arrays/Array.h"

#include "rp/Runtime/CallingConvention.h"
#include "rp/Runtime/Cpu/Machine.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace mlir;

namespace rp {

Type ArrayView::partType() const {
  auto complex = dyn_cast<ComplexType>(type.getElementType());
  return complex ? complex.getElementType() : type.getElementType();
}

APInt ArrayView::bitsAt(int64_t part) const {
  Type real = partType();
  uint64_t word = 0;
  std::memcpy(&word, data + part * bytesOf(real), bytesOf(real));
  return APInt(64, isBool(real) ? word != 0 : word).trunc(bitsOf(real));
}

double ArrayView::valueAt(int64_t part) const {
  if (auto real = dyn_cast<FloatType>(partType())) {
    // f8E8M0FNU's NaN has no mantissa, and would convert to an infinity.
    APFloat value(real.getFloatSemantics(), bitsAt(part));
    return value.isNaN() ? std::copysign(NAN, value.isNegative() ? -1 : 1)
                         : value.convertToDouble();
  }
  return bitsAt(part).roundToDouble(isSigned(partType()));
}

std::string ArrayView::elementText(int64_t position) const {
  Type real = partType();
  auto partText = [&](int64_t part) -> std::string {
    if (isBool(real))
      return bitsAt(part).isZero() ? "false" : "true";
    if (!isFloat(real))
      return llvm::toString(bitsAt(part), 10, isSigned(real));
    std::array<char, 32> text{};
    double value = valueAt(part);
    return {text.begin(),
            (real.isF64() ? std::to_chars(text.begin(), text.end(), value)
                          : std::to_chars(text.begin(), text.end(),
                                          static_cast<float>(value)))
                .ptr};
  };
  if (partsPerElement() == 1)
    return partText(position);
  return "(" + partText(2 * position) + ", " + partText(2 * position + 1) + ")";
}

void ArrayView::print(raw_ostream &os) const {
  int64_t position = 0;
  std::function<void(int64_t)> printLevel = [&](int64_t dim) {
    if (dim == type.getRank()) {
      os << elementText(position++);
      return;
    }
    os << '[';
    for (int64_t i = 0; i < type.getDimSize(dim); ++i) {
      if (i > 0)
        (dim + 1 == type.getRank() ? os << ", "
                                   : (os << ",\n").indent(dim + 1));
      printLevel(dim + 1);
    }
    os << ']';
  };
  os << type << (type.getRank() > 1 ? '\n' : ' ');
  printLevel(0);
  os << '\n';
}

llvm::Expected<SmallVector<ArrayView>>
viewUnalignedBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers) {
  if (buffers.size() != types.size())
    return llvm::createStringError(llvm::formatv(
        "expected {0} arrays, but found {1}", types.size(), buffers.size()));
  SmallVector<ArrayView> views;
  for (auto [number, type, buffer] : llvm::enumerate(types, buffers)) {
    ArrayView view{cast<RankedTensorType>(type), buffer.data()};
    if (std::ssize(buffer) != view.bytes())
      return llvm::createStringError(
          llvm::formatv("array {0} has {1} bytes, but a {2} has {3}", number,
                        buffer.size(), type, view.bytes()));
    views.push_back(view);
  }
  return views;
}

llvm::Expected<SmallVector<ArrayView>>
viewBytes(TypeRange types, ArrayRef<MutableArrayRef<char>> buffers) {
  auto views = viewUnalignedBytes(types, buffers);
  if (views)
    for (auto [number, view] : llvm::enumerate(*views))
      if (view.bytes() > 0 &&
          !llvm::isAddrAligned(llvm::Align(bytesOf(view.partType())),
                               view.data))
        return llvm::createStringError(
            llvm::formatv("array {0} is not aligned for its elements", number));
  return views;
}

llvm::Expected<Array> Array::allocate(RankedTensorType type) {
  Array array;
  array.type = type;
  uint64_t bytes = std::max<int64_t>(array.bytes(), 1);
  if (llvm::Error error = checkMemory(bytes))
    return error;
  uint64_t alignment = bytes >= hugePage ? hugePage : bufferAlignment;
  array.data = static_cast<char *>(
      std::aligned_alloc(alignment, llvm::alignTo(bytes, alignment)));
  if (!array.data)
    return llvm::createStringError(
        llvm::formatv("cannot allocate {0:N} bytes for a {1}", bytes, type));
  array.storage.reset(array.data, std::free);
  preferHugePages(array.data, llvm::alignTo(bytes, alignment));
  return array;
}

Array Array::adopt(RankedTensorType type, std::shared_ptr<char> storage) {
  Array array;
  array.type = type;
  array.data = storage.get();
  array.storage = std::move(storage);
  return array;
}

} // namespace rp
