// Decides how a study spends memory on a model's weights.

#include "WeightMemory.h"

#include "rp/Runtime/Cpu/Machine.h"
#include "rp/Sites/Weights.h"

using namespace mlir;

namespace rp {

FailureOr<WeightMemory> WeightMemory::of(func::FuncOp function) {
  WeightMemory memory{availableBytes() / 2};
  if (StringRef given = std::getenv("RP_WEIGHT_MEMORY");
      !given.empty() &&
      (given.getAsInteger(10, memory.room) || memory.room == 0))
    return LogicalResult(emitError(UnknownLoc::get(function.getContext()),
                                   "RP_WEIGHT_MEMORY is '")
                         << given << "', but must be a number of bytes");
  for (BlockArgument argument : function.getArguments())
    if (isWeightArgument(argument))
      memory.weights += totalBytes(typeOf(argument));
  return memory;
}

int64_t WeightMemory::countStages() const {
  constexpr uint64_t mostStages = 256;
  // The candidates' stages need not end at the same layer.
  return weights <= room
             ? 1
             : static_cast<int64_t>(std::min(
                   2 * weights / std::max<uint64_t>(room, 1) + 1, mostStages));
}

int64_t WeightMemory::bytesForCopies(int64_t ranks) const {
  uint64_t own = room / ranks;
  return static_cast<int64_t>(std::min(weights, own - std::min(own, weights)));
}

} // namespace rp
