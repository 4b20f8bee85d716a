// What a frozen program computes from its weights alone, kept between calls.

#ifndef RP_LIB_EXECUTION_FROZENWORK_H
#define RP_LIB_EXECUTION_FROZENWORK_H

#include "rp/Conversion/Target.h"
#include "rp/Execution/Executable.h"

namespace rp {

class FrozenWork {
public:
  /// Takes that work out of `entry`, which then has an argument for each of its
  /// results. Null if there is none.
  static FailureOr<std::unique_ptr<FrozenWork>>
  takeFrom(ModuleOp module, StringRef entry, PipelineOptions options,
           const Target &target);

  size_t countResults() const { return work->getType().getNumResults(); }
  /// Does the work, unless it was last done for weights at the same addresses.
  FailureOr<RunOutcome> update(ArrayRef<ArrayView> inputs,
                               const RunOptions &options);
  void forget() { results.clear(); }

  SmallVector<Array> results;
  /// Those of the loops that made them.
  LoopCounts iterations{};

  /// The numbers of the weights among the inputs.
  SmallVector<unsigned> weights;

private:
  std::unique_ptr<Executable> work;
  /// Where the weights last lay.
  SmallVector<char *> addresses;
};

/// Of all their bytes, on all threads.
uint64_t hashOfArrays(ArrayRef<ArrayView> arrays);

} // namespace rp

#endif // RP_LIB_EXECUTION_FROZENWORK_H
