// Attention's keys and values: where they are, and how a cache stores them.

#ifndef RP_LIB_SITES_KEYSANDVALUES_H
#define RP_LIB_SITES_KEYSANDVALUES_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

struct KeysAndValues {
  OpOperand *keys, *values;
};

/// If one operand of the dot is a softmax of another dot's result: the other
/// operand, and the operand of the first dot that gave the scores the dimension
/// that is summed over here.
std::optional<KeysAndValues> findKeysAndValues(Operation *op);

/// The dimensions of a dot's operand that hold its tokens and its channels.
/// None unless the dot both sums and keeps one.
std::optional<std::array<int64_t, 2>> cacheDimsOf(OpOperand &use,
                                                  bool sumsChannels);

/// Applies `round` to the keys or values `x` as they would lie in a cache:
/// before they are repeated for grouped heads or scaled by attention, and with
/// those dimensions last.
Value roundAsCached(TensorBuilder &b, Value x, std::array<int64_t, 2> dims,
                    function_ref<Value(Value)> round);

} // namespace rp

#endif // RP_LIB_SITES_KEYSANDVALUES_H
