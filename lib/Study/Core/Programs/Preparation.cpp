// Small steps that get a program ready to be measured.

#include "Preparation.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Weights.h"
#include "rp/Study/Measurements.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {

bool isMeasured(func::FuncOp function, unsigned result) {
  return isFloat(ArrayView{tensorLike(function.getResultTypes()[result])}
                     .partType()) &&
         !function.getResultAttr(result, mark::cache);
}

void setResults(func::FuncOp function, ValueRange results) {
  function.front().getTerminator()->setOperands(results);
  function.removeResAttrsAttr();
  function.setFunctionType(FunctionType::get(
      function.getContext(), function.getArgumentTypes(), results.getTypes()));
}

std::unique_ptr<Executable>
compileEditedCopy(func::FuncOp function,
                  function_ref<void(func::FuncOp)> edit) {
  OwningOpRef<ModuleOp> copy = function->getParentOfType<ModuleOp>().clone();
  dissolveFusions(*copy);
  edit(copy->lookupSymbol<func::FuncOp>(function.getName()));
  return Executable::compile(*copy, function.getName(), {});
}

FailureOr<func::FuncOp> prepareForStudy(ModuleOp module, StringRef entry,
                                        ArrayRef<int> weightArgnums,
                                        ArrayRef<std::string> weightArgnames) {
  module.getContext()->loadDialect<RPDialect>();
  if (failed(selectEntry(module, entry)) || failed(inlineCalls(module)) ||
      failed(markWeights(module, weightArgnums, weightArgnames)))
    return failure();
  // No backward pass will follow, so a rule for gradients must match here.
  module->removeAttr(mark::forward);
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  if (llvm::none_of(llvm::seq(function.getNumResults()), [&](unsigned number) {
        return isMeasured(function, number);
      }))
    return LogicalResult(emitError(
        module.getLoc(),
        "the program has no float result, so there is no error to measure"));
  return function;
}

FailureOr<SmallVector<Array>> allocateResults(func::FuncOp function) {
  SmallVector<Array> results;
  for (Type result : function.getResultTypes())
    if (failed(report(function.getContext(),
                      Array::allocate(tensorLike(result))
                          .moveInto(results.emplace_back()))))
      return failure();
  return results;
}

LoopCounts loopLimitsAfter(const RunOutcome &reference) {
  LoopCounts limits = reference.iterations;
  for (int64_t &limit : limits)
    limit = loopFactor * limit + loopAllowance;
  return limits;
}

} // namespace rp
