// Chooses a packed kernel's tile, packing directions and block sizes.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDPLAN_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDPLAN_H

#include "../Kernel.h"
#include "MicroKernels.h"
#include "rp/Codegen/Evaluation/Contraction.h"

namespace rp {

/// A is the operand whose free axis is the rows, and B is the operand whose
/// free axis is the columns.
struct PackedPlan {
  PackedPlan(Kernel &kernel, Operation *op);

  int64_t paddedColumns() const {
    return roundUp(columns.capacity(), tile.columns());
  }
  /// The padding keeps the rows of a tile in different cache sets.
  int64_t sumStride() const { return paddedColumns() + 16; }
  int64_t stripCapacity() const {
    return roundUp(strips.capacity(), tile.rows);
  }

  /// Among how many tasks the strips are divided.
  Num countRowShares(Emitter &b) const;

  Kernel &kernel;
  const Target &target;
  Contraction product;
  int64_t bytes;
  int rowSide = 0, columnSide = 1;
  bool alongDepth[2] = {}, inPanels = true;
  /// B is so small that a task packs all of it first, and then takes each strip
  /// through the whole depth.
  bool keepsColumns = false;
  /// B is so narrow that reading A dominates, and a strip is one tile.
  bool streamsRows = false;
  /// There are so few rows that reading B dominates, and B is read in long
  /// lines.
  bool streams = false;
  /// One tile holds all the rows, so each factor of B is used once, as it is
  /// read.
  bool skipsPacking = false;
  /// The host has a kernel for the tile's sums, which takes any number of rows.
  bool callsHost = false;
  /// The kernel's input that holds B already packed, if one does.
  BlockArgument panels;
  bool isAligned = true, keepsPartials = false;
  /// The number of terms in each separately summed block; 0 if there is only
  /// one.
  int64_t sumBlock = 0;
  Tile tile{};
  /// The lanes of the vectors that pack and that run the epilogue.
  int64_t lanes = 0;
  Blocking depth{}, columns{}, strips{};
  /// The most strips that one task takes.
  int64_t stripsEach = 1;
  PanelLayout layout{};

private:
  /// The size of a side's free axis to plan for.
  int64_t sizeOf(int side) const;
  bool isNarrow(int side) const;
  void chooseTile();
  void chooseDirections();
  int64_t runOf(const Contraction::Axis &axis, int side) const;
  void chooseDepth(int64_t run, int64_t length);
  void chooseDepthInSteps(int64_t run, const Unit &unit);
  void chooseBlocks();
};

/// `size` if it is static. For a symbolic one, a size at which blocks suit both
/// short and long ones.
int64_t plannedSize(const Kernel &kernel, int64_t size);

/// The kernel for a few rows of floats. It calls `otherwise` to add the steps
/// for what it does not take.
void emitFloatRowsKernel(Kernel &kernel, Operation *contraction,
                         function_ref<void()> otherwise);

/// Returns false, and emits nothing, unless the host's built-in kernel can do
/// all of the work.
bool emitPlainDotKernel(Kernel &kernel);

/// The number of blocks, down and across, to cut a product's result into so
/// that the threads have equal shares.
std::pair<int64_t, int64_t> cutResult(const Kernel &kernel,
                                      const MatrixSizes &size, int64_t mostRows,
                                      int64_t mostColumns);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_PACKEDPLAN_H
