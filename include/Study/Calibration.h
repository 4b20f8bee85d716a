// Computes static scales for a recipe from calibration batches.

#ifndef RP_STUDY_CALIBRATION_H
#define RP_STUDY_CALIBRATION_H

#include "rp/Formats/Recipe.h"
#include "rp/Study/Batches.h"

namespace rp {

struct CalibrationOptions {
  /// "max", "percentile" or "mse". By default it is "max", or "percentile" if
  /// one is given.
  std::optional<std::string> method;
  std::optional<double> percentile;
};

/// Runs the unrounded program on each batch. Returns `recipe`, followed by a
/// rule with a static scale for each site that held a finite value other than
/// 0. Such rules from an earlier calibration are replaced.
FailureOr<Recipe> calibrate(Batches &batches, const Recipe &recipe,
                            const CalibrationOptions &options,
                            const Settings &settings,
                            function_ref<bool()> isInterrupted = nullptr);

} // namespace rp

#endif // RP_STUDY_CALIBRATION_H
