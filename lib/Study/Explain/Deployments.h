// Finds the settings in which two deployments of one model differ, and the
// share of their gap that each causes.

#ifndef RP_LIB_STUDY_EXPLAIN_DEPLOYMENTS_H
#define RP_LIB_STUDY_EXPLAIN_DEPLOYMENTS_H

#include "Predictions.h"

#include "rp/Sites/Recipes.h"

namespace rp {

class Deployments {
public:
  /// A prepared program without fusions, and the options that are still to be
  /// applied to it.
  struct Side {
    OwningOpRef<ModuleOp> module;
    ArrayRef<ArrayView> inputs;
    const Settings *settings;
  };

  /// Returns null if the two have other ops or other inputs.
  static std::unique_ptr<Deployments> of(Side reference, Side model);
  Deployments(Side reference, Side model)
      : sides{std::move(reference), std::move(model)} {}

  /// Sets `explanation.settings`. Any ranking of its layers must be complete.
  /// `predictions` may be null.
  LogicalResult measure(Explanation &explanation, Predictions *predictions,
                        ArrayRef<PaddedElements> padding,
                        const PipelineOptions &pipeline,
                        const ExplainControl &control);

private:
  /// A setting and a place, as in `SettingDifference`.
  using Key = std::pair<StringRef, StringRef>;
  /// What one side does at a site, to an op's sums, or to an attention.
  struct Decision {
    Key key;
    std::string layer, name;
    std::optional<Site> site = std::nullopt;
    Recipe::Choice format = std::nullopt;
    Operation *op = nullptr;
    Recipe::Sum accumulator = std::nullopt;
    /// The op of the side's own program, which has its precision tags.
    Operation *original = nullptr;
    Recipe::Kernel kernel = std::nullopt;
    /// The unit that the side's formats pick on its device, spelled so that it
    /// takes any formats.
    std::optional<TensorCore> unit = std::nullopt;
  };
  /// For each site or op at which either side decides, the reference's decision
  /// and the model's.
  using Decisions = std::vector<std::array<Decision, 2>>;

  /// `program` is a copy of either side's.
  FailureOr<Decisions> decide(ModuleOp program) const;
  /// The program that follows the model where `takesModel`, and the reference
  /// elsewhere. Returns null after an error.
  OwningOpRef<ModuleOp> mix(function_ref<bool(const Key &)> takesModel) const;

  std::array<Side, 2> sides;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_DEPLOYMENTS_H
