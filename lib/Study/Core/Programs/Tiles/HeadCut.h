// Cuts a program before its head: the last layer, which widens each row into
// logits.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_TILES_HEADCUT_H
#define RP_LIB_STUDY_CORE_PROGRAMS_TILES_HEADCUT_H

#include "../Stages.h"

namespace rp {

/// Three stages that together give the bits of the whole program.
///
/// The function gains two arguments for a tile's `outer` and `start`. It also
/// gains one for each *summary*: a small value, such as the logit of each
/// label, that the program takes from the logits.
struct HeadCut {
  /// Returns nothing, and spoils the function, if its result with this number
  /// cannot be computed in `RowTiles`. The numerics passes must have run.
  static std::optional<HeadCut> make(func::FuncOp function, unsigned result);

  /// The body does all that does not depend on the logits. The head gives a
  /// tile, and each summary with that tile's part filled in. The tail takes the
  /// finished summaries, and computes what is left, such as a loss.
  Stage body, head, tail;
  /// The numbers of the program's results that those stages give.
  SmallVector<unsigned> bodyResults, tailResults;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_TILES_HEADCUT_H
