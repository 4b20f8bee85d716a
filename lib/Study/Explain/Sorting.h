// Orders the parts of an explanation.

#ifndef RP_LIB_STUDY_EXPLAIN_SORTING_H
#define RP_LIB_STUDY_EXPLAIN_SORTING_H

#include "llvm/ADT/STLExtras.h"

#include <map>
#include <vector>

namespace rp {

/// Equal items keep their order.
template <typename Item, typename Cost>
void sortByFallingCost(std::vector<Item> &items, Cost costOf) {
  std::multimap<double, Item, std::greater<>> sorted;
  for (Item &item : items)
    sorted.emplace(std::invoke(costOf, item), item);
  llvm::copy(llvm::make_second_range(sorted), items.begin());
}

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_SORTING_H
