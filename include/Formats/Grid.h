// The rounding parameters of a format for one operand type.

#ifndef RP_FORMATS_GRID_H
#define RP_FORMATS_GRID_H

#include "rp/Formats/Format.h"

#include <array>

namespace rp {

/// The carrier of a float type is the layout that its arithmetic is done in:
/// f64 for f64, and f32 for every other type.
FloatLayout carrierOf(const FloatLayout &type);

/// The parameters that the rounding emitter needs to round one operand type to
/// one scalar format. A magnitude is a bit pattern of the type's carrier.
struct Grid {
  enum Field {
    /// How many of the carrier's mantissa bits a normal value loses.
    Dropped,
    /// A `RoundingMode`.
    Mode,
    /// For magnitudes below this, the number of bits lost is not `Dropped`.
    TinyBelow,
    /// The carrier's biased exponent at which its unit in the last place is the
    /// spacing of the format's subnormals.
    QuantumExponent,
    /// 1 if scaling by the reciprocal of a unit in the last place could
    /// overflow
    /// or underflow, so that small values must be rounded with integer ops.
    Unscalable,
    /// Rounded magnitudes below this become zero.
    FlushBelow,
    /// The largest finite magnitude.
    Largest,
    /// The magnitude that infinities and overflowing values round to.
    Overflow,
    /// 1 if the format has a negative zero.
    SignedZero,
    NumFields,
  };

  static Grid resolve(const Format &format, const FloatLayout &type);

  /// Whether these fields round to nearest even, have no subnormals of their
  /// own and overflow to `infinity`, as a plain `eXmY` does. Sweeps try such
  /// formats most often. `Number` is an integer, or code that computes one.
  template <typename Number>
  static auto arePlain(llvm::ArrayRef<Number> f, int64_t infinity) {
    return (f[Mode] == static_cast<int>(RoundingMode::NearestEven)) &
           (f[Largest] > f[FlushBelow]) & (f[TinyBelow] == 0) &
           (f[SignedZero] == 1) & (f[Overflow] == infinity);
  }

  std::array<int64_t, NumFields> fields;
};

/// Whether the format `fitsOperand`, and has a plain grid for f32 and for f64.
bool isPlainFormat(const Format &format);

/// The greatest value of `type` that is no larger than `magnitude`.
double truncateTo(const FloatLayout &type, double magnitude);
/// The largest value that both the scalar format and `type` hold.
double largestInBoth(const Format &format, const FloatLayout &type);

/// As a run-time operand, a format that `fitsOperand` is an i64 table. The
/// table has one row of `Grid` fields for each of f16, bf16, f32 and f64.
constexpr int64_t formatOperandRows = 4;
std::vector<int64_t> encodeFormatOperand(const Format &format);
/// The layout that an operand of `type` is rounded as: bf16 for f8E8M0FNU,
/// whose range it covers; f16 for other types under 16 bits; otherwise `type`
/// itself.
FloatLayout operandLayoutFor(const FloatLayout &type);
/// The index of the table's row for operands of `type`.
int64_t formatOperandRow(const FloatLayout &type);

} // namespace rp

#endif // RP_FORMATS_GRID_H
