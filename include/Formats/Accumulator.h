// The arithmetic of a running sum: a number format or a tensor core.

#ifndef RP_FORMATS_ACCUMULATOR_H
#define RP_FORMATS_ACCUMULATOR_H

#include "rp/Formats/TensorCore.h"

#include <variant>

namespace rp {

class Accumulator {
public:
  Accumulator(Format format) : kind(std::move(format)) {}
  Accumulator(TensorCore core) : kind(std::move(core)) {}

  static llvm::Expected<Accumulator> parse(llvm::StringRef text);
  /// The spelling that `parse` reads back.
  std::string str() const;

  /// Exactly one of `format()` and `core()` is non-null.
  const Format *format() const { return std::get_if<Format>(&kind); }
  const TensorCore *core() const { return std::get_if<TensorCore>(&kind); }

private:
  std::variant<Format, TensorCore> kind;
};

/// Parses an accumulator format. A format with a scale is an error.
llvm::Expected<Format> parseAccumulatorFormat(llvm::StringRef text);

} // namespace rp

#endif // RP_FORMATS_ACCUMULATOR_H
