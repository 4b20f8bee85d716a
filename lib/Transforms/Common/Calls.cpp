// Ordering, inlining and copying the functions that calls reach.

#include "Calls.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Sites/Samplers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t maxInlinedOps = 2'000'000;
constexpr size_t maxCallDepth = 256;

bool isInlinable(func::FuncOp function) {
  return function && function.getBody().hasOneBlock();
}

/// Whether the function's ops run only where it is called.
bool isHelper(func::FuncOp function) {
  return isInlinable(function) && !function.isPublic();
}

} // namespace

void replaceWithBody(Operation *op, Block &body,
                     function_ref<void(Operation *)> adjust) {
  IRMapping mapping;
  mapping.map(body.getArguments(), op->getOperands());
  OpBuilder builder(op);
  for (Operation &inner : body.without_terminator())
    if (Operation *copy = builder.clone(inner, mapping); adjust)
      copy->walk(adjust);
  for (auto [result, returned] :
       llvm::zip(op->getResults(), body.getTerminator()->getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));
  op->erase();
}

void inlineCall(func::CallOp call, func::FuncOp callee) {
  replaceWithBody(call, callee.front(), [&](Operation *op) {
    if (takesMarks(op) &&
        (hasMark(call, originAttrName) || hasMark(op, originAttrName)))
      op->setDiscardableAttr(
          originAttrName,
          CallSiteLoc::get(originLocOf(op), originLocOf(call.getOperation())));
    op->setLoc(CallSiteLoc::get(op->getLoc(), call.getLoc()));
  });
}

LogicalResult CallGraph::add(func::FuncOp function) {
  return measure(function);
}

LogicalResult CallGraph::addAll() {
  return success(llvm::all_of(
      cast<ModuleOp>(symbols.getOp()).getOps<func::FuncOp>(),
      [&](func::FuncOp function) { return succeeded(add(function)); }));
}

FailureOr<int64_t> CallGraph::measure(func::FuncOp function) {
  if (auto known = sizes.find(function); known != sizes.end())
    return known->second;
  active.push_back(function);
  int64_t size = 0;
  WalkResult walked = function.walk([&](Operation *op) -> WalkResult {
    auto call = dyn_cast<func::CallOp>(op);
    FailureOr<int64_t> added = call && calleeOf(call) ? measureCallee(call) : 1;
    if (failed(added))
      return failure();
    size += *added;
    if (size > maxInlinedOps)
      return op->emitError("the program grows past ")
             << maxInlinedOps << " ops when its calls are inlined";
    return success();
  });
  active.pop_back();
  if (walked.wasInterrupted())
    return failure();
  order.push_back(function);
  return sizes[function] = size;
}

FailureOr<int64_t> CallGraph::measureCallee(func::CallOp call) {
  if (llvm::is_contained(active, calleeOf(call)))
    return call.emitError("the call of '")
           << call.getCallee() << "' is recursive, which rp does not support";
  if (active.size() >= maxCallDepth)
    return call.emitError("calls are nested more than ")
           << maxCallDepth << " deep";
  return measure(calleeOf(call));
}

void CallGraph::inlineAll() {
  for (func::FuncOp function : std::exchange(order, {})) {
    function.walk([&](func::CallOp call) {
      if (isInlinable(calleeOf(call)))
        inlineCall(call, calleeOf(call));
    });
    if (!function.isPublic() &&
        isSampler(function.getName(), function.getArgumentTypes()))
      function.getBody().walk([](Operation *op) {
        if (takesMarks(op))
          setMark(op, mark::sampler);
      });
  }
  for (func::FuncOp function :
       llvm::to_vector(cast<ModuleOp>(symbols.getOp()).getOps<func::FuncOp>()))
    if (isHelper(function))
      symbols.erase(function);
}

void CallGraph::separateCalls() {
  DenseSet<Operation *> claimed;
  // Callers first, so that a function is copied before its own calls change.
  for (func::FuncOp function : llvm::reverse(order)) {
    SmallVector<func::FuncOp> versions{function};
    for (func::CallOp call : callsOfCopies.lookup(function))
      versions.push_back(calleeOf(call));
    for (func::FuncOp version : versions)
      version.walk([&](func::CallOp call) {
        func::FuncOp callee = calleeOf(call);
        if (!isInlinable(callee) ||
            (isHelper(callee) && claimed.insert(callee).second))
          return;
        func::FuncOp copy = callee.clone();
        copy.setPrivate();
        copy.setName(
            (callee.getName() + "_" + Twine(callsOfCopies[callee].size()))
                .str());
        call.setCallee(symbols.insert(copy, std::next(callee->getIterator())));
        callsOfCopies[callee].push_back(call);
      });
  }
}

void CallGraph::mergeCopies() {
  for (func::FuncOp function : order) {
    SmallVector<func::FuncOp> distinct{function};
    for (func::CallOp call : callsOfCopies.lookup(function)) {
      func::FuncOp copy = calleeOf(call);
      auto *same = llvm::find_if(distinct, [&](func::FuncOp other) {
        return OperationEquivalence::isRegionEquivalentTo(
            &copy.getBody(), &other.getBody(),
            OperationEquivalence::IgnoreLocations);
      });
      if (same == distinct.end()) {
        distinct.push_back(copy);
        continue;
      }
      call.setCallee(same->getName());
      symbols.erase(copy);
    }
  }
  callsOfCopies.clear();
}

} // namespace rp
