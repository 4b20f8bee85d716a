// One choice of roundings that a study measures.

#ifndef RP_LIB_STUDY_CORE_CANDIDATE_H
#define RP_LIB_STUDY_CORE_CANDIDATE_H

#include "rp/Study/Study.h"

#include <variant>

namespace rp {

/// Sites go by their ids, which the programs of all shapes share.
struct Trial {
  /// The reference itself.
  struct Unrounded {};
  /// The reference, with a look at the values of these sites.
  struct Ranges {
    ArrayRef<std::string> ids;
  };
  /// A format for each of some of the study's sites.
  using Assigned = std::vector<std::pair<StringRef, Format>>;
  /// One of several recipes, at these of its sites alone. All trials of one
  /// `palette` share their compiled code.
  struct Alone {
    const std::vector<Recipe> *palette;
    size_t recipe;
    std::vector<StringRef> ids;
  };
  /// A `Format` is for all the study's sites.
  using Rounding = std::variant<Unrounded, Ranges, Format, Assigned, Recipe,
                                Alone, Accumulator>;

  /// A search keeps some batches from itself, to check its result on.
  enum class Share { All, Searched, HeldOut };

  Trial(Rounding rounding, Metric metric, Share share = Share::All);

  Rounding rounding;
  Metric metric;
  Share share;
  /// Whether the formats are written into the program even where they could be
  /// its operands.
  bool isWritten = false;
  /// Equal for trials that run one program; and for those with one result.
  std::string programKey, key;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_CANDIDATE_H
