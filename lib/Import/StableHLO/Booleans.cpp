// Reads long boolean constants in the form that later MLIR releases write.

#include "../Common/Common.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

/// `text` starts just after a literal's digits. Returns the element count if
/// the literal's type is a boolean tensor, and 0 otherwise.
uint64_t countBooleans(StringRef text) {
  for (StringRef token : {"\"", ">", ":", "tensor", "<"})
    if (text = text.ltrim(); !text.consume_front(token))
      return 0;
  uint64_t count = 1;
  for (uint64_t size = 0;
       !text.consumeInteger(10, size) && text.consume_front("x");)
    count = llvm::SaturatingMultiply(count, size);
  return text.starts_with("i1>") ? count : 0;
}

} // namespace

std::string packBooleans(StringRef text) {
  constexpr StringLiteral opening = "dense<\"0x";
  std::string result;
  for (size_t start = text.find(opening); start != StringRef::npos;
       start = text.find(opening, start)) {
    start += opening.size();
    StringRef digits = text.slice(start, text.find('"', start));
    uint64_t count = countBooleans(text.substr(start + digits.size()));
    std::string bytes;
    if (count < 2 || count != digits.size() / 2 ||
        !llvm::tryGetFromHex(digits, bytes))
      continue;
    SmallVector<uint8_t> bits(llvm::divideCeil(count, 8));
    for (uint64_t i = 0; i < count; ++i)
      bits[i / 8] |= (bytes[i] != 0) << i % 8;
    std::string packed = llvm::toHex(bits) + '"';
    packed.resize(digits.size() + 1, ' ');
    if (result.empty())
      result = text;
    result.replace(start, packed.size(), packed);
  }
  return result;
}

} // namespace rp
