// A selection of sites, such as `weights & !in:lm_head, kv`.

#ifndef RP_LIB_SITES_SELECTION_H
#define RP_LIB_SITES_SELECTION_H

#include "SiteCatalog.h"

namespace rp {

/// What a selection is matched in view of.
struct SelectionContext {
  /// The sites that earlier rules picked; null for the first rule.
  const BitVector *picked = nullptr;
  /// Whether a term may match nothing.
  bool isOptional = false;
  /// Whether it is enough that each of a term's parts names something.
  bool mayHaveNoEffect = false;
  /// Whether the steps within the user's ops count too.
  bool reachesInside = false;
  /// Whether the sites are to be rounded.
  bool rounds = false;
};

/// A bit for each of the catalog's sites.
llvm::Expected<BitVector> selectSites(SiteCatalog &catalog, StringRef selection,
                                      const SelectionContext &context);

/// The parts that name this site by its role, such as `activations gradients`.
std::string classesOf(SiteCatalog &catalog, size_t site);

} // namespace rp

#endif // RP_LIB_SITES_SELECTION_H
