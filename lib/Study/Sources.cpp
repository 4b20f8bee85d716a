// A site's name and line in the user's code.

#include "Sources.h"

using namespace mlir;

namespace rp {
namespace {

struct Source {
  std::string text;
  /// A framework puts its source line under a name; a bare one is the program
  /// text's.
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

Operation *firstUserOf(Operation *op) {
  if (op->use_empty())
    return nullptr;
  auto stepOf = [&](Operation *user) {
    return op->getBlock()->findAncestorOpInBlock(*user);
  };
  return *llvm::min_element(op->getUsers(), [&](Operation *a, Operation *b) {
    return stepOf(a)->isBeforeInBlock(stepOf(b));
  });
}

} // namespace

std::string nameOf(const Site &site) {
  auto name = site.getLoc()->findInstanceOf<NameLoc>();
  return name ? name.getName().str() : "";
}

std::string sourceOf(const Site &site) {
  // JAX gives a constant no place, or that of the whole function's call.
  for (Operation *op = site.op;
       isa_and_present<ConstantOp>(site.op) && (op = firstUserOf(op));) {
    if (Source source = sourceAt(op->getLoc()); source.isNamed)
      return source.text;
    if (!isa<BroadcastInDimOp, ReshapeOp, ConvertOp>(op))
      break;
  }
  return sourceAt(site.getLoc()).text;
}

} // namespace rp
