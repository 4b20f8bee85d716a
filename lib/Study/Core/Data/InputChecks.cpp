// The checks that a model's framework makes of its inputs.

#include "InputChecks.h"

#include "../Programs/Preparation.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Marks.h"

using namespace mlir;

namespace rp {

FailureOr<InputChecks> InputChecks::takeFrom(func::FuncOp function) {
  bool hasAny = false;
  function.walk([&](CustomCallOp check) {
    hasAny |= isRequirement(check);
    if (!isRequirement(check))
      check.erase();
  });
  InputChecks found;
  if (!hasAny)
    return found;
  found.program = compileEditedCopy(
      function, [](func::FuncOp copy) { setResults(copy, {}); });
  if (!found.program)
    return failure();
  dropRequirements(function->getParentOfType<ModuleOp>());
  return found;
}

LogicalResult InputChecks::check(ArrayRef<ArrayView> inputs) const {
  return program ? program->run(inputs, {}) : success();
}

} // namespace rp
