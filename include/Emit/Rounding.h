// Emits code that rounds. All rounding in rp goes through this file.

#ifndef RP_EMIT_ROUNDING_H
#define RP_EMIT_ROUNDING_H

#include "rp/Emit/Emitter.h"
#include "rp/Formats/Grid.h"

namespace rp {

/// Emits 32 random bits per lane. Only stochastic rounding calls it.
using RandomBits = function_ref<Num()>;

/// Rounds `x`, a value of `type` held in its carrier (see `carrierOf`). `grid`
/// holds the fields of a `Grid` as i64 scalars. The result is again a value of
/// `type`.
///
/// This is the core rounding routine. If the fields are constants, the steps
/// that the format does not need fold away. If `otherFormats` is given, it does
/// the rounding for every format except a plain `eXmY`.
Num emitRounding(Num x, FloatType type, ArrayRef<Num> grid,
                 RandomBits random = nullptr,
                 function_ref<Num()> otherFormats = nullptr);

/// `emitRounding` for f32 or f64, if the fields are known to be plain.
Num emitPlainRounding(Num x, ArrayRef<Num> grid);

/// The fields of a format's grid for `type`, as constants.
Nums constantGrid(Emitter &b, const Format &format, const FloatLayout &type);

/// `emitRounding` for a scalar format that is known at compile time.
Num emitRounding(Num x, FloatType type, const Format &format,
                 RandomBits random = nullptr);

/// Rounds the f32 or f64 `x` to a value in `table`. The table must be
/// ascending, be exact in f32, include 0, and have an even number of entries.
Num emitTableRounding(Num x, ArrayRef<double> table, RoundingMode mode,
                      RandomBits random);

/// A float in [0, 1) of the type of `like`, made from the top bits of `noise`.
/// Both must have the same width.
Num emitChance(Num noise, Num like);

/// Rounds the f32 or f64 `x` once, to a value of `type` held in its carrier.
Num emitConversion(Num x, FloatType type);

/// The random bits at position `element` of the stream identified by `keys`.
Num emitRandomBits(ArrayRef<Num> keys, Num element);

/// Convert between a float type's bit patterns, as integers of its width, and
/// values in its carrier. Both directions preserve NaN payloads.
Num decodeFloat(Num bits, const FloatLayout &type);
Num encodeFloat(Num x, const FloatLayout &type);

/// Convert between the codes of a format that `isPackable` and their bit
/// patterns, which are integers of at least 16 bits. A code is such an integer
/// or an f32. `decodeCode` gives an integer if `asInteger` is set.
Num encodeCode(Num code, const Format &format);
Num decodeCode(Num bits, const Format &format, bool asInteger);

FloatLayout layoutOf(Type type);

/// Rounds constants by folding the code that `emitRounding` emits, so that the
/// bits are those of the generated code. The format must be deterministic.
DenseElementsAttr foldRounding(DenseElementsAttr values, const Format &format);

} // namespace rp

#endif // RP_EMIT_ROUNDING_H
