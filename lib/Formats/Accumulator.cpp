// Parses and prints accumulators.

#include "rp/Formats/Accumulator.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace rp {

Expected<Format> parseAccumulatorFormat(StringRef text) {
  Expected<Format> format = Format::parse(text);
  if (format && format->isBlock())
    return createStringError("cannot accumulate in '" + format->str() +
                             "': a running sum is one value, and " +
                             (format->blockSize()
                                  ? "a block format scales " +
                                        std::to_string(format->blockSize()) +
                                        " together"
                                  : "takes no scale"));
  return format;
}

Expected<Accumulator> Accumulator::parse(StringRef text) {
  if (TensorCore::isNamedBy(text))
    return TensorCore::parse(text);
  if (Error error = Format::parse(text.split('+').first).takeError())
    return createStringError(toString(std::move(error)) +
                             " (an accumulator may also be a device: " +
                             join(TensorCore::devices(), ", ") + ")");
  return parseAccumulatorFormat(text);
}

std::string Accumulator::str() const {
  return std::visit([](const auto &each) { return each.str(); }, kind);
}

} // namespace rp
