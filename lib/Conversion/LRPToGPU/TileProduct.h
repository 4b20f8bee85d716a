// How a block multiplies the tiles of a contraction in its shared memory.

#ifndef RP_LIB_CONVERSION_LRPTOGPU_TILEPRODUCT_H
#define RP_LIB_CONVERSION_LRPTOGPU_TILEPRODUCT_H

#include "GpuKernel.h"

#include "rp/Codegen/Evaluation/Contraction.h"

namespace rp {

/// Side 0 of a tile has `sizes[0]` lines of `depth` terms, and side 1 likewise.
/// Each thread holds some of their sums. `stage` is 0 or 1: one stage is filled
/// while the other is multiplied.
class TileProduct {
public:
  /// Where the lanes of one of a thread's sums lie in the tile.
  struct Place {
    Index row;
    SmallVector<Index, 2> columns;
  };

  /// Uses the GPU's tensor cores. Returns null unless their arithmetic is the
  /// one that the contraction asks for, or the sum is exact.
  static std::unique_ptr<TileProduct> onTensorCores(const Contraction &product,
                                                    unsigned chip);
  /// Uses ordinary instructions.
  static std::unique_ptr<TileProduct> inRegisters(const Contraction &product);
  virtual ~TileProduct() = default;

  /// The shared memory that both stages need together.
  virtual int64_t sharedBytes() const = 0;
  /// Stores an operand's factors. They must be zeros for terms past the end.
  virtual void put(Thread &thread, Value shared, const Index &stage, int side,
                   const Index &line, const Index &term,
                   ArrayRef<Num> factors) const = 0;
  /// Waits until the factors that the whole block has stored are visible.
  virtual void publish(Thread &thread) const { thread.synchronize(); }

  virtual Nums start(Emitter &b) const = 0;
  /// Returns `sums` after adding `terms` terms of a stage, from `first` on.
  virtual Nums multiply(Thread &thread, Value shared, const Index &stage,
                        int64_t first, int64_t terms,
                        ArrayRef<Num> sums) const = 0;
  virtual std::vector<Place> placesOfSums(Thread &thread) const = 0;

  std::array<int64_t, 2> sizes{};
  int64_t depth = 0;
  /// The most factors that `put` stores with one instruction.
  int64_t lanes = threadLanes;
  /// How many blocks must fit on a multiprocessor, which limits their
  /// registers. With two, one multiplies while the other waits for its loads.
  int32_t residentBlocks = 2;

protected:
  /// Sets `sizes` to the largest powers of two within the bounds that still
  /// leave enough blocks.
  void chooseSizes(const Contraction &product, std::array<int64_t, 2> least,
                   std::array<int64_t, 2> most);
};

/// The number of terms after which a sum is added to a total and restarted; 0
/// if it never is.
int64_t partLengthOf(const Contraction &product);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOGPU_TILEPRODUCT_H
