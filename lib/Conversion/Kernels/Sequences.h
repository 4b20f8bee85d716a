// The sequential parts of scatters, scans and sorts. Each target decides how to
// divide them among threads.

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
  /// The position in the results of the element at `offset` in a window.
  Index targetOf(Worker &worker, ArrayRef<Index> window, const Index &start,
                 const Index &offset) const;
  /// Combines the update at `offset` in a window into the results.
  void update(Worker &worker, ArrayRef<Index> window, const Index &start,
              const Index &offset) const;

  ScatterOp op;
  Indexing indexing;
  ArrayRef<int64_t> updateShape;
  Dims numberShape, windowShape;
  /// Whether any two windows are either identical or disjoint.
  bool areApart = true;
};

/// Scans these lines of a cumulative window. Each result is the previous result
/// combined with one more element.
void scanLines(Worker &worker, ReduceWindowOp op, const Index &lines);

/// A bottom-up merge sort of each row's positions, which alternates between the
/// two halves of the workspace. It is stable, and stays in bounds whatever the
/// comparator returns.
struct Merging {
  /// `op` is a `sort` or a `top_k`. The workspace gets `spareWords` after its
  /// halves.
  Merging(TwinKernel &kernel, Operation *op, int64_t spareWords = 0);

  /// Two adjacent sorted runs, as offsets within their row.
  struct Pair {
    Num pass, row, low, middle, high;
    /// The end of the part of the merged run that is kept.
    Num end;
  };

  /// Add the kernel's steps before and after the merge passes.
  void addStart() const;
  void addFinish() const;

  /// `passes`, even if the length is symbolic.
  Num countPasses(Emitter &b) const;
  Num pairsPerRow(Num pass) const;
  /// The pair whose first run begins at `low`.
  Pair pairAt(Num pass, Num row, Num low) const;
  /// Loads the position that is stored at offset `place` of the pair's row.
  Num read(Worker &worker, const Pair &pair, Num place) const;
  /// Whether `right`, from the second run, sorts before `left`, from the first.
  Num overtakes(Worker &worker, const Pair &pair, Num left, Num right) const;
  /// Fills the merged run from `begin` to `end`, given the offset of each run's
  /// head. Returns the updated offsets.
  Nums merge(Worker &worker, const Pair &pair, Num begin, Num end,
             ArrayRef<Num> heads) const;

  TwinKernel &kernel;
  Operation *op;
  int64_t count, length, rows, inner, passes;
  /// How many elements of each sorted run can reach the result.
  int64_t kept;

private:
  /// The place at `offset` in the half of the workspace that a pass reads.
  Index placeOf(Num pass, Num offset) const;
  Index elementOfRow(const Index &outer, Num position,
                     const Index &within) const;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_SEQUENCES_H
