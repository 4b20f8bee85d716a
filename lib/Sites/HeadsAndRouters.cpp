// Uses dataflow to find heads and routers, which quantization usually skips.

#include "HeadsAndRouters.h"

using namespace mlir;

namespace rp {
namespace {

DenseSet<Value> dependentsOf(ValueRange values,
                             function_ref<bool(Operation *)> passes) {
  DenseSet<Value> reached;
  spread(reached, llvm::to_vector(values), passes);
  return reached;
}

/// The floats that are computed from `value` before the next contraction.
DenseSet<Value> floatsAfter(Value value) {
  return dependentsOf(value, [](Operation *op) {
    return !isContraction(op) &&
           (op->getNumResults() != 1 || isa<QuantizeOp>(op) ||
            isFloat(elementOf(op->getResult(0))));
  });
}

/// The value that a layer was given. A quantized layer scales it before its
/// dot.
Value inputOf(OpOperand &use) {
  Value input = originOf(use.get());
  if (!use.get().getDefiningOp<DequantizeOp>())
    return input;
  for (Operation *op = input.getDefiningOp();
       op && op->getNumOperands() > 0 && hasMark(op, mark::inside) &&
       originLocOf(op) == originLocOf(use.getOwner());
       op = input.getDefiningOp())
    input = originOf(op->getOperand(0));
  return input;
}

/// Whether the op finds the positions of the largest floats, as top-k and
/// argmax do.
bool picksLargest(Operation *op) {
  if (isa<CompareOp>(op))
    return llvm::any_of(op->getOperands(),
                        [](Value x) {
                          auto reduce = originOf(x).getDefiningOp<ReduceOp>();
                          return reduce &&
                                 isa_and_present<MaximumOp>(
                                     getSoleCombiner(reduce.getBody()));
                        }) &&
           llvm::none_of(op->getOperands(),
                         [](Value x) { return bool(getSplatElement(x)); });
  return isa<TopKOp, SortOp>(op) ||
         (isa<ReduceOp>(op) && op->getNumResults() > 1);
}

class LayerClassifier {
public:
  LayerClassifier(ModuleOp module, const Roles &roles)
      : roles(roles), isPiece(hasMark(module, mark::piece)) {
    if (auto earlier =
            module->getAttrOfType<DenseI64ArrayAttr>(vocabulariesAttrName))
      vocabularies.insert_range(earlier.asArrayRef());
    // Position and token-type embeddings are added to the token embedding.
    // Among the tables that feed one sum, the largest gives the vocabulary
    // size.
    DenseMap<Value, int64_t> bySum;
    module.walk([&](GatherOp lookup) {
      Value table = lookup->getOperand(0);
      if (!roles.isFixed(table) || roles.isFixed(lookup->getOperand(1)) ||
          !isFloat(elementOf(table)) || rankOf(table) != 2)
        return;
      tables.insert(originOf(table));
      int64_t &rows = bySum[sumOf(lookup->getResult(0))];
      rows = std::max(rows, shapeOf(table)[0]);
    });
    vocabularies.insert_range(llvm::make_second_range(bySum));
    module.walk([&](Operation *op) { hasChoices |= picksLargest(op); });
  }

  /// Returns `mark::head`, `mark::router`, or an empty string for any other op.
  StringRef classify(Operation *op) const {
    if (!isLayer(op) || isa<ConvolutionOp>(op) || !isStatic(op))
      return {};
    bool isRight = roles.isFixed(op->getOperand(1));
    MatrixSizes sizes = MatrixSizes::of(op);
    int64_t outputs = isRight ? sizes.columns : sizes.rows;
    if ((tables.contains(originOf(op->getOperand(isRight))) ||
         vocabularies.contains(outputs)) &&
        !reachesLayer(op->getResult(0)))
      return mark::head;
    return isRouter(op, inputOf(op->getOpOperand(!isRight)), outputs)
               ? StringRef(mark::router)
               : StringRef();
  }

private:
  /// Follows `value` through additions, scaling, conversions, selects, reshapes
  /// and broadcasts, to the final sum that it is part of.
  static Value sumOf(Value value) {
    for (;;) {
      auto next = llvm::find_if(value.getUsers(), [&](Operation *user) {
        return isa<AddOp, ConvertOp, ReshapeOp, SelectOp, BroadcastInDimOp>(
                   user) ||
               (isa<MultiplyOp>(user) && getSplatElement(user->getOperand(1)));
      });
      if (next == value.user_end())
        return value;
      value = next->getResult(0);
    }
  }

  bool isLayer(Operation *op) const {
    return isContraction(op) && !roles.isBackward(op) && roles.hasWeight(op) &&
           !roles.isFixed(op->getResult(0));
  }

  /// Whether `value` reaches a layer without passing through another
  /// contraction.
  bool reachesLayer(Value value) const {
    return llvm::any_of(floatsAfter(value), [&](Value each) {
      return llvm::any_of(each.getUsers(),
                          [&](Operation *user) { return isLayer(user); });
    });
  }

  /// A router's scores choose among layers that take the same input as the
  /// router. A shared expert has a single score, which a sigmoid turns into its
  /// weight.
  bool isRouter(Operation *op, Value input, int64_t outputs) const {
    // The search follows the residual stream through all later layers.
    if (!hasChoices && outputs != 1)
      return false;
    SmallVector<Value> choices;
    for (Value score : floatsAfter(op->getResult(0)))
      for (Operation *user : score.getUsers())
        if (!roles.isBackward(user) &&
            (picksLargest(user) || (outputs == 1 && isa<LogisticOp>(user))))
          llvm::append_range(choices, user->getResults());
    if (choices.empty())
      return false;
    // The experts may be in a later piece of the program.
    if (isPiece && llvm::any_of(floatsAfter(input), [](Value x) {
          return llvm::any_of(x.getUsers(), llvm::IsaPred<func::ReturnOp>);
        }))
      return true;
    // The routing choice may select an expert's weights, so they need not be
    // fixed.
    SmallVector<Value> others;
    for (Value each : floatsAfter(input))
      for (Operation *user : each.getUsers())
        if (user != op && isContraction(user) && !roles.isBackward(user))
          others.push_back(user->getResult(0));
    auto isForward = [&](Operation *each) { return !roles.isBackward(each); };
    DenseSet<Value> chosen = dependentsOf(choices, isForward);
    return llvm::any_of(dependentsOf(others, isForward),
                        [&](Value x) { return chosen.contains(x); });
  }

  const Roles &roles;
  bool isPiece, hasChoices = false;
  DenseSet<Value> tables;
  DenseSet<int64_t> vocabularies;
};

} // namespace

llvm::MapVector<Operation *, StringRef> classifyLayers(ModuleOp module,
                                                       const Roles &roles) {
  LayerClassifier classifier(module, roles);
  llvm::MapVector<Operation *, StringRef> classes;
  std::map<Roles::Key, StringRef> forward;
  module.walk([&](ContractionOpInterface op) {
    StringRef found = classifier.classify(op);
    if (!roles.isBackward(op)) {
      // In a program without names, many layers may share one source line.
      auto [entry, isNew] = forward.try_emplace(Roles::keyOf(op), found);
      entry->second = entry->second == found ? found : "";
    } else if (auto known = forward.find(Roles::keyOf(op));
               known != forward.end()) {
      found = known->second;
    }
    for (StringRef name : {mark::head, mark::router})
      if (found == name || hasMark(op, name))
        classes[op] = name;
  });
  return classes;
}

SmallVector<std::pair<Operation *, StringRef>>
findHeadsAndRouters(ModuleOp module) {
  return llvm::to_vector(classifyLayers(module, Roles(module)));
}

} // namespace rp
