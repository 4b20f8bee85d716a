// --rp-outline-layers: one function for each class of equal layers.
//
// Names only suggest where a layer begins and ends. Two layers share a function
// only if their ops are equal, so no name can change a result.

#include "../Common/Calls.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Names.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/KernelKinds.h"
#include "rp/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"

#include <deque>

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_OUTLINELAYERSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// The op's scope up to its first number, such as `model.layers.3`; or empty.
std::string numberedScopeOf(Location loc) {
  std::string scope = Scope::of(loc).name;
  for (StringRef word : llvm::split(scope, '.'))
    if (!word.empty() && llvm::all_of(word, llvm::isDigit))
      return scope.substr(0, word.end() - scope.data());
  return "";
}

/// Whether the op does the same wherever it stands, and however often it runs.
bool isMovable(Operation *op) {
  return isa_and_present<RPDialect>(op->getDialect()) &&
         op->getNumResults() > 0 && isMemoryEffectFree(op) &&
         !op->walk([](Operation *inner) {
              return WalkResult(failure(isStochastic(inner) ||
                                        inner->hasTrait<trait::Collective>()));
            }).wasInterrupted();
}

/// Whether the op holds data, which a function had better take as an argument.
bool isData(Operation *op) { return isa<ConstantOp>(op) && !isSource(op); }

struct Layer {
  /// In program order, once all are known.
  SmallVector<Operation *> ops;
  /// The call takes the place of this op.
  Operation *last = nullptr;
};

class LayerFinder {
public:
  LayerFinder(Block &body, size_t leastOps) : body(body) {
    findNamed(leastOps);
    if (layers.size() < 2) {
      layers.clear();
      return;
    }
    for (Operation &op : llvm::reverse(body))
      adopt(&op, soleReaderOf(&op));
    for (Operation &op : body)
      adopt(&op, soleWriterOf(&op));
    for (Operation &op : body)
      if (Layer *layer = owners.lookup(&op))
        layer->ops.push_back(&op);
  }

  std::deque<Layer> layers;

private:
  /// A layer reaches from the first op with its name to the last one, unless
  /// another layer's op comes between.
  void findNamed(size_t leastOps) {
    SmallVector<Operation *> run;
    size_t named = 0;
    auto endRun = [&] {
      run.resize(std::exchange(named, 0));
      if (run.size() >= std::max<size_t>(leastOps, 1) &&
          llvm::all_of(run, isMovable)) {
        layers.emplace_back().last = run.back();
        for (Operation *op : run)
          if (!isData(op))
            owners[op] = &layers.back();
      }
      run.clear();
    };
    std::string current, name;
    LocationAttr read;
    for (Operation &op : body.without_terminator()) {
      if (std::exchange(read, op.getLoc()) != op.getLoc())
        name = numberedScopeOf(op.getLoc());
      if (!name.empty() && name != current) {
        endRun();
        current = name;
      }
      if (!run.empty() || !name.empty())
        run.push_back(&op);
      if (!name.empty())
        named = run.size();
    }
    endRun();
  }

  /// Adds an op that has no scope to the layer, if there is one.
  void adopt(Operation *op, Layer *layer) {
    if (layer && !isData(op) && isMovable(op) &&
        Scope::of(op->getLoc()).name.empty())
      owners[op] = layer;
  }

  /// The one layer that reads the op, as one reads a weight's rounding.
  Layer *soleReaderOf(Operation *op) const {
    if (owners.contains(op) || op->use_empty())
      return nullptr;
    auto readers = llvm::map_range(op->getUsers(), [&](Operation *user) {
      return owners.lookup(body.findAncestorOpInBlock(*user));
    });
    return llvm::all_equal(readers) ? *readers.begin() : nullptr;
  }

  /// The one layer that the op reads, as the rounding of a returned cache does.
  Layer *soleWriterOf(Operation *op) const {
    if (owners.contains(op))
      return nullptr;
    Layer *writer = nullptr;
    for (Value input : inputsOf(op)) {
      Operation *producer = input.getDefiningOp();
      if (producer && isSource(producer))
        continue;
      Layer *own = owners.lookup(producer);
      if (!own || (writer && own != writer))
        return nullptr;
      writer = own;
    }
    return writer;
  }

  Block &body;
  DenseMap<Operation *, Layer *> owners;
};

/// Whether the op takes a few cheap steps from tensors that are much smaller,
/// as an attention mask does. `steps` bounds the search.
bool isExpansion(Operation *op, int &steps) {
  constexpr int64_t leastElements = 1 << 18, leastGrowth = 256;
  if (!op || op->getNumResults() != 1 || !isStatic(op) || --steps < 0)
    return false;
  int64_t count = countOf(op->getResult(0));
  return count >= leastElements &&
         (isSource(op) || isa<BroadcastInDimOp, ReshapeOp>(op) ||
          isCheap(op)) &&
         llvm::all_of(op->getOperands(), [&](Value x) {
           return countOf(x) * leastGrowth <= count ||
                  isExpansion(x.getDefiningOp(), steps);
         });
}

/// The views, decodings, sources and masks from outside that `members` read, in
/// program order. A kernel takes those in for free, so each layer gets a copy.
SmallVector<Operation *> findFreeOps(const SetVector<Operation *> &members) {
  constexpr int mostSteps = 128;
  SetVector<Operation *> reached(members);
  for (size_t i = 0; i < reached.size(); ++i)
    for (Value input : inputsOf(reached[i])) {
      Operation *op = input.getDefiningOp();
      int steps = mostSteps;
      if (op && !reached.contains(op) &&
          (isView(op) || isDecoding(op) || isSource(op) ||
           isExpansion(op, steps)))
        reached.insert(op);
    }
  auto free = llvm::to_vector(reached.getArrayRef().drop_front(members.size()));
  llvm::sort(free, std::mem_fn(&Operation::isBeforeInBlock));
  return free;
}

/// If the call gives the new value of an argument that its caller updates in
/// place, lets the callee do so.
void passOnUpdates(func::CallOp call, func::FuncOp callee) {
  auto caller = call->getParentOfType<func::FuncOp>();
  for (OpOperand &use : call->getOpOperands()) {
    auto argument = dyn_cast<BlockArgument>(use.get());
    auto number = argument ? caller.getArgAttrOfType<IntegerAttr>(
                                 argument.getArgNumber(), updatedAttrName)
                           : nullptr;
    if (!number || number.getValue().uge(caller.getNumResults()))
      continue;
    Value updated = caller.front().back().getOperand(number.getInt());
    if (updated.getDefiningOp() == call)
      callee.setArgAttr(use.getOperandNumber(), updatedAttrName,
                        Builder(call).getI64IntegerAttr(
                            cast<OpResult>(updated).getResultNumber()));
  }
}

/// Moves the layer's ops to a new function, which is in no module yet.
std::pair<func::CallOp, OwningOpRef<func::FuncOp>> outline(Layer &layer) {
  // The next layer may have taken a copy of a view.
  for (Operation *&op : llvm::reverse(layer.ops))
    if (op->use_empty() && op != layer.last)
      std::exchange(op, nullptr)->erase();
  llvm::erase(layer.ops, nullptr);
  SetVector<Operation *> members(llvm::from_range, layer.ops);
  SmallVector<Operation *> free = findFreeOps(members);

  Block *outer = layer.last->getBlock();
  Location loc = layer.last->getLoc();
  OpBuilder b(loc.getContext());
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(loc, "layer", b.getFunctionType({}, {}));
  function->setPrivate();
  Block *body = function->addEntryBlock();
  b.setInsertionPoint(layer.last);
  Operation *place = func::CallOp::create(b, loc, *function);
  b.setInsertionPointToEnd(body);
  IRMapping own;
  // A view of a member must follow it, so copies and members take turns.
  SmallVector<Operation *> all;
  std::ranges::merge(free, layer.ops, std::back_inserter(all),
                     std::mem_fn(&Operation::isBeforeInBlock));
  SmallVector<Value> inputs, results;
  for (Operation *op : all) {
    if (members.contains(op))
      op->moveBefore(body, body->end());
    else
      op = b.clone(*op, own);
    op->walk([&](Operation *each) {
      for (OpOperand &use : each->getOpOperands()) {
        if (use.get().getParentBlock() != outer)
          continue;
        if (!own.contains(use.get())) {
          inputs.push_back(use.get());
          own.map(use.get(), body->addArgument(use.get().getType(), loc));
        }
        use.set(own.lookup(use.get()));
      }
    });
  }
  auto isOutside = [&](OpOperand &use) {
    return !(*function)->isAncestor(use.getOwner());
  };
  for (Operation *op : layer.ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);
  func::ReturnOp::create(b, loc, results);
  function->setFunctionType(
      b.getFunctionType(ValueRange(inputs), ValueRange(results)));
  b.setInsertionPoint(place);
  auto call = func::CallOp::create(b, loc, *function, inputs);
  place->erase();
  for (auto [result, given] : llvm::zip_equal(results, call.getResults()))
    result.replaceUsesWithIf(given, isOutside);
  passOnUpdates(call, *function);
  return {call, std::move(function)};
}

/// Equal layers: their function, and its calls.
struct LayerClass {
  OwningOpRef<func::FuncOp> function;
  SmallVector<func::CallOp> calls;

  bool admits(func::FuncOp other) const {
    func::FuncOp own = *function;
    return own.getFunctionType() == other.getFunctionType() &&
           own.getArgAttrsAttr() == other.getArgAttrsAttr() &&
           OperationEquivalence::isRegionEquivalentTo(
               &own.getBody(), &other.getBody(),
               OperationEquivalence::IgnoreLocations);
  }
};

void outlineLayers(func::FuncOp caller, SymbolTable &symbols, size_t leastOps) {
  std::vector<LayerClass> classes;
  LayerFinder finder(caller.front(), leastOps);
  for (Layer &layer : llvm::reverse(finder.layers)) {
    auto [call, function] = outline(layer);
    auto same = llvm::find_if(classes, [&](const LayerClass &each) {
      return each.admits(*function);
    });
    if (same == classes.end())
      classes.push_back({std::move(function), {call}});
    else
      same->calls.push_back(call);
  }
  for (auto &[function, calls] : llvm::reverse(classes)) {
    if (calls.size() == 1) {
      replaceWithBody(calls[0], function->front());
      continue;
    }
    StringAttr name = symbols.insert(function.release(), caller->getIterator());
    for (func::CallOp call : calls)
      call.setCallee(name);
  }
}

struct OutlineLayersPass : impl::OutlineLayersPassBase<OutlineLayersPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.getBody().hasOneBlock())
        outlineLayers(function, symbols, leastOps);
  }
};

} // namespace
} // namespace rp
