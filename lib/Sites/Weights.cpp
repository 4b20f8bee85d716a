// Which of a program's arguments are weights.

#include "rp/Sites/Weights.h"

#include "rp/Sites/Names.h"
#include "rp/Support/Diagnostics.h"

using namespace mlir;

namespace rp {
namespace {

llvm::Error markByName(func::FuncOp function, StringRef name) {
  llvm::Expected<NamePattern> pattern =
      NamePattern::parse(asDotted(name), /*ignoresCase=*/false);
  if (!pattern)
    return pattern.takeError();
  bool isFound = false;
  std::vector<std::string> paths;
  for (BlockArgument argument : function.getArguments())
    if (pattern->matchesStart(paths.emplace_back(pathOf(argument)))) {
      function.setArgAttr(argument.getArgNumber(), mark::weight,
                          UnitAttr::get(function.getContext()));
      isFound = true;
    }
  return isFound ? llvm::Error::success()
                 : llvm::createStringError("--weight-argnames has '" + name +
                                           "', but no argument has that name" +
                                           adviseOnName(name, paths));
}

} // namespace

bool isWeightArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || !argument.getOwner()->isEntryBlock())
    return false;
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  // JAX passes the constants that a function closes over as extra arguments,
  // marked `jax.const`.
  return function &&
         (function.getArgAttr(argument.getArgNumber(), mark::weight) ||
          function.getArgAttr(argument.getArgNumber(), "jax.const"));
}

LogicalResult markWeights(ModuleOp module, ArrayRef<int> numbers,
                          ArrayRef<std::string> names) {
  MLIRContext *context = module.getContext();
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic() || function.isExternal())
      continue;
    for (int number : numbers) {
      if (number < 0 || number >= static_cast<int>(function.getNumArguments()))
        return emitError(UnknownLoc::get(context), "--weight-argnums has ")
               << number << ", but '" << function.getName() << "' has "
               << function.getNumArguments() << " arguments, counted from 0";
      function.setArgAttr(number, mark::weight, UnitAttr::get(context));
    }
    for (StringRef name : names)
      if (failed(report(context, markByName(function, name))))
        return failure();
  }
  return success();
}

} // namespace rp
