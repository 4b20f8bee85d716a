// Cuts a range of positions into blocks and vectors.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H

#include "rp/Codegen/Evaluation/Index.h"

namespace rp {

/// Cuts `runs` runs of `length` positions into blocks. No vector crosses from
/// one run to the next, and the end of each run is in narrower vectors, so no
/// access needs a mask.
struct Blocking {
  /// Blocks of about `target` consecutive positions: whole runs, or parts of
  /// one that begin at a multiple of `multiple`.
  static Blocking consecutive(const Extent &count, const Extent &length,
                              int64_t target, int64_t multiple);

  struct Block {
    Num firstRun, endRun, begin, end;
  };

  Num chunks(Emitter &b) const;
  Num count(Emitter &b) const;
  /// The same, unless it depends on a symbolic size.
  std::optional<int64_t> staticCount() const;
  /// The number of positions in the largest block.
  int64_t capacity() const { return runsPerBlock * chunk; }

  Block block(Num number) const;
  /// The first position of a block of consecutive positions, and its size.
  Num start(const Block &block) const {
    return block.firstRun * length.emit(block.begin.emitter()) + block.begin;
  }
  Num size(const Block &block) const {
    return (block.endRun - block.firstRun) * (block.end - block.begin);
  }

  /// Calls `body` with each vector's positions, both global and relative to the
  /// block. `chunk` must be a multiple of `lanes`, or the whole length.
  void
  forEachVector(const Block &block, int64_t lanes,
                function_ref<void(const Index &, const Index &)> body) const;

  Extent runs, length;
  int64_t runsPerBlock, chunk;
  /// If set, a run of symbolic length is cut into nearly equal chunks.
  struct Evenly {
    /// Each chunk begins at a multiple of this.
    int64_t multiple;
    /// They fall into equal groups: at least `leastGroups`, each of at most
    /// `mostEach` chunks.
    int64_t leastGroups = 1, mostEach = 1;
  };
  std::optional<Evenly> evenly = std::nullopt;

  /// The number of those groups.
  Num countGroups(Emitter &b) const;

private:
  /// The positions in each chunk but the last.
  Num chunkLength(Emitter &b) const;
};

/// Calls `body` with each vector of the positions below `count`. No vector
/// crosses a multiple of `run`.
void forEachVector(Emitter &b, const Extent &count, int64_t lanes,
                   function_ref<void(const Index &)> body,
                   const Extent &run = 0);

/// A divisor of `run` that suits vectors: its static factor, if that is large.
Extent runForVectors(const Extent &run, int64_t lanes);

inline int64_t roundUp(int64_t value, int64_t multiple) {
  return llvm::divideCeilSigned(value, multiple) * multiple;
}

inline Num divideUp(Num x, Num divisor) { return (x + divisor - 1) / divisor; }
inline Num divideUp(Num x, int64_t divisor) {
  return (x + (divisor - 1)) / divisor;
}

/// The size, a multiple of `multiple`, that cuts `total` into the fewest equal
/// parts of about `target` at most.
int64_t evenPart(int64_t total, int64_t target, int64_t multiple = 1);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H
