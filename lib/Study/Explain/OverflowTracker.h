// Follows each infinity or NaN to the op at which it becomes finite again.

#ifndef RP_LIB_STUDY_EXPLAIN_OVERFLOWTRACKER_H
#define RP_LIB_STUDY_EXPLAIN_OVERFLOWTRACKER_H

#include "../Core/Metrics/Statistics.h"
#include "rp/Study/Explanation.h"

namespace rp {

/// Tells a harmless overflow, such as one that `tanh` saturates, from one that
/// a clamp replaces with a wrong number. It follows elementwise ops.
class OverflowTracker {
public:
  /// A relative error of this size is more than 16-bit rounding explains.
  static constexpr double harmfulError = 0.01;

  /// Takes each observed value, in the order in which the program runs.
  /// `isExtraClamp` says that its op is a clamp which the reference lacks. The
  /// right result is then the unclamped operand, and not `exact`.
  void observe(Value value, const ArrayView &got, const ArrayView &exact,
               const ElementStatistics &elements, const Distance &distance,
               bool isExtraClamp);

  /// The first value in which a wrong number replaced an infinity or a NaN, and
  /// that number. The value is null if there is none.
  Value damaged;
  ValuePair damage;

private:
  /// An element that is not finite although the reference's is.
  struct Lost {
    int64_t position;
    double reference;
  };
  SmallVector<Lost> lostInOperandsOf(Value value) const;

  /// Has an entry for each observed value.
  DenseMap<Value, SmallVector<Lost, 0>> lost;
  bool hasLostAny = false;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_OVERFLOWTRACKER_H
