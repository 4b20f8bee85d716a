// The kernel of a large dot or convolution. Each task owns a block of the
// result, and needs no other task:
//
//   for each block of depth:
//     pack B                       the operand whose free axis is the columns
//     for each strip of rows:
//       pack A
//       sums += A * B              in register tiles
//       after the last depth, run the epilogue on the strip's sums
//
// Packing evaluates the operand, so it is where roundings, splits, other fused
// producers and a convolution's patches happen.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDKERNEL_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDKERNEL_H

#include "../Helpers.h"
#include "PackedPlan.h"

namespace rp {

class PackedKernel : PackedPlan {
public:
  PackedKernel(Kernel &kernel, Operation *op) : PackedPlan(kernel, op) {}

  void emit() {
    kernel.addStep([&](Emitter &b) { return countTasks(b); },
                   [&](Task &task) { emitTask(task); });
  }

private:
  struct Range {
    const Blocking &blocking;
    Blocking::Block block;

    Num size() const { return blocking.size(block); }
    /// Converts a position within the block to a global one.
    Index at(Num local) const {
      return Index::variable(blocking.start(block) + local,
                             blocking.runs * blocking.length - 1);
    }
  };

  /// A task's part of the result: a run of strips by a block of columns.
  struct Share {
    Index inBatch;
    Num firstStrip, endStrip;
    Range wide;
  };

  /// Takes a vector's position in the sums, counted from the first row that is
  /// visited, and along each operand's free axis.
  using SumVisitor = function_ref<void(const Index &, const Index (&)[2])>;
  void forEachSum(Num firstRow, Num endRow, const Range &strip,
                  const Range &wide, SumVisitor visit) const;
  void loadInitial(Task &task, Value sums, Num firstSum, const Index &inBatch,
                   const Range &strip, const Range &wide) const;
  void emitEpilogue(Task &task, Value sums, Num firstSum, const Index &inBatch,
                    const Range &strip, const Range &wide);
  /// Calls `run` with each part of `deep` that is within one block of the sum.
  /// An unfinished block's sums are kept at `partials`, except that the first
  /// block's are kept at `totals`.
  void forEachChain(const Range &deep, Num totals, Num partials,
                    function_ref<void(const Chain &)> run) const;
  /// Runs the chain on one tile of rows, evaluating B's factors without
  /// packing.
  void multiplyUnpacked(Task &task, Value packedA, Value sums,
                        const Index &inBatch, const Range &wide,
                        const Range &deep, const Chain &chain);
  Share shareOf(Num task) const;
  Index firstInPanels(const Range &wide, const Range &deep) const;
  Num countTasks(Emitter &b) const;
  void emitTask(Task &task);

  // The position of an element in packed A or B. This function and the next
  // four are defined in Packing.cpp.
  Index placeOf(Emitter &b, int side, const Index &inFree, const Index &inDepth,
                int64_t plane) const;
  void pack(Task &task, int side, Value packed, const Index &start,
            const Index &inBatch, const Range &free, const Range &deep);
  PackedScales allocateScales(Task &task) const;
  void packScales(Task &task, PackedScales scales, const Index &inBatch,
                  const Range &strip, const Range &wide,
                  const Range &deep) const;

  // The lines of memory that packing will read for this block, if they are
  // known and worth prefetching. This function and the rest are defined in
  // Lookahead.cpp.
  std::optional<UpcomingLines> linesOf(Task &task, int side,
                                       const Index &inBatch, const Range &free,
                                       const Range &deep) const;
  /// The lines that a strip's epilogue will write.
  std::optional<UpcomingLines> linesOfResult(Task &task, const Share &share,
                                             const Range &strip) const;
  /// How far ahead to prefetch B, if each load prefetches its own columns.
  int64_t distanceToLinesAhead() const;
  /// Prefetches a vector of the next block of B. The vectors are numbered in
  /// the order of their addresses, which memory serves fastest.
  void prefetchInOrder(Task &task, const Index &inBatch, const Range &wide,
                       const Range &deep, Num number) const;
  /// Each strip prefetches the next strip, its share of the next block of
  /// B, and its own results. After its last block, a thread usually goes on to
  /// the next task.
  SmallVector<UpcomingLines> findUpcoming(Task &task, const Share &share,
                                          Num stripNumber,
                                          Num depthNumber) const;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDKERNEL_H
