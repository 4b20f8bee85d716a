// The arithmetic of a running sum: a number format or a tensor core.

#ifndef RP_FORMATS_ACCUMULATOR_H
#define RP_FORMATS_ACCUMULATOR_H

#include "rp/Formats/TensorCore.h"

#include <variant>

namespace rp {

class Accumulator {
public:
  Accumulator(Format format, int parts = 1)
      : kind(std::move(format)), partsInFormat(parts) {}
  Accumulator(TensorCore core) : kind(std::move(core)) {}

  static llvm::Expected<Accumulator> parse(llvm::StringRef text);
  /// The spelling that `parse` reads back.
  std::string str() const;

  /// Exactly one of `format()` and `core()` is non-null.
  const Format *format() const { return std::get_if<Format>(&kind); }
  const TensorCore *core() const { return std::get_if<TensorCore>(&kind); }

  /// The option `split`. A contraction's terms are cut into this many runs,
  /// each is summed from zero, and the sums are added in f32.
  int parts() const {
    return core() ? core()->split.value_or(1) : partsInFormat;
  }

private:
  std::variant<Format, TensorCore> kind;
  int partsInFormat = 1;
};

} // namespace rp

#endif // RP_FORMATS_ACCUMULATOR_H
