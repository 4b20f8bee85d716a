// Parses and prints accumulators.

#include "rp/Formats/Accumulator.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace rp {
namespace {

/// A format with a scale is an error.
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

} // namespace

Expected<Accumulator> Accumulator::parse(StringRef text) {
  if (TensorCore::isNamedBy(text))
    return TensorCore::parse(text);
  if (Error error = Format::parse(text.split('+').first).takeError())
    return createStringError(toString(std::move(error)) +
                             " (an accumulator may also be a device: " +
                             join(TensorCore::devices(), ", ") + ")");
  SmallVector<StringRef> ofFormat;
  int parts = 0;
  for (StringRef option : split(text, '+')) {
    auto [key, value] = option.split('=');
    if (!key.trim().equals_insensitive("split"))
      ofFormat.push_back(option);
    else if (parts > 0 || value.trim().getAsInteger(10, parts) || parts < 1 ||
             parts > TensorCore::mostParts)
      return createStringError(
          "'" + text + "' needs one 'split', with a whole number from 1 to " +
          Twine(TensorCore::mostParts));
  }
  Expected<Format> format = parseAccumulatorFormat(join(ofFormat, "+"));
  if (!format)
    return format.takeError();
  return Accumulator(*format, std::max(parts, 1));
}

std::string Accumulator::str() const {
  return std::visit([](const auto &each) { return each.str(); }, kind) +
         (partsInFormat > 1 ? "+split=" + std::to_string(partsInFormat) : "");
}

} // namespace rp
