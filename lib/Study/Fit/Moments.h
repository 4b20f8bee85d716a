// Sums over the tokens of a layer's inputs.

#ifndef RP_LIB_STUDY_FIT_MOMENTS_H
#define RP_LIB_STUDY_FIT_MOMENTS_H

#include "Routines.h"

namespace rp {

/// What one batch gives a group of layers, with a row for each token. A view
/// that is not needed has no type.
struct Observation {
  /// The input in the model so far, and in the unquantized model.
  ArrayView input, idealInput;
  /// A flag for each row.
  ArrayView isPadding;
};

/// Leaves out padding, and the rows of zeros that an expert gets for other
/// experts' tokens. The rest is added in chunks of a fixed size, so the sums do
/// not depend on how the tokens are cut into batches.
class Moments {
public:
  /// With `weight`, it also finds `hessian` and `drift`.
  Moments(Routines &routines, int64_t columns, ArrayView weight = {})
      : routines(routines), columns(columns), weight(weight) {}

  LogicalResult add(const Observation &observation);
  LogicalResult finish();

  int64_t tokens = 0;
  /// For each column: the sums of the magnitudes and of the squares, and the
  /// least and the greatest value, which include 0.
  Array magnitudes, squares, lows, highs;
  /// The products of each column with each: X' X. Only the lower triangle
  /// counts.
  Array hessian;
  /// X' D, where D is what the inputs lack against the unquantized model's. If
  /// it is cheaper, this is X' D W' instead, which has a column for each
  /// output.
  Array drift;
  bool isDriftOfInputs = false;

private:
  LogicalResult addChunk();
  LogicalResult addProducts();

  Routines &routines;
  int64_t columns;
  ArrayView weight;
  /// The rows that have yet to be added, of each view of an `Observation`.
  Arrays chunks;
  int64_t filled = 0;
};

} // namespace rp

#endif // RP_LIB_STUDY_FIT_MOMENTS_H
