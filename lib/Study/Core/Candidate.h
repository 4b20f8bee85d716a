// A candidate: one way of rounding the program, or another model, which a study
// measures.

#ifndef RP_LIB_STUDY_CORE_CANDIDATE_H
#define RP_LIB_STUDY_CORE_CANDIDATE_H

#include "rp/Study/StudySetup.h"

#include <variant>

namespace rp {

class ModelRunner;

/// A candidate names sites by their ids, which are the same for all batch
/// shapes.
struct Candidate {
  /// The reference itself.
  struct Unrounded {};
  /// The reference, while it records which values at these sites fit `format`.
  struct Ranges {
    ArrayRef<std::string> ids;
    Format format;
  };
  /// A format for some of the study's sites. The others are not rounded.
  using SiteFormats = std::vector<std::pair<StringRef, Format>>;
  /// One of several recipes, applied only at the sites `ids`. All candidates
  /// that point to the same `recipes` share their compiled code.
  struct Subset {
    const std::vector<Recipe> *recipes;
    size_t recipe;
    std::vector<StringRef> ids;
    /// Is set if the recipe just rounds the study's sites to this format.
    const Format *uniformFormat = nullptr;
  };
  /// The estimates of a `HarmProgram`.
  struct Harms {
    /// Names the harm of a choice at the contraction whose first site has `id`.
    static std::string keyOf(size_t choice, StringRef id) {
      return (Twine(choice) + " " + id).str();
    }
    /// Names its share of the error that the base choice makes.
    static std::string keyOfShare(StringRef id) {
      return ("share " + id).str();
    }

    const std::vector<Recipe> *choices;
    /// The choice that the other layers have, if any.
    std::optional<size_t> base;
    /// Whether the harm is a KL divergence, and not a squared error.
    bool isDivergence;
    /// The result at which it is measured.
    unsigned result;
  };
  /// Another model, and a digest of its program and weights.
  struct Model {
    ModelRunner *runner;
    std::string digest;
  };
  /// A plain `Format` applies to all the study's sites.
  using Rounding = std::variant<Unrounded, Ranges, Format, SiteFormats, Recipe,
                                Subset, Accumulator, Harms, Model>;

  /// The batches to run on. A search holds some out, to validate its result.
  enum class BatchSet { All, Search, HeldOut };

  explicit Candidate(Rounding rounding, ArrayRef<Metric> metrics = {},
                     BatchSet batchSet = BatchSet::All);

  /// The key of the result for the first metric.
  const std::string &key() const { return keys.front(); }
  /// Keeps the results apart from those of an equal candidate.
  void extendKeys(StringRef suffix);

  Rounding rounding;
  std::vector<Metric> metrics;
  BatchSet batchSet;
  /// Whether the formats are compiled into the program, even if they could be
  /// passed to it at run time.
  bool hasStaticFormats = false;
  /// Is equal for candidates that run the same compiled program.
  std::string programKey;
  /// Name the candidate's results in any process: one for each metric, or just
  /// one if there is no metric. A key does not depend on the other metrics, so
  /// a resumed study can have another list. Saved studies hold these keys, so
  /// their spelling must not change.
  std::vector<std::string> keys;
};

/// What must be known of all a study's candidates before the first one runs.
struct CandidateTraits {
  /// Whether a swept format can be passed at run time. The reference then
  /// shares that compilation.
  bool hasRuntimeFormats = false;
  /// Whether each such format is expected to be plain, which takes less code.
  bool hasPlainFormats = false;
  /// Whether a search may give some layer a tensor core.
  bool hasTensorCores = false;
  /// Whether a selection of sites mentions the KV cache.
  bool mentionsKvCache = false;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_CANDIDATE_H
