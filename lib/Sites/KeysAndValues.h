// Finds attention's keys and values, and their layout in a KV cache.

#ifndef RP_LIB_SITES_KEYSANDVALUES_H
#define RP_LIB_SITES_KEYSANDVALUES_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

struct KeysAndValues {
  OpOperand *keys, *values;
  Operation *exponential;
};

/// If one operand of this dot is the softmax of another dot's result, returns
/// the keys and values. The values are this dot's other operand. The keys are
/// the earlier dot's operand that supplies the dimension that this dot sums
/// over.
std::optional<KeysAndValues> findKeysAndValues(Operation *op);

/// The token and channel dimensions of a dot's operand. Returns nullopt unless
/// the operand has both a contracted and a free dimension.
std::optional<std::array<int64_t, 2>> cacheDimsOf(OpOperand &use,
                                                  bool sumsChannels);

/// Applies `round` to the keys or values `x` as a cache would store them:
/// before they are repeated for grouped heads or scaled by attention, and with
/// `dims` as the last dimensions.
Value roundAsCached(TensorBuilder &b, Value x, std::array<int64_t, 2> dims,
                    function_ref<Value(Value)> round);

} // namespace rp

#endif // RP_LIB_SITES_KEYSANDVALUES_H
