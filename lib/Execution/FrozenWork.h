// What a frozen program computes from its weights alone, kept between calls.

#ifndef RP_LIB_EXECUTION_FROZENWORK_H
#define RP_LIB_EXECUTION_FROZENWORK_H

#include "rp/Conversion/Target.h"
#include "rp/Execution/Executable.h"

namespace rp {

class FrozenWork {
public:
  /// Moves the work on weights out of `entry`, which gains an argument for each
  /// of its results. Returns null if there is no such work.
  static FailureOr<std::unique_ptr<FrozenWork>>
  takeFrom(ModuleOp module, StringRef entry, PipelineOptions options,
           const Target &target);

  size_t countResults() const { return work->getType().getNumResults(); }
  int64_t countBytes() const;
  /// Does the work, unless it was last done for weights at the same addresses.
  FailureOr<RunOutcome> update(ArrayRef<ArrayView> inputs,
                               const RunOptions &options);
  void forget() { results.clear(); }

  SmallVector<Array> results;
  /// The iteration counts of the loops that computed `results`.
  LoopCounts iterations{};

  /// The numbers of the weights among the inputs.
  SmallVector<unsigned> weights;

private:
  std::unique_ptr<Executable> work;
  /// The addresses of the weights when `results` were computed.
  SmallVector<char *> addresses;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_FROZENWORK_H
