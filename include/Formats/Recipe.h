// A format for each site, as rules, and its file.

#ifndef RP_FORMATS_RECIPE_H
#define RP_FORMATS_RECIPE_H

#include "rp/Formats/Accumulator.h"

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

  struct Rule {
    /// An error about this rule.
    llvm::Error refuse(const llvm::Twine &cause) const;

    /// The sites, as `--round-at` spells them.
    std::string at;
    /// One that is absent leaves what earlier rules chose.
    std::optional<Choice> round = std::nullopt;
    std::optional<Sum> accumulate = std::nullopt;
    /// Whether it may match nothing.
    bool isOptional = false;
    /// Where it was written, if in a text.
    std::string file = "";
    unsigned line = 0;
  };

  /// `source` is a built-in name, a path, or a recipe's own text: that starts
  /// with a bracket or has several lines.
  static llvm::Expected<Recipe> load(llvm::StringRef source);
  /// Reads YAML or JSON, for which `name` stands in errors.
  static llvm::Expected<Recipe> parse(llvm::StringRef text,
                                      llvm::StringRef name);
  /// What `--round`, `--round-at` and `--recipe` come to; no rules if none of
  /// them is given.
  static llvm::Expected<Recipe> of(const std::optional<std::string> &format,
                                   const std::optional<std::string> &sites,
                                   const std::optional<std::string> &source);
  /// The file of a built-in recipe, comments included.
  static llvm::Expected<llvm::StringRef> builtInText(llvm::StringRef name);

  /// Prints the file that `parse` reads back.
  void print(llvm::raw_ostream &os) const;

  std::string name;
  std::vector<Rule> rules;
};

/// The spelling of a `Choice` or a `Sum`, which may be `none`.
template <typename T>
std::string spell(const std::optional<T> &choice) {
  return choice ? choice->str() : "none";
}

} // namespace rp

#endif // RP_FORMATS_RECIPE_H
