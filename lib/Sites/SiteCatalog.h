// Every site of a program, and what a selection can ask about each.

#ifndef RP_LIB_SITES_SITECATALOG_H
#define RP_LIB_SITES_SITECATALOG_H

#include "HeadsAndRouters.h"

#include "rp/Sites/Sites.h"

namespace rp {

/// Calls must have been inlined. Roles and names are worked out when they are
/// first asked for.
class SiteCatalog {
public:
  struct Names {
    /// The layers that the site is in, the most telling first; and the results
    /// that it gives.
    SmallVector<std::string, 2> layers, results;
    /// Its alone, and the same for inputs of other shapes.
    std::string id;
  };

  explicit SiteCatalog(ModuleOp module);

  const Roles &roles();
  Roles::Role roleOf(size_t site);
  bool isGradient(size_t site) { return roles().isGradient(sites[site].value); }
  const Names &namesOf(size_t site);
  /// `mark::head`, `mark::router` or empty.
  StringRef layerClassOf(size_t site);

  ModuleOp module;
  /// In program order.
  SmallVector<Site> sites;
  /// Those whose masked elements a selection has asked to round too.
  BitVector unmasked;
  /// Those that the last selection to name their class named as a cache's.
  BitVector cached;

private:
  void addResults();

  std::optional<Roles> knownRoles;
  std::vector<Names> names;
  std::optional<llvm::MapVector<Operation *, StringRef>> layerClasses;
};

/// Whether the site is a step within one of the user's ops.
bool isInside(const Site &site);
/// Whether the model computes the site's value in f32 on purpose.
bool isUpcast(const Site &site);
/// Whether `all` names the site, unless that is inside or upcast.
bool isComputed(const Site &site);
/// Whether the use leads to reductions' initial values alone.
bool isInitialValue(OpOperand &use);

} // namespace rp

#endif // RP_LIB_SITES_SITECATALOG_H
