// Finds a model's blocks in the paths of its layers. A block is a numbered
// module whose siblings hold layers of the same names, and a layer's kind is
// its path within the innermost such block. So `layers.3.mlp.experts.17` is a
// block, while T5's `block.3.layer.1` is not: `layer.0` holds other layers.

#include "BlockGrids.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>
#include <set>

using namespace mlir;

namespace rp {
namespace {

/// A layer's path, cut after one of its numbered modules.
struct NumberedCut {
  /// The part before the cut with a star for each number, and those numbers.
  std::string container;
  std::vector<uint64_t> numbers;
  StringRef kind;
};

/// Returns the cuts from the outermost to the innermost. PyTorch numbers the
/// items of a list as `h.3`, and Flax as `h_3`.
std::vector<NumberedCut> cutsOf(StringRef path) {
  std::vector<NumberedCut> cuts;
  NumberedCut cut{"", {}, path};
  while (cut.kind.contains('.')) {
    auto [module, rest] = cut.kind.split('.');
    StringRef stem = module.rtrim("0123456789");
    uint64_t number = 0;
    cut.kind = rest;
    if (module.drop_front(stem.size()).getAsInteger(10, number)) {
      cut.container += module;
    } else {
      cut.container += (stem + "*").str();
      cut.numbers.push_back(number);
      cuts.push_back(cut);
    }
    cut.container += '.';
  }
  return cuts;
}

/// For each container, how many kinds of layer several of its children have.
std::map<std::string, int> countRepeatedKinds(ArrayRef<LayerChoice> layers) {
  std::map<std::pair<std::string, StringRef>, std::set<uint64_t>> children;
  for (const LayerChoice &layer : layers)
    for (const NumberedCut &cut : cutsOf(layer.layer))
      children[{cut.container, cut.kind}].insert(cut.numbers.back());
  std::map<std::string, int> counts;
  for (const auto &[key, numbers] : children)
    counts[key.first] += numbers.size() > 1;
  return counts;
}

using Stack = std::vector<std::pair<NumberedCut, const LayerChoice *>>;

/// The columns are in program order, except that a module's layers stay
/// together.
BlockGrid gridOf(const Stack &stack) {
  auto partsOf = [](StringRef kind) {
    return kind.contains('.') ? kind.rsplit('.') : std::pair(StringRef(), kind);
  };
  llvm::MapVector<StringRef, SetVector<StringRef>> kinds;
  for (const auto &[cut, layer] : stack)
    kinds[partsOf(cut.kind).first].insert(cut.kind);
  BlockGrid grid{stack.front().first.container};
  llvm::StringMap<size_t> columns;
  for (const auto &[module, members] : kinds) {
    grid.groups.push_back({module.str(), {}});
    for (StringRef kind : members) {
      grid.groups.back().layers.push_back(partsOf(kind).second.str());
      columns.try_emplace(kind, columns.size());
    }
  }
  std::map<std::vector<uint64_t>, std::vector<const LayerChoice *>> rows;
  for (const auto &[cut, layer] : stack)
    rows.try_emplace(cut.numbers, columns.size())
        .first->second[columns[cut.kind]] = layer;
  for (auto &[numbers, cells] : rows)
    grid.rows.push_back(
        {llvm::join(llvm::map_range(
                        numbers, [](uint64_t x) { return std::to_string(x); }),
                    ", "),
         std::move(cells)});
  return grid;
}

} // namespace

BlockGrids BlockGrids::of(ArrayRef<LayerChoice> layers) {
  std::map<std::string, int> repeatedKinds = countRepeatedKinds(layers);
  llvm::MapVector<std::string, Stack, std::map<std::string, unsigned>> stacks;
  std::set<std::tuple<std::string, std::vector<uint64_t>, StringRef>> taken;
  BlockGrids found;
  for (const LayerChoice &layer : layers) {
    // Within a block, numbered modules with a single layer each are columns.
    std::optional<NumberedCut> block;
    for (const NumberedCut &cut : cutsOf(layer.layer))
      if (repeatedKinds[cut.container] >= (block ? 2 : 1))
        block = cut;
    // `b1` and `b01` have the same number, but cannot share a cell.
    if (block &&
        taken.emplace(block->container, block->numbers, block->kind).second)
      stacks[block->container].emplace_back(*block, &layer);
    else
      found.others.push_back(&layer);
  }
  for (const auto &[path, stack] : stacks)
    found.grids.push_back(gridOf(stack));
  return found;
}

} // namespace rp
