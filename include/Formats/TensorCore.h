// How a GPU's tensor cores sum, and their spellings.

#ifndef RP_FORMATS_TENSORCORE_H
#define RP_FORMATS_TENSORCORE_H

#include "rp/Formats/Format.h"

namespace rp {

/// The arithmetic of a sum of products; docs/reference/precision.md states it.
struct Unit {
  static constexpr int maxTerms = 128, maxFraction = 40, maxMantissa = 23,
                       maxPromote = 1 << 30;
  /// An exponent far below that of any product of f32.
  static constexpr int anyAlignment = -400;

  /// The products in one step; the bits that each keeps below the step's
  /// largest exponent; and the bits that the step's result keeps.
  int terms = 0, fraction = 0, mantissa = maxMantissa;
  /// Unless it is 0, the sum restarts after so many products, and the parts are
  /// added in f32.
  int promote = 0;
  /// A step aligns its terms to this exponent at least.
  int leastAlignment = anyAlignment;
};

/// A device with its options, such as `h100+fast`, which has a unit for some
/// pairs of formats; or `unit+terms=…`, which has one for all.
struct TensorCore {
  /// Whether `text` starts with a device's name or `unit`.
  static bool isNamedBy(llvm::StringRef text);
  static llvm::Expected<TensorCore> parse(llvm::StringRef text);
  /// The device with this CUDA compute capability, such as 90.
  static std::optional<TensorCore> ofCapability(unsigned capability);
  /// The names in Devices.def.
  static std::vector<llvm::StringRef> devices();

  /// The spelling that `parse` reads back.
  std::string str() const;
  /// The unit that multiplies values of these scalar formats, if there is one.
  std::optional<Unit> unitFor(const Format &lhs, const Format &rhs) const;
  /// Says that there is none, and which there are.
  std::string describeLack(const Format &lhs, const Format &rhs) const;

  std::string device;
  /// Each of these stands in for the device's own number.
  std::optional<int> terms = std::nullopt, fraction = std::nullopt,
                     mantissa = std::nullopt, promote = std::nullopt;
  /// The options `fast`, `no_tf32` and `widen`.
  bool isFast = false, keepsF32 = false, widens = false;
};

} // namespace rp

#endif // RP_FORMATS_TENSORCORE_H
