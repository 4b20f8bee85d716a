// The questions that a study can ask about a program.

#ifndef RP_STUDY_STUDYOPTIONS_H
#define RP_STUDY_STUDYOPTIONS_H

#include "rp/Study/StudySetup.h"

#include <variant>

namespace rp {

/// The widths that a grid of formats can have, with both ends included.
constexpr std::pair<int, int> exponentLimits{1, 11}, mantissaLimits{0, 52};

/// How accurate is the program in each of these formats?
struct FormatSweep {
  size_t gridSize() const { return exponentBits.size() * mantissaBits.size(); }

  /// The grid has the format eXmY for each pair of these widths.
  std::vector<int> exponentBits = {}, mantissaBits = {};
  /// The formats to try besides the grid.
  std::vector<Format> named = {};
};

/// How accurate is the program under each of these recipes?
struct RecipeSweep {
  std::vector<Recipe> recipes = {};
};

/// How accurate is the program with each of these accumulators?
struct AccumulatorSweep {
  /// The grid's tensor cores: each of `fractionBits` for each of `promotions`.
  std::vector<TensorCore> grid() const;
  bool empty() const {
    return named.empty() && (fractionBits.empty() || promotions.empty());
  }

  /// The accumulators to try besides the grid.
  std::vector<Accumulator> named = {};
  /// The tensor core that the grid varies.
  TensorCore gridCore = {};
  /// A promotion is the number of products between two additions to an f32
  /// sum, or 0 for none.
  std::vector<int> fractionBits = {}, promotions = {};
};

/// How large are the values at each site, and which of them would overflow or
/// underflow in this format?
struct RangeAnalysis {
  Format format;
  /// If this is false, only the JSON answers the second part.
  bool showsLosses = true;
};

/// How large is the error when only one site, or one layer, is rounded to this
/// format?
struct SensitivityAnalysis {
  Format format;
};

/// Which of the `FormatSweep`'s formats should each site get, so that the
/// program uses few bits and stays within the tolerance?
struct SiteSearch {};

/// Which of these recipes, if any, should each layer get, so that the program
/// uses few bits and stays within the tolerance? Or, with a budget, so that it
/// is as accurate as it can be?
struct LayerSearch {
  bool hasBudget() const { return bits || weightBytes; }

  std::vector<Recipe> choices;
  /// The most bits per weight, and the most bytes for the whole model.
  std::optional<double> bits = std::nullopt, weightBytes = std::nullopt;
};

/// A study answers all these questions on one set of batches.
struct StudyOptions : StudySetup {
  /// Translates the flags of rp-sweep, or the keywords of `rp.sweep`, and
  /// refuses those that conflict. With `models`, no grid is swept unasked.
  static llvm::Expected<StudyOptions>
  from(const Settings &settings, std::vector<ComparedModel> models = {});
  /// Refuses values that no study can use. `runStudy` calls this too.
  llvm::Error validate() const;

  bool hasSearch() const {
    return !std::holds_alternative<std::monostate>(search);
  }
  /// Whether there is a search that must meet the tolerance.
  bool searchesByTolerance() const;
  /// The choices of the layer search. They are empty if there is none.
  ArrayRef<Recipe> layerChoices() const;
  /// The recipes that are run on the whole program: those of the sweep, and
  /// then the choices of the layer search.
  std::vector<Recipe> allRecipes() const;

  FormatSweep formatSweep;
  RecipeSweep recipeSweep;
  /// How far is each of these models from the reference?
  std::vector<ComparedModel> models;
  AccumulatorSweep accumulatorSweep;
  std::optional<RangeAnalysis> ranges;
  std::optional<SensitivityAnalysis> sensitivity;
  std::variant<std::monostate, SiteSearch, LayerSearch> search;
};

} // namespace rp

#endif // RP_STUDY_STUDYOPTIONS_H
