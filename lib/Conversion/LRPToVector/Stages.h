// Cuts a long chain of pointwise ops into stages, each with its own loop over a
// block of elements.
//
// Each op waits for the one before it, so a CPU is busy only if it can work on
// several vectors at once. It looks about a hundred instructions ahead, and
// finds those vectors only if the loop's body is short.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_STAGES_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_STAGES_H

#include "Kernel.h"

namespace rp {

class Stages {
public:
  /// Takes a vector's positions in the tensors, and within the block.
  using Visitor = function_ref<void(const Index &, const Index &)>;

  /// A block of this many elements stays in the L1 cache.
  static constexpr int64_t usualBlock = 256;

  /// `tensors` have one shape. Short chains and small tensors get one stage.
  Stages(const Kernel &kernel, ValueRange tensors);

  bool areSeveral() const { return !kept.empty(); }

  /// Emits the loops over a block of at most `capacity` elements. `forEach`
  /// emits one loop. In the last one, `finish` must evaluate the tensors.
  void emit(Task &task, int64_t capacity, function_ref<void(Visitor)> forEach,
            function_ref<void(const Index &)> finish) const;

private:
  /// For each stage but the last, its values that later stages read.
  SmallVector<SmallVector<Value, 2>> kept;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_STAGES_H
