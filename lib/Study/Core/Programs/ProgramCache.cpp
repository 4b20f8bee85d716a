// Keeps one model's programs for the most recent shapes of batch.

#include "ProgramCache.h"

using namespace mlir;

namespace rp {

FailureOr<ProgramCache::BatchProgram> ProgramCache::current() {
  FailureOr<int64_t> shape = batches.shape();
  if (failed(shape))
    return failure();
  auto known = llvm::find_if(
      programs, [&](const auto &entry) { return entry.first == *shape; });
  if (known != programs.end()) {
    programs.splice(programs.begin(), programs, known);
  } else {
    programs.resize(std::min<size_t>(programs.size(), mostShapes - 1));
    std::unique_ptr<ProgramVariants> made =
        ProgramVariants::create(batches.program(), setup, traits, arena);
    if (!made)
      return failure();
    programs.emplace_front(*shape, std::move(made));
  }
  func::FuncOp function = programs.front().second->function;
  FailureOr<SmallVector<ArrayView>> inputs =
      batches.inputs(function.getFunctionType());
  if (failed(inputs))
    return failure();
  auto types = llvm::map_to_vector(
      *inputs, [](const ArrayView &input) -> Type { return input.type; });
  if (ArrayRef(types) != function.getArgumentTypes())
    return LogicalResult(function.emitError("expected arrays of (")
                         << function.getArgumentTypes() << "), but found ("
                         << types << ")");
  return BatchProgram{programs.front().second, std::move(*inputs)};
}

void ProgramCache::releaseCandidates() {
  for (auto &[shape, variants] : programs)
    variants->releaseCandidates();
}

} // namespace rp
