// Models of how a GPU's tensor cores sum, and their spellings.

#ifndef RP_FORMATS_TENSORCORE_H
#define RP_FORMATS_TENSORCORE_H

#include "rp/Formats/Format.h"

namespace rp {

/// The parameters of a tensor core's sum of products.
/// docs/reference/precision.md defines the arithmetic.
struct Unit {
  static constexpr int maxTerms = 128, maxFraction = 40, maxMantissa = 23,
                       maxPromote = 1 << 30;
  /// An exponent far below the exponent of any product of two f32 values.
  static constexpr int anyAlignment = -400;

  enum Method {
    /// NVIDIA's: the products and the running sum are aligned and truncated.
    Truncating,
    /// A step is exact, and is rounded once.
    Exact,
    /// A tree of f32 additions, which flush subnormals.
    Pairwise,
    /// The products are aligned and summed before they meet the running sum.
    TwoStage,
    /// The same, with separate sums for the even and the odd products.
    Interleaved
  };

  /// `terms` is the number of products in one step. Each product keeps
  /// `fraction` bits below the step's largest exponent, and the step's result
  /// keeps `mantissa` bits.
  int terms = 0, fraction = 0, mantissa = maxMantissa;
  /// If nonzero, the sum restarts after this many products, and the partial
  /// sums are added in f32.
  int promote = 0;
  /// The minimum exponent that a step aligns its terms to.
  int leastAlignment = anyAlignment;
  Method method = Truncating;
  /// Whether the unit itself applies the block scales of MX and NVFP4.
  bool takesScales = false;
};

/// Either a device with its options, such as `h100+fast`, which has a `Unit`
/// for some pairs of formats; or `unit+terms=…`, which has one for every pair.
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
  /// The format in which the device's units read an f32 operand.
  Format formatForF32() const;
  /// The error message for formats that have no unit. It lists the supported
  /// formats.
  std::string describeLack(const Format &lhs, const Format &rhs) const;

  std::string device;
  /// Each of these, if set, overrides the device's value in `Unit`.
  std::optional<int> terms = std::nullopt, fraction = std::nullopt,
                     mantissa = std::nullopt, promote = std::nullopt;
  /// Into how many parts each sum is cut. See `Accumulator::parts`.
  std::optional<int> split = std::nullopt;
  /// A convolution sums this many input features over its whole window at a
  /// time.
  std::optional<int> features = std::nullopt;
  static constexpr int usualFeatures = 32, mostFeatures = 1 << 16;
  static constexpr int mostParts = 64;
  /// The options `fast`, `no_tf32` and `widen`.
  bool isFast = false, keepsF32 = false, widens = false;
};

} // namespace rp

#endif // RP_FORMATS_TENSORCORE_H
