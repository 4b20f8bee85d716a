// What a recipe's rules come to in one program.

#ifndef RP_SITES_RECIPES_H
#define RP_SITES_RECIPES_H

#include "rp/Formats/Recipe.h"
#include "rp/Sites/Sites.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// What a recipe does to a program whose calls have been inlined.
struct RecipePlan {
  /// Reports a rule that matches nothing. `accumulator` serves the sums for
  /// which no rule chooses.
  static FailureOr<RecipePlan> make(ModuleOp module, const Recipe &recipe,
                                    const Recipe::Sum &accumulator = {});

  /// Writes the roundings and the accumulators into the program.
  void apply() const;

  /// The sites that are rounded, in program order, and each one's format.
  SmallVector<Site> sites;
  std::vector<Format> formats;
  llvm::MapVector<Operation *, Accumulator> accumulators;
};

/// A site at which a recipe rounds, or whose op it gives an accumulator.
struct PlannedSite {
  Site site;
  /// What `site:` and `in:` know it by.
  std::string id, layer;
  /// "weights", "activations" or empty.
  StringRef role;
  /// Whether it is of `weights`, or an argument that is one.
  bool isWeight;
  Recipe::Choice round;
  Recipe::Sum accumulate;
};
/// In program order.
FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              const Recipe &recipe);
/// The sites of `findSites`, with their names.
FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              StringRef selection);

/// A site that a recipe rounds, and whose values differ from call to call.
struct VaryingSite {
  Site site;
  Format format;
  /// The selection that names this site alone.
  std::string at;
};
FailureOr<std::vector<VaryingSite>> findVaryingSites(ModuleOp module,
                                                     const Recipe &recipe);

/// Prints a table of what each site gets, and by which rule.
LogicalResult printSites(ModuleOp module, const Recipe &recipe,
                         const Recipe::Sum &accumulator, raw_ostream &os);

} // namespace rp

#endif // RP_SITES_RECIPES_H
