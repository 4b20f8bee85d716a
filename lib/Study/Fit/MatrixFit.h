// Chooses the codes and scales of one matrix.

#ifndef RP_LIB_STUDY_FIT_MATRIXFIT_H
#define RP_LIB_STUDY_FIT_MATRIXFIT_H

#include "Moments.h"

namespace rp {

/// A damped Hessian as L L', with its columns in rising order of importance.
struct HessianFactor {
  /// Takes more damping if it must. `lower` has no type if none was enough.
  static FailureOr<HessianFactor> of(Routines &routines,
                                     const Moments &moments);

  /// Returns the matrix that best makes up for `Moments::drift`.
  FailureOr<Array> correct(Routines &routines, const ArrayView &matrix,
                           const Moments &moments) const;
  /// For each column, what an error in it costs once GPTQ has made up for it.
  std::vector<float> importance() const;

  Array lower;
  /// The column at each position, and the position of each column.
  std::vector<int32_t> order, positions;
  bool hasMoreDamping = false;
};

/// A matrix in f32 with a row for each output, and what is known of its inputs.
struct MatrixProblem {
  ArrayView matrix;
  Format format;
  /// With a weight for each column, the scales are those of least error.
  ArrayRef<float> importance;
  /// With this, each column's error is made up for by the later ones.
  const HessianFactor *factor = nullptr;
  /// Whether NVFP4's global scale is a power of two, so that each decoded value
  /// is a bf16.
  bool hasExactGlobalScale = false;
};

/// All are f32. `amax` is the magnitude that gives NVFP4's global scale.
struct MatrixCodes {
  Array codes, scales, zeros, values;
  float amax = 0;
};

FailureOr<MatrixCodes> fitMatrix(Routines &routines,
                                 const MatrixProblem &problem);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_MATRIXFIT_H
