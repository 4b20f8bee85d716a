// A selection of sites, such as `weights & !in:lm_head, kv`.

#ifndef RP_LIB_SITES_SELECTION_H
#define RP_LIB_SITES_SELECTION_H

#include "SiteCatalog.h"

namespace rp {

/// The context in which a selection is matched.
struct SelectionContext {
  /// The sites that earlier rules picked; null for the first rule.
  const BitVector *picked = nullptr;
  /// Whether a term may match nothing.
  bool isOptional = false;
  /// Whether a term may match nothing, as long as each of its parts matches
  /// some site.
  bool mayHaveNoEffect = false;
  /// Whether intermediate steps within the user's ops count as sites.
  bool reachesInside = false;
  /// Whether the sites are to be rounded.
  bool rounds = false;
};

/// Returns one bit for each site of the catalog, set if the selection matches
/// it.
llvm::Expected<BitVector> selectSites(SiteCatalog &catalog, StringRef selection,
                                      const SelectionContext &context);

/// The classes that the site belongs to, such as `activations gradients`.
std::string classesOf(SiteCatalog &catalog, size_t site);

} // namespace rp

#endif // RP_LIB_SITES_SELECTION_H
