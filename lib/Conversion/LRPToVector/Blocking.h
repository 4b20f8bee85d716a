// Cuts a range of positions into blocks and vectors.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H

#include "rp/Codegen/Evaluation/Index.h"

namespace rp {

/// Cuts `runs` runs of `length` positions into blocks. No vector crosses from
/// one run to the next, and each run's last vector has just the lanes that are
/// left, so no access needs a mask.
struct Blocking {
  /// Blocks of about `target` consecutive positions: whole runs, or parts of
  /// one that begin at a multiple of `multiple`.
  static Blocking consecutive(int64_t count, int64_t length, int64_t target,
                              int64_t multiple);

  struct Block {
    Num firstRun, endRun, begin, end;
  };

  int64_t chunks() const { return llvm::divideCeilSigned(length, chunk); }
  int64_t count() const {
    return llvm::divideCeilSigned(runs, runsPerBlock) * chunks();
  }
  /// The number of positions in the largest block.
  int64_t capacity() const { return runsPerBlock * chunk; }

  Block block(Num number) const;
  /// The first position of a block of consecutive positions, and its size.
  Num start(const Block &block) const {
    return block.firstRun * length + block.begin;
  }
  Num size(const Block &block) const {
    return (block.endRun - block.firstRun) * (block.end - block.begin);
  }

  /// Calls `body` with each vector's positions, both global and relative to the
  /// block. `chunk` must be a multiple of `lanes`, or the whole length.
  void
  forEachVector(const Block &block, int64_t lanes,
                function_ref<void(const Index &, const Index &)> body) const;

  int64_t runs, length, runsPerBlock, chunk;
};

/// Calls `body` with each vector of the positions below `count`. No vector
/// crosses a multiple of `run`.
void forEachVector(Emitter &b, int64_t count, int64_t lanes,
                   function_ref<void(const Index &)> body, int64_t run = 0);

/// The size, a multiple of `multiple`, that cuts `total` into the fewest equal
/// parts of about `target` at most.
int64_t evenPart(int64_t total, int64_t target, int64_t multiple = 1);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_BLOCKING_H
