// Inlines the calls through which a front end repeats a layer.

#include "../Common/Calls.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {
namespace {

StringRef layerPathOf(Operation *op) {
  auto path = op->getAttrOfType<StringAttr>(layerAttrName);
  return path ? path.getValue() : "";
}

/// Moves the names that lie under one module's path to another's.
class Renamer {
public:
  Renamer(StringRef from, StringRef to) : from(from), to(to) {}

  void rename(Operation *op) {
    op->setLoc(moved(op->getLoc()));
    if (hasMark(op, originAttrName))
      op->setDiscardableAttr(originAttrName, moved(originLocOf(op)));
  }

private:
  LocationAttr moved(Location loc) {
    auto [place, isNew] = known.try_emplace(loc, loc);
    auto named = isNew ? dyn_cast<NameLoc>(loc) : nullptr;
    StringRef rest = named ? named.getName().getValue() : "";
    if (named && rest.consume_front(from) &&
        (rest.starts_with('.') || rest.starts_with('/')))
      place->second = NameLoc::get(StringAttr::get(loc.getContext(), to + rest),
                                   named.getChildLoc());
    return place->second;
  }

  StringRef from, to;
  DenseMap<Location, Location> known;
};

} // namespace

func::FuncOp layerCalledBy(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  if (!call || !call->hasAttr(layerAttrName))
    return nullptr;
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      call, call.getCalleeAttr());
  return callee && callee.isPrivate() && callee.getBody().hasOneBlock() &&
                 callee->hasAttr(layerAttrName) &&
                 !call->getParentOp()->hasAttr(layerAttrName)
             ? callee
             : nullptr;
}

void inlineLayers(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    for (auto call :
         llvm::make_early_inc_range(function.getOps<func::CallOp>()))
      if (func::FuncOp callee = layerCalledBy(call)) {
        Renamer renamer(layerPathOf(callee), layerPathOf(call));
        replaceWithBody(call, callee.front(),
                        [&](Operation *op) { renamer.rename(op); });
      }
  eraseUncalledLayers(module);
}

void eraseUncalledLayers(ModuleOp module) {
  DenseSet<StringRef> called;
  module.walk([&](func::CallOp call) { called.insert(call.getCallee()); });
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (function.isPrivate() && function->hasAttr(layerAttrName) &&
        !called.contains(function.getName()))
      function.erase();
}

} // namespace rp
