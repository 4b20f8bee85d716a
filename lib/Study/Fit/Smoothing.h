// Chooses the factors that move from a layer's inputs into its weights.

#ifndef RP_LIB_STUDY_FIT_SMOOTHING_H
#define RP_LIB_STUDY_FIT_SMOOTHING_H

#include "Folds.h"
#include "ModelWeights.h"
#include "rp/Study/Fit.h"

namespace rp {

/// A layer to fit, and for each column of its input in the unquantized model:
/// the mean magnitude, the mean square, and the least and the greatest value.
struct MeasuredLayer {
  PlannedLayer layer;
  std::vector<float> magnitudes, squares, lows, highs;
};
/// By the name of the weight.
using MeasuredLayers = llvm::StringMap<MeasuredLayer>;

/// Applies the fold to `weights`, and updates the measurements to match. It
/// does nothing unless one of the sinks has been measured.
LogicalResult smooth(const Fold &fold, FitMethods::Smoothing method,
                     MeasuredLayers &measured, ModelWeights &weights,
                     Routines &routines);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_SMOOTHING_H
