// Resolves a recipe's rules against one program.

#ifndef RP_SITES_RECIPES_H
#define RP_SITES_RECIPES_H

#include "rp/Formats/Recipe.h"
#include "rp/Sites/Sites.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// What a recipe does to a program whose calls have been inlined.
struct RecipePlan {
  /// Reports an error for a rule that matches nothing. `accumulator` is the
  /// default for sums that no rule gives an accumulator.
  static FailureOr<RecipePlan> make(ModuleOp module, const Recipe &recipe,
                                    const Recipe::Sum &accumulator = {});

  /// Writes the roundings, accumulators and kernels into the program. Returns
  /// the new roundings that have a scale.
  SmallVector<RoundOp> apply() const;

  /// The sites that are rounded, in program order, and each one's format.
  SmallVector<Site> sites;
  std::vector<Format> formats;
  llvm::MapVector<Operation *, Accumulator> accumulators;
  /// By each attention's second dot.
  llvm::MapVector<Operation *, Recipe::Kernel> kernels;
};

/// A site where a recipe rounds, or whose op gets an accumulator from the
/// recipe.
struct PlannedSite {
  Site site;
  /// The names that `site:` and `in:` select the site by.
  std::string id, layer;
  /// "weights", "activations" or empty.
  StringRef role;
  /// Whether the site is in the class `weights`, or is a weight argument.
  bool isWeight;
  Recipe::Choice round;
  Recipe::Sum accumulate;
};
/// Returns the sites that the recipe affects, in program order.
FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              const Recipe &recipe);
/// The sites of `findSites`, with their names.
FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              StringRef selection);

/// A site that a recipe rounds, and whose values differ from call to call.
struct VaryingSite {
  Site site;
  Format format;
  /// A selection that matches only this site.
  std::string at;
};
FailureOr<std::vector<VaryingSite>> findVaryingSites(ModuleOp module,
                                                     const Recipe &recipe);

/// Prints a table of each site's format and accumulator, and the rule that set
/// them.
LogicalResult printSites(ModuleOp module, const Recipe &recipe,
                         const Recipe::Sum &accumulator, raw_ostream &os);

} // namespace rp

#endif // RP_SITES_RECIPES_H
