// Replaces each tuple by its tensors. A token counts as an empty tuple.

#include "Common.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace rp {
namespace {

/// With type aliases, a short text can define a huge type.
constexpr int64_t maxTupleParts = 1 << 16;

SmallVector<Type> leavesOf(TypeRange types) {
  SmallVector<Type> leaves;
  for (Type type : types)
    if (auto tuple = dyn_cast<TupleType>(type))
      tuple.getFlattenedTypes(leaves);
    else
      leaves.push_back(type);
  return leaves;
}

bool hasTuple(TypeRange types) {
  return llvm::any_of(types, llvm::IsaPred<TupleType>);
}

LogicalResult checkSize(Location loc, TypeRange types) {
  SmallVector<std::pair<TupleType, int64_t>> pending;
  auto add = [&](TypeRange parts, int64_t depth) {
    for (Type part : parts)
      if (auto tuple = dyn_cast<TupleType>(part))
        pending.emplace_back(tuple, depth);
  };
  add(types, 1);
  for (int64_t parts = 0; !pending.empty();) {
    auto [tuple, depth] = pending.pop_back_val();
    parts += static_cast<int64_t>(tuple.size());
    if (depth > maxNesting || parts > maxTupleParts)
      return emitError(loc, "a tuple is nested more than ")
             << maxNesting << " deep, or has more than " << maxTupleParts
             << " parts";
    add(tuple.getTypes(), depth + 1);
  }
  return success();
}

class Flattener {
public:
  LogicalResult run(ModuleOp module) {
    if (failed(visit(module)))
      return failure();
    for (Operation *op : replaced)
      op->dropAllReferences();
    for (Operation *op : replaced)
      op->erase();
    for (Block *block : blocks)
      block->eraseArguments(
          [](BlockArgument x) { return isa<TupleType>(x.getType()); });
    return success();
  }

private:
  /// Maps each value of `old` to its consecutive values in `flat`.
  void assign(ValueRange old, ValueRange flat) {
    for (Value value : old) {
      size_t count = leavesOf(value.getType()).size();
      if (isa<TupleType>(value.getType()))
        leaves[value] = flat.take_front(count);
      else
        value.replaceAllUsesWith(flat.front());
      flat = flat.drop_front(count);
    }
  }

  LogicalResult flattenArguments(Block &block) {
    if (!hasTuple(block.getArgumentTypes()))
      return success();
    if (failed(
            checkSize(block.getParentOp()->getLoc(), block.getArgumentTypes())))
      return failure();
    for (BlockArgument x : llvm::to_vector(block.getArguments()))
      if (isa<TupleType>(x.getType())) {
        SmallVector<Value> &own = leaves[x];
        for (Type type : leavesOf(x.getType()))
          own.push_back(
              block.insertArgument(x.getArgNumber(), type, x.getLoc()));
      }
    blocks.push_back(&block);
    return success();
  }

  /// Each tensor keeps the attributes of the argument or result that held it.
  static LogicalResult flattenSignature(func::FuncOp function) {
    FunctionType type = function.getFunctionType();
    if (failed(checkSize(function.getLoc(), type.getInputs())) ||
        failed(checkSize(function.getLoc(), type.getResults())))
      return failure();
    auto spread = [&](ArrayAttr attributes, TypeRange types) {
      SmallVector<Attribute> all;
      for (auto [attribute, each] : llvm::zip(attributes, types))
        all.append(leavesOf(each).size(), attribute);
      return ArrayAttr::get(function.getContext(), all);
    };
    if (ArrayAttr attributes = function.getArgAttrsAttr())
      function.setArgAttrsAttr(spread(attributes, type.getInputs()));
    if (ArrayAttr attributes = function.getResAttrsAttr())
      function.setResAttrsAttr(spread(attributes, type.getResults()));
    function.setFunctionType(
        type.clone(leavesOf(type.getInputs()), leavesOf(type.getResults())));
    return success();
  }

  /// The flattened results of an op that only packs or unpacks tuples, or
  /// nullopt for any other op.
  static std::optional<ValueRange> passedOn(Operation *op, ValueRange flat) {
    StringRef name = op->getName().getStringRef();
    if (!isTupleOp(name))
      return std::nullopt;
    if (!name.ends_with(".get_tuple_element") || op->getNumOperands() != 1)
      return flat;
    auto tuple = dyn_cast<TupleType>(op->getOperand(0).getType());
    auto index =
        dyn_cast_if_present<IntegerAttr>(attributesOf(op).get("index"));
    if (!tuple || !index || index.getValue().uge(tuple.size()))
      return std::nullopt;
    size_t number = index.getValue().getZExtValue();
    return flat.slice(leavesOf(tuple.getTypes().take_front(number)).size(),
                      leavesOf(tuple.getType(number)).size());
  }

  LogicalResult flatten(Operation *&op) {
    if (failed(checkSize(op->getLoc(), op->getResultTypes())))
      return failure();
    SmallVector<Value> operands;
    for (Value x : op->getOperands()) {
      auto found = leaves.find(x);
      if (found != leaves.end())
        llvm::append_range(operands, found->second);
      else if (isa<TupleType>(x.getType()))
        return op->emitOpError("uses a tuple before it is made");
      else
        operands.push_back(x);
    }
    SmallVector<Type> types = leavesOf(op->getResultTypes());
    Operation *old = op;
    std::optional<ValueRange> flat = passedOn(op, operands);
    if (isTupleOp(op->getName().getStringRef())) {
      if (!flat || flat->getTypes() != TypeRange(types))
        return op->emitOpError(
            "has a result type that does not match its operands");
    } else {
      op = OpBuilder(old).insert(Operation::create(
          old->getLoc(), old->getName(), types, operands,
          old->getRawDictionaryAttrs(), old->getPropertiesStorage(),
          old->getSuccessors(), old->getNumRegions()));
      for (auto [from, to] : llvm::zip(old->getRegions(), op->getRegions()))
        to.takeBody(from);
      flat = op->getResults();
    }
    assign(old->getResults(), *flat);
    replaced.push_back(old);
    return success();
  }

  LogicalResult visit(Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op);
        function && function.getFunctionTypeAttr() &&
        failed(flattenSignature(function)))
      return failure();
    if ((hasTuple(op->getOperandTypes()) || hasTuple(op->getResultTypes())) &&
        failed(flatten(op)))
      return failure();
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        if (failed(flattenArguments(block)))
          return failure();
        for (Operation &inner : block)
          if (failed(visit(&inner)))
            return failure();
      }
    return success();
  }

  DenseMap<Value, SmallVector<Value>> leaves;
  SmallVector<Operation *> replaced;
  SmallVector<Block *> blocks;
};

} // namespace

bool isTupleOp(StringRef name) {
  return llvm::is_contained<StringRef>(
      {"after_all", "create_token", "get_tuple_element", "tuple"},
      name.split('.').second);
}

LogicalResult flattenTuples(ModuleOp module) { return Flattener().run(module); }

} // namespace rp
