// Lets a block of attention's scores leave out what its mask hides.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_UNMASKEDSPAN_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_UNMASKEDSPAN_H

#include "Scores.h"
#include "rp/Transforms/Parts.h"

namespace rp {

/// The positions along the summed axis, from the first that the mask shows to
/// any line of a block, to the last. The others would only add zeros.
class UnmaskedSpans {
public:
  /// Builds a table of the spans for a loop over `heads` heads, and over
  /// `blocks` of the axis `blocked`. Returns nullopt unless the scores have a
  /// mask, and each sink ignores what it hides. If an input is huge or not
  /// finite, it might not stay hidden, and each span is the whole axis.
  static std::optional<UnmaskedSpans>
  find(TensorBuilder &b, const Scores &scores, const SinkGroup &group,
       int64_t heads, ScoreAxis blocked, const AxisBlocks &blocks);

  /// The span of this iteration. Its length becomes the value of `size`.
  AxisSpan enter(TensorBuilder &b, Value iteration, int64_t size) const;

  /// The summed axis.
  ScoreAxis axis;
  int64_t extent;
  /// Each row is a start and a length. If the heads have the same mask, they
  /// share the rows.
  Value table;
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_UNMASKEDSPAN_H
