// Lists a program's sites, and groups them by layer.

#include "Sites.h"

#include "../Core/Programs/SiteLocations.h"

using namespace mlir;

namespace rp {

std::vector<SiteResult> describeSites(ArrayRef<PlannedSite> sites) {
  std::vector<SiteResult> results;
  for (const PlannedSite &planned : sites) {
    const Site &site = planned.site;
    results.push_back({.op = site.describe(),
                       .name = nameOf(site),
                       .source = sourceOf(site),
                       .elements = countOf(site.value),
                       .bits = bitsOf(elementOf(site.value)),
                       .layer = owningLayerOf(planned)});
  }
  return results;
}

std::vector<LayerNode> buildLayerTree(ArrayRef<SiteResult> sites) {
  auto parentOf = [](StringRef name) {
    return name.contains('.') ? name.rsplit('.').first : "";
  };
  // A layer becomes a node if it has sites, or more than one child.
  llvm::StringMap<int> branches;
  for (const SiteResult &site : sites) {
    bool isNew = !branches.contains(site.layer);
    branches[site.layer] += 2;
    for (StringRef name = site.layer; isNew && !name.empty();) {
      name = parentOf(name);
      isNew = branches[name]++ == 0;
    }
  }
  std::vector<LayerNode> nodes(1);
  llvm::StringMap<size_t> numbers;
  for (auto [number, site] : llvm::enumerate(sites)) {
    SmallVector<StringRef> path;
    for (StringRef name = site.layer; !name.empty(); name = parentOf(name))
      if (branches[name] > 1)
        path.push_back(name);
    size_t at = 0;
    nodes[at].allSites.push_back(number);
    for (StringRef name : llvm::reverse(path)) {
      auto [entry, isNew] = numbers.try_emplace(name, nodes.size());
      if (isNew) {
        nodes[at].children.push_back(nodes.size());
        nodes.emplace_back().name = name;
      }
      at = entry->second;
      nodes[at].allSites.push_back(number);
    }
    nodes[at].sites.push_back(number);
  }
  return nodes;
}

} // namespace rp
