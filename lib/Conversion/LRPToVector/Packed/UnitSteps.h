// A tensor core's steps on a tile of sums, in f32 and integers.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_UNITSTEPS_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_UNITSTEPS_H

#include "rp/Codegen/Elements/UnitSum.h"

namespace rp {

/// The word that is packed beside a factor: its exponent, in the bits of an
/// f32.
Num packExponent(const UnitSum &core, Num factor, int side);

/// One plane of a term: a scalar for each row of a tile, and an even number of
/// vectors for its columns.
struct TileTerm {
  Nums rows, columns;
};
/// Plane 0 has the factors, and plane 1 their packed exponents.
using TileReader = function_ref<TileTerm(Num term, int64_t plane)>;

/// A tile's sums, row by row, after `count` more terms.
Nums addInUnit(const UnitSum &core, ArrayRef<Num> sums, Num count,
               TileReader read);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_UNITSTEPS_H
