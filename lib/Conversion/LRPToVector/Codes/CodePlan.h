// Chooses the instructions, the tile and the blocks of a dot of integer codes.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODEPLAN_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODEPLAN_H

#include "CodeTile.h"
#include "rp/Codegen/Evaluation/Contraction.h"

namespace rp {

struct CodePlan {
  /// Returns nullopt for a contraction that the kernel does not take.
  static std::optional<CodePlan> choose(Kernel &kernel, Operation *op);
  /// The plan for when there is just one row. Returns nullopt if that cannot
  /// happen, or if such a dot needs tiles like any other.
  std::optional<CodePlan> forOneRow() const;

  int64_t spanCount() const { return llvm::divideCeilSigned(depth, tile.span); }
  int64_t chunkCount() const {
    return llvm::divideCeilSigned(depth, tile.termsPerChunk());
  }
  /// The codes in one of the columns' stored bytes.
  int64_t codesPerByte() const { return 8 / tile.encoding.bits; }

  /// Into how many parts the rows are cut, and the panels.
  Num countRowShares(Emitter &b) const;
  Num countPanelShares(Emitter &b) const;

  Kernel &kernel;
  Contraction product;
  int rowSide = 0, columnSide = 1;
  int64_t depth;
  Extent rows, columns;
  CodeTile tile;
  /// The columns, a tile's width at a time.
  Blocking panels{};
  /// The most rows that a task takes.
  int64_t capacity = 0;
  /// Whether the columns' codes are stored along the depth.
  bool alongDepth = false;
  /// The tensor of bytes that holds them in the tile's encoding, if any does.
  Value bytes;
  int64_t firstByte = 0;
  /// The axes, with their strides among the codes of that tensor.
  struct {
    Contraction::Axis batch, free, depth;
  } inBytes;
  /// If that is an input whose columns can be read in place, their distance.
  std::optional<int64_t> stride;

private:
  CodePlan(Kernel &kernel, Operation *op);

  bool isAlongDepth(int side) const;
  void chooseSource();
  void chooseTile();
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODEPLAN_H
