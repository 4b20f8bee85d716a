// Reads a study's batches from files, one file for each batch.

#include "FileBatches.h"

#include "rp/Sites/Weights.h"

using namespace mlir;

namespace rp {

FileBatches::FileBatches(ModuleOp module, const StudySetup &setup,
                         ArrayRef<Array> fixed, std::vector<std::string> paths,
                         bool mayCast)
    : Batches(module.getContext()), module(module), fixed(fixed),
      paths(std::move(paths)), mayCast(mayCast) {
  Region &body =
      module.lookupSymbol<func::FuncOp>(setup.program.entry).getBody();
  SmallVector<Parameter> all = parametersOf(body);
  for (auto [number, parameter] : llvm::enumerate(all))
    if (fixed.size() < all.size()
            ? number >= fixed.size()
            : !isWeightArgument(body.getArgument(number)) &&
                  !llvm::is_contained(setup.data.carry,
                                      static_cast<int>(number))) {
      parameters.push_back(parameter);
      numbers.push_back(number);
    }
}

FailureOr<bool> FileBatches::seek(int64_t number) {
  current = number;
  return number < std::ssize(paths);
}

FailureOr<SmallVector<ArrayView>> FileBatches::inputs(FunctionType type) {
  read.clear();
  ArgumentReader reader(parameters, mayCast ? convertArray : nullptr);
  auto refuse = [&] {
    return std::move(emitError(UnknownLoc::get(context), "batch ")
                     << current << ": ");
  };
  if (llvm::Error error = reader.read(paths[current]))
    return LogicalResult(refuse() << llvm::toString(std::move(error)));
  if (reader.found == 0 || reader.found > parameters.size() ||
      (reader.found < parameters.size() && fixed.size() < type.getNumInputs()))
    return LogicalResult(refuse() << paths[current] << " has " << reader.found
                                  << " arrays, but " << parameters.size()
                                  << " arguments are left for a batch");
  read = std::move(reader.arguments);
  SmallVector<ArrayView> all(fixed.begin(), fixed.end());
  all.resize(type.getNumInputs());
  for (auto [number, array] : llvm::zip(numbers, read))
    all[number] = array;
  return all;
}

} // namespace rp
