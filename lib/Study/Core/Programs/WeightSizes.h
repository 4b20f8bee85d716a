// The bytes that a model's weights take once they are rounded and stored.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_WEIGHTSIZES_H
#define RP_LIB_STUDY_CORE_PROGRAMS_WEIGHTSIZES_H

#include "rp/Sites/Recipes.h"
#include "rp/Study/StudySetup.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// A weight is stored once in each form in which the program reads it: in its
/// own type, or as the codes and scales of a format. docs/reference/sweep.md
/// has the rules.
class WeightSizes {
public:
  /// Knows no weights.
  WeightSizes() = default;
  /// Calls must have been inlined.
  WeightSizes(func::FuncOp function, const ProgramOptions &options);

  /// The size of the whole model, if each site is rounded as it is planned, or
  /// to `formatOf` its position. Returns nothing if no weights are known.
  std::optional<int64_t> bytesWith(ArrayRef<PlannedSite> sites) const;
  std::optional<int64_t>
  bytesWith(ArrayRef<PlannedSite> sites,
            function_ref<const Format *(size_t)> formatOf) const;

private:
  func::FuncOp function;
  /// Maps each weight to the one that stores it, which is itself unless the two
  /// are tied.
  DenseMap<Value, Value> weights;
  int64_t unreadBytes = 0;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_WEIGHTSIZES_H
