// Rewrites of a module that other folders apply without a pass manager.

#ifndef RP_TRANSFORMS_REWRITES_H
#define RP_TRANSFORMS_REWRITES_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Replaces each `rp.attention` with its separate ops, which hold its sites.
void decomposeAttention(ModuleOp module);

/// Does that, inlines every call, and drops the private functions. Fails on
/// recursion.
LogicalResult inlineCalls(ModuleOp module);

/// Inlines the calls in regions that become part of a kernel, and no others.
LogicalResult inlineIntoKernels(ModuleOp module);

/// Replaces each `rp.fusion`, `rp.gemm_bias` and `rp.attention` with its
/// separate ops.
void dissolveFusions(ModuleOp module);

/// Does what `--rp-quantize` does, for all roundings or for some that have a
/// scale. The second form skips any whose shape is dynamic.
LogicalResult quantizeAll(ModuleOp module);
void quantizeRoundings(ModuleOp module, ArrayRef<RoundOp> roundings);

/// Replaces convolutions of codes by faster ops that have the same bits.
void rewriteCodeConvolutions(ModuleOp module);

/// Does what `--rp-split-sums` does.
void splitSums(ModuleOp module);

/// Does what `--rp-check-sizes` does.
LogicalResult checkSizes(ModuleOp module);

/// Does what `--rp-seed-roundings` does, for the ops that `isChosen` accepts.
void seedRoundings(ModuleOp module, uint64_t seed,
                   function_ref<bool(Operation *)> isChosen);

/// Moves the work that depends only on weights and constants out of `entry`,
/// whose calls must have been inlined. Returns a new module with that work, or
/// null if there is none. Its function has the same name, and takes the
/// arguments whose numbers are put in `weights`. `entry` gains an argument for
/// each of its results. With `panelColumns`, a result that only one dot reads
/// is stored in panels of that width.
OwningOpRef<ModuleOp> splitOffWeightWork(ModuleOp module, StringRef entry,
                                         SmallVectorImpl<unsigned> &weights,
                                         int64_t panelColumns = 0);

/// An argument to which a function appends elements, in a buffer with room.
struct GrowingArgument {
  unsigned argument, result;
  int64_t dim;
  /// The position of the buffer's length among the sizes that a call gives.
  unsigned capacity;
};

/// Finds each result that is marked as a cache, and is an argument with more
/// elements appended along a symbolic dimension. Both become one longer buffer,
/// which the function updates in place.
SmallVector<GrowingArgument> growCachesInPlace(ModuleOp module,
                                               StringRef entry);

/// If this result is marked as a cache, and is an argument with more elements
/// appended along a symbolic dimension, returns the op that appends them.
ConcatenateOp findAppend(func::FuncOp function, unsigned result);

/// A cache that is held as several tensors, such as codes and scales.
struct EncodedCache {
  /// The argument and the result of each. The first are the cache's own.
  std::vector<std::pair<unsigned, unsigned>> parts;
  /// Programs that turn a cache into those parts, and back.
  std::string encoder, decoder;
};

/// Where such a cache is only read through a rounding of each token, replaces
/// it by the rounding's codes, so that only new tokens are rounded. The
/// numerics passes must have run.
SmallVector<EncodedCache> holdCachesAsCodes(ModuleOp module, StringRef entry);

/// Copies each splat constant into every nested block that uses it.
void sinkConstants(ModuleOp module);

} // namespace rp

#endif // RP_TRANSFORMS_REWRITES_H
