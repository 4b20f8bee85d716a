// Recipes: rules that assign a format to each site.

#ifndef RP_FORMATS_RECIPE_H
#define RP_FORMATS_RECIPE_H

#include "rp/Formats/Accumulator.h"
#include "rp/Formats/AttentionKernel.h"

namespace rp {

constexpr int recipeVersion = 1;
constexpr size_t maxRecipeBytes = 4 << 20;

/// An ordered list of rules. docs/guides/recipes.md gives their meaning and
/// spelling.
struct Recipe {
  /// A format, or none.
  using Choice = std::optional<Format>;
  /// An accumulator, or none.
  using Sum = std::optional<Accumulator>;
  /// An attention kernel, or none.
  using Kernel = std::optional<AttentionKernel>;

  struct Rule {
    /// Returns an error that starts with the rule's file and line, if known.
    llvm::Error refuse(const llvm::Twine &cause) const;

    /// The sites, in the syntax of `--round-at`.
    std::string at;
    /// Where one of these three is absent, the choice of earlier rules stays.
    std::optional<Choice> round = std::nullopt;
    std::optional<Sum> accumulate = std::nullopt;
    std::optional<Kernel> attention = std::nullopt;
    /// Whether the rule is allowed to match no site.
    bool isOptional = false;
    /// Whether it stands for the option `attention`, and so yields to the
    /// others.
    bool isDefault = false;
    /// The rule's source position, if it was parsed from text.
    std::string file = "";
    unsigned line = 0;
  };

  /// `source` is a built-in name, a path, or the text of a recipe. It counts as
  /// text if it starts with a bracket or has several lines, and names no file.
  static llvm::Expected<Recipe> load(llvm::StringRef source);
  /// Parses YAML or JSON. Errors show `name` as the file name.
  static llvm::Expected<Recipe> parse(llvm::StringRef text,
                                      llvm::StringRef name);
  /// Builds the recipe for `--round`, `--round-at` and `--recipe`. The recipe
  /// has no rules if none of the flags is given.
  static llvm::Expected<Recipe> of(const std::optional<std::string> &format,
                                   const std::optional<std::string> &sites,
                                   const std::optional<std::string> &source);
  /// The text of a built-in recipe, comments included.
  static llvm::Expected<llvm::StringRef> builtInText(llvm::StringRef name);

  /// Adds the rule for the option `attention`.
  llvm::Error addDefaultKernel(llvm::StringRef text);
  bool hasKernels() const;

  /// Prints the recipe in the form that `parse` reads.
  void print(llvm::raw_ostream &os) const;

  std::string name;
  std::vector<Rule> rules;
};

/// The spelling of a `Choice`, a `Sum` or a `Kernel`, which may be `none`.
template <typename T>
std::string spell(const std::optional<T> &choice) {
  return choice ? choice->str() : "none";
}

} // namespace rp

#endif // RP_FORMATS_RECIPE_H
