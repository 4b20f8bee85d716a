// Finds a site's name, layer and source line in the user's code.

#include "SiteLocations.h"

#include "../Metrics/Statistics.h"
#include "rp/Sites/Masks.h"

using namespace mlir;

namespace rp {
namespace {

struct Source {
  std::string text;
  /// A framework nests its source line in a named location. A bare line refers
  /// to the program's text.
  bool isNamed = false;
};

bool isLibrary(StringRef path) {
  return path.contains("site-packages") || path.contains("dist-packages");
}

Source sourceAt(Location loc) {
  Source source;
  loc->walk([&](Location part) {
    auto file = part->findInstanceOf<FileLineColRange>();
    if (file && (isa<NameLoc>(part) || source.text.empty()) &&
        !isLibrary(file.getFilename()))
      source = {
          (file.getFilename().getValue() + ":" + Twine(file.getStartLine()))
              .str(),
          isa<NameLoc>(part)};
    return source.isNamed ? WalkResult::interrupt() : WalkResult::advance();
  });
  return source;
}

Operation *firstUserOf(Value value) {
  if (value.use_empty())
    return nullptr;
  auto stepOf = [&](Operation *user) {
    return value.getParentBlock()->findAncestorOpInBlock(*user);
  };
  return *llvm::min_element(value.getUsers(), [&](Operation *a, Operation *b) {
    return stepOf(a)->isBeforeInBlock(stepOf(b));
  });
}

} // namespace

std::string nameOf(const Site &site) {
  auto name = site.getLoc()->findInstanceOf<NameLoc>();
  return name ? name.getName().str() : "";
}

std::string sourceOf(const Site &site) {
  // JAX gives a constant no location, or that of the call of the whole
  // function.
  for (Operation *op = site.op; isa_and_present<ConstantOp>(site.op) &&
                                (op = firstUserOf(op->getResult(0)));) {
    if (Source source = sourceAt(op->getLoc()); source.isNamed)
      return source.text;
    if (!isa<BroadcastInDimOp, ReshapeOp, ConvertOp>(op))
      break;
  }
  return sourceAt(site.getLoc()).text;
}

std::string owningLayerOf(const PlannedSite &planned) {
  const Site &site = planned.site;
  if (site.kind != Site::Kind::Value || (site.op && !isa<ConstantOp>(site.op)))
    return planned.layer;
  for (Operation *user = firstUserOf(site.value); user;
       user = firstUserOf(user->getResult(0))) {
    if (std::string layer = layerOf(user); !layer.empty())
      return layer;
    if (!isView(user) && !isa<ConvertOp>(user))
      break;
  }
  return "";
}

std::vector<MaskResult> describeMasks(func::FuncOp function,
                                      ArrayRef<ArrayView> inputs) {
  Masks masks = Masks::of(function->getParentOfType<ModuleOp>());
  std::vector<MaskResult> found;
  auto add = [&](Value value, double least) {
    Site site{Site::Kind::Value, value, value.getDefiningOp()};
    found.push_back({least, nameOf(site), sourceOf(site)});
  };
  for (Value argument : masks.arguments) {
    const ArrayView &values =
        inputs[cast<BlockArgument>(argument).getArgNumber()];
    ElementStatistics seen = elementStatisticsOf(values, values);
    double least = seen.first[ElementStatistics::SharedInfinity] >= 0
                       ? -HUGE_VAL
                       : seen.least;
    if (least <= masks.floors.lookup(argument))
      add(argument, least);
  }
  for (auto [constant, least] : masks.constants)
    if (!masks.starts.contains(constant))
      add(constant, least);
  return found;
}

} // namespace rp
