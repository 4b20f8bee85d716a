// What the kernels share that multiply a few rows by a matrix which is stored
// along the depth, as in generating a token. Each element of the matrix is used
// so few times that packing it would be most of the work.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_FEWROWS_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_FEWROWS_H

#include "PackedPlan.h"

namespace rp {

struct FewRows {
  FewRows(Kernel &kernel, Operation *op);

  /// Whether the matrix is stored along the depth, and there may be at most
  /// `most` rows.
  bool suits(int64_t most) const;
  /// Cuts the matrix's columns into a block for each task.
  Blocking cutColumns(int64_t multiple) const;
  /// Adds a step with a task for each of these blocks in each batch. It runs
  /// only if there are at most `most` rows.
  void addStep(int64_t most, const Blocking &columns,
               function_ref<void(Task &, const Blocking::Block &)> body);
  /// Makes the task's reads of the matrix prefetch this many columns ahead.
  void prefetchAhead(Task &task, int64_t columns) const;
  /// Runs the epilogue on finished sums.
  void finish(Task &task, const Index &row, const Index &columns,
              Num sums) const;

  Kernel &kernel;
  Contraction product;
  int rowSide, columnSide;
  Extent rows;
  int64_t depth;
  /// The width of the matrix's codes if they are packed; else 0.
  int64_t packedBits = 0;
  /// The batch of the task that is being emitted.
  Index inBatch;
};

// The kernels for integer codes and for floats. Each returns the most rows that
// its step takes, or 0 if it has emitted none.
int64_t emitCodeRowsKernel(const FewRows &few);
int64_t emitFloatRowsKernel(const FewRows &few);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_FEWROWS_H
