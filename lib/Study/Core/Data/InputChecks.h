// The checks that a model's framework makes of its inputs.

#ifndef RP_LIB_STUDY_CORE_DATA_INPUTCHECKS_H
#define RP_LIB_STUDY_CORE_DATA_INPUTCHECKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Execution/Executable.h"

namespace rp {

/// Runs the input checks, such as those on indices, once for each batch and
/// apart from the rounded programs.
class InputChecks {
public:
  /// Removes all checks from `function`, whose calls must have been inlined.
  /// Only the input checks are kept, because most narrow formats would fail a
  /// check on computed values.
  static FailureOr<InputChecks> takeFrom(func::FuncOp function);
  LogicalResult check(ArrayRef<ArrayView> inputs) const;

private:
  std::shared_ptr<Executable> program;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_INPUTCHECKS_H
