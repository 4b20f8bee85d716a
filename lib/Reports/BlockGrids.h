// Arranges a model's layers in grids of blocks by kinds of layer.

#ifndef RP_LIB_REPORTS_BLOCKGRIDS_H
#define RP_LIB_REPORTS_BLOCKGRIDS_H

#include "rp/Study/StudyResults.h"

namespace rp {

/// One stack of blocks, such as an encoder or the experts of all layers.
struct BlockGrid {
  /// Neighbouring kinds of layer that are in the same module of a block.
  struct Group {
    /// For the kinds `mlp.up` and `mlp.down`, `mlp` and then `up` and `down`.
    std::string module;
    std::vector<std::string> layers;
  };
  struct Row {
    /// The block's number for each star in `path`, such as `3` or `3, 17`.
    std::string label;
    /// One for each layer of each group. It is null if the block lacks it.
    std::vector<const LayerChoice *> cells;
  };

  /// The blocks' path, with a star for each number, such as `model.layers.*`.
  std::string path;
  std::vector<Group> groups = {};
  std::vector<Row> rows = {};
};

/// Each layer is in exactly one cell, or else in `others`.
struct BlockGrids {
  static BlockGrids of(ArrayRef<LayerChoice> layers);

  std::vector<BlockGrid> grids;
  std::vector<const LayerChoice *> others;
};

} // namespace rp

#endif // RP_LIB_REPORTS_BLOCKGRIDS_H
