#include "Execution/Array.h"

#include "Dialect/LRP/LRPOps.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>
#include <sys/mman.h>
#include <unistd.h>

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
  if (auto real = dyn_cast<FloatType>(partType()))
    return APFloat(real.getFloatSemantics(), bitsAt(part)).convertToDouble();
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

llvm::Error checkMemory(uint64_t bytes) {
  auto physical =
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes > physical)
    return llvm::createStringError(llvm::formatv(
        "{0:N} bytes of memory are needed, but the machine has {1:N}", bytes,
        physical));
  return llvm::Error::success();
}

llvm::Expected<Array> Array::allocate(RankedTensorType type) {
  // Huge pages spare a large array most of its page faults and TLB misses.
  constexpr uint64_t hugePage = 2 << 20;
  Array array;
  array.type = type;
  uint64_t bytes = std::max<int64_t>(array.bytes(), 1);
  if (llvm::Error error = checkMemory(bytes))
    return error;
  uint64_t alignment = bytes >= hugePage ? hugePage : lrp::bufferAlignment;
  array.data = static_cast<char *>(
      std::aligned_alloc(alignment, llvm::alignTo(bytes, alignment)));
  if (!array.data)
    return llvm::createStringError(
        llvm::formatv("cannot allocate {0:N} bytes for a {1}", bytes, type));
  array.storage.reset(array.data, std::free);
  if (alignment == hugePage)
    madvise(array.data, bytes, MADV_HUGEPAGE);
  return array;
}

} // namespace rp
