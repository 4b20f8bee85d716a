// Small steps that get a program ready to be measured.

#include "Preparation.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Sites/Names.h"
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

FailureOr<SmallVector<std::pair<unsigned, unsigned>>>
matchResults(func::FuncOp model, func::FuncOp reference, const Twine &what) {
  auto measuredOf = [](func::FuncOp function) {
    return llvm::filter_to_vector(
        llvm::seq(function.getNumResults()),
        [&](unsigned number) { return isMeasured(function, number); });
  };
  auto mine = measuredOf(model), theirs = measuredOf(reference);
  decltype(mine) byName;
  for (unsigned wanted : theirs)
    for (unsigned own : mine)
      if (pathOfResult(model, own) == pathOfResult(reference, wanted))
        byName.push_back(own);
  if (byName.size() == theirs.size())
    mine = byName;

  auto typesOf = [](func::FuncOp function, ArrayRef<unsigned> numbers) {
    return llvm::map_to_vector(numbers, [&](unsigned number) {
      return function.getResultTypes()[number];
    });
  };
  auto isAlike = [](Type first, Type second) {
    ArrayView one{tensorLike(first)}, other{tensorLike(second)};
    return one.type.getShape() == other.type.getShape() &&
           one.partsPerElement() == other.partsPerElement();
  };
  if (!std::ranges::equal(typesOf(model, mine), typesOf(reference, theirs),
                          isAlike))
    return LogicalResult(
        emitError(UnknownLoc::get(model.getContext()), "the reference gives (")
        << typesOf(reference, theirs) << "), but " << what << " gives ("
        << typesOf(model, mine)
        << "). Only results of the same shapes can be compared, so language "
           "models need the same vocabulary");
  SmallVector<std::pair<unsigned, unsigned>> pairs;
  for (auto [own, other] : llvm::zip_equal(mine, theirs))
    pairs.emplace_back(own, other);
  return pairs;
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
  if (failed(requireNoSizes(module, "a study")) ||
      failed(selectEntry(module, entry)) || failed(inlineCalls(module)) ||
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

LogicalResult writeRoundings(ModuleOp module, const Settings &settings) {
  if (failed(applyRoundings(module, settings.rounding())))
    return failure();
  dissolveFusions(module);
  seedRoundings(module, settings.seed, [](Operation *) { return true; });
  return success();
}

FailureOr<SmallVector<Array>> allocateResults(func::FuncOp function,
                                              std::optional<unsigned> skipped) {
  SmallVector<Array> results;
  for (Type result : function.getResultTypes())
    if (results.size() == skipped)
      results.emplace_back().type = tensorLike(result);
    else if (failed(report(function.getContext(),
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
