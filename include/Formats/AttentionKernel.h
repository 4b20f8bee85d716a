// The ways in which deployed kernels compute attention, and their spellings.

#ifndef RP_FORMATS_ATTENTIONKERNEL_H
#define RP_FORMATS_ATTENTIONKERNEL_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace rp {

/// Attention over tiles of keys, such as `tiled+keys=64` or `flash3`.
/// docs/reference/attention.md defines the arithmetic.
struct AttentionKernel {
  enum Preset { Tiled, Flash2, Flash3, FlashDecoding };

  static llvm::Expected<AttentionKernel> parse(llvm::StringRef text);
  /// The spelling that `parse` reads back.
  std::string str() const;

  /// The same kernel as `tiled`, with all its numbers given. A preset's depend
  /// on the channels of a head, and on whether its operands are fp8.
  AttentionKernel resolve(int64_t channels, bool isFp8) const;

  Preset preset = Tiled;
  /// The keys in a tile; the runs of tiles that are computed apart; and the
  /// factor by which the weights are multiplied before they are rounded.
  std::optional<int> keys = std::nullopt, split = std::nullopt,
                     weightScale = std::nullopt;
  /// The options `reverse`, `exp2` and `reciprocal`.
  bool isReversed = false, usesExp2 = false, usesReciprocal = false;
};

} // namespace rp

#endif // RP_FORMATS_ATTENTIONKERNEL_H
