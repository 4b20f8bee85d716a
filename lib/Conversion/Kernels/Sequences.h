// The parts of scatters, scans and sorts that must go in order. A target says
// which thread takes which.

#ifndef RP_LIB_CONVERSION_KERNELS_SEQUENCES_H
#define RP_LIB_CONVERSION_KERNELS_SEQUENCES_H

#include "TwinKernel.h"

namespace rp {

/// A scatter, window by window.
struct Scattering {
  explicit Scattering(ScatterOp op);

  /// Calls `body` with each window, where it starts, and whether it fits there.
  void forEachWindow(
      Worker &worker,
      function_ref<void(ArrayRef<Index>, const Index &, Num)> body) const;
  /// Where the element at `offset` in a window goes.
  Index targetOf(Worker &worker, ArrayRef<Index> window, const Index &start,
                 const Index &offset) const;
  /// Combines that element with what the results hold.
  void update(Worker &worker, ArrayRef<Index> window, const Index &start,
              const Index &offset) const;

  ScatterOp op;
  Indexing indexing;
  ArrayRef<int64_t> updateShape;
  Dims numberShape, windowShape;
  /// Whether any two windows are either the same or apart.
  bool areApart = true;
};

/// Runs along these lines of a cumulative window. Each result is the one before
/// it combined with one more element.
void scanLines(Worker &worker, ReduceWindowOp op, const Index &lines);

/// A bottom-up merge sort of each row's positions, between the two halves of
/// the workspace. It is stable, and stays in bounds whatever the comparator
/// answers.
struct Merging {
  /// `op` is a `sort` or a `top_k`. The workspace gets `spareWords` after its
  /// halves.
  Merging(TwinKernel &kernel, Operation *op, int64_t spareWords = 0);

  /// Two sorted runs, as places within their row.
  struct Pair {
    Num pass, row, low, middle, high;
    /// The end of what is kept of the run that they make.
    Num end;
  };

  /// The steps before the passes and after them.
  void addStart() const;
  void addFinish() const;

  Num pairsPerRow(Num pass) const;
  /// The pair whose first run begins at `low`.
  Pair pairAt(Num pass, Num row, Num low) const;
  /// The position at this place of the pair.
  Num read(Worker &worker, const Pair &pair, Num place) const;
  /// Whether the position from the second run goes before that from the first.
  Num overtakes(Worker &worker, const Pair &pair, Num left, Num right) const;
  /// Fills the merged run from `begin` to `end`, given the place of each run's
  /// head. Gives those places afterwards.
  Nums merge(Worker &worker, const Pair &pair, Num begin, Num end,
             ArrayRef<Num> heads) const;

  TwinKernel &kernel;
  Operation *op;
  int64_t count, length, rows, inner, passes;
  /// Of each sorted run, only as many as the result has can matter.
  int64_t kept;

private:
  Index elementOfRow(const Index &outer, Num position,
                     const Index &within) const;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_SEQUENCES_H
