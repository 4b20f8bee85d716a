// Finds the shape of each value in a program with dynamic shapes, from first
// op to last.

#include "DynamicShapes.h"

#include "../../Common/Common.h"
#include "../../Solvers/Expansion.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {
namespace {

/// Each call gets a copy of its callee, so nested calls could multiply them
/// without bound.
constexpr int64_t mostResolvedOps = 1 << 22;

bool isDynamic(Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped && !shaped.hasStaticShape();
}

bool holdsDynamicShapes(Operation *root) {
  auto check = [](Operation *op) {
    bool found = llvm::any_of(op->getResultTypes(), isDynamic) ||
                 isDynamicOp(op->getName().getStringRef());
    for (Region &region : op->getRegions())
      found |= llvm::any_of(region.getArgumentTypes(), isDynamic);
    return WalkResult(failure(found));
  };
  return root->walk(check).wasInterrupted();
}

class ShapeResolver {
public:
  explicit ShapeResolver(ModuleOp module)
      : values(module), symbols(module),
        originals(module.getOps<func::FuncOp>()) {}

  LogicalResult run(func::FuncOp function, const EntryShapes &given) {
    entry = function;
    FailureOr<SmallVector<Dims>> shapes = shapesOfArguments(given);
    if (failed(shapes))
      return failure();
    for (auto [argument, shape] : llvm::zip(entry.getArguments(), *shapes))
      if (failed(setShape(argument, shape)))
        return failure();
    if (failed(resolve(entry)))
      return failure();
    // Nothing calls the private ones any more, and the others cannot run.
    for (func::FuncOp other : originals)
      if (other != entry &&
          (holdsDynamicShapes(other) || copied.contains(other)))
        other.erase();
    return success();
  }

private:
  FailureOr<SmallVector<Dims>> shapesOfArguments(const EntryShapes &given) {
    for (BlockArgument argument : entry.getArguments())
      if (!isa<RankedTensorType>(argument.getType()))
        return LogicalResult(emitError(argument.getLoc(), "argument ")
                             << argument.getArgNumber()
                             << " must be a tensor of a known rank");
    FailureOr<SmallVector<Dims>> found = SmallVector<Dims>();
    if (given.find && llvm::any_of(entry.front().getArgumentTypes(), isDynamic))
      found = given.find(entry.getBody());
    if (failed(found))
      return failure();
    SmallVector<Dims> shapes = std::move(*found);
    for (BlockArgument argument :
         entry.getArguments().drop_front(shapes.size()))
      for (auto [dim, size] :
           llvm::enumerate(shapes.emplace_back(shapeOf(argument))))
        if (ShapedType::isDynamic(size))
          size = values.addGiven(llvm::formatv("dimension {0} of input {1}",
                                               dim, argument.getArgNumber())
                                     .str());
    return shapes;
  }

  static LogicalResult setShape(Value x, ArrayRef<int64_t> shape) {
    auto type = dyn_cast<RankedTensorType>(x.getType());
    if (!type || failed(verifyCompatibleShape(type.getShape(), shape)))
      return emitError(x.getLoc(), "a value of type ")
             << x.getType() << " cannot have the shape [" << shape << "]";
    x.setType(type.clone(shape));
    return checkShape(x.getLoc(), shape);
  }

  /// Gives each of `to` the shape of its counterpart.
  static LogicalResult passShapes(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip(from, to))
      if (isDynamic(target.getType()) &&
          isa<RankedTensorType>(source.getType()) &&
          failed(setShape(target, shapeOf(source))))
        return failure();
    return success();
  }

  void passValues(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip(from, to))
      if (const SizeList *known = values.find(source);
          known && source.getType() == target.getType())
        values.set(target, *known);
  }

  static ValueRange returnedIn(Region &region) {
    return region.empty() || region.front().empty()
               ? ValueRange()
               : region.front().back().getOperands();
  }

  LogicalResult resolve(func::FuncOp function) {
    if (failed(resolve(function.getBody())))
      return failure();
    function.setFunctionType(FunctionType::get(
        function.getContext(), function.front().getArgumentTypes(),
        returnedIn(function.getBody()).getTypes()));
    return success();
  }

  LogicalResult resolve(Region &region) {
    for (Block &block : region)
      for (Operation &op : llvm::make_early_inc_range(block))
        if (failed(resolve(&op)))
          return failure();
    return success();
  }

  LogicalResult resolve(Operation *op) {
    if (++steps > mostResolvedOps)
      return op->emitError("the program has more than ")
             << mostResolvedOps << " ops once its calls are expanded";
    if (llvm::any_of(op->getOperandTypes(), isDynamic))
      return op->emitOpError("has an operand whose shape is not known yet");
    FailureOr<Operation *> made = makeStatic(op, values);
    if (failed(made))
      return failure();
    op = *made;
    if (auto call = dyn_cast<func::CallOp>(op))
      return resolveCall(call);
    if (auto call = dyn_cast<CustomCallOp>(op);
        call && call.getCallTargetNameAttr()) {
      if (call.getCallTargetName() == "shape_assertion")
        return takeAssertion(call);
      if (isExpandedCall(call.getCallTargetName()) && Sizes(op).isUsedBy(op))
        return op->emitOpError("cannot take a symbolic size; ")
               << adviceOnDynamicShapes();
    }
    for (Region &region : op->getRegions()) {
      if (isa<WhileOp, FusionOp>(op) &&
          failed(passShapes(op->getOperands(), region.getArguments())))
        return failure();
      if (isa<WhileOp>(op))
        passInvariants(op, region);
      if (failed(resolve(region)))
        return failure();
    }
    if (failed(stateShape(op)) || failed(inferShapes(op)))
      return failure();
    values.evaluate(op);
    return success();
  }

  void passInvariants(Operation *loop, Region &region) {
    Region &body = loop->getRegions().back();
    for (auto [first, own, before, after] :
         llvm::zip(loop->getOperands(), region.getArguments(),
                   body.getArguments(), returnedIn(body)))
      if (before == after)
        passValues(first, own);
  }

  LogicalResult resolveCall(func::CallOp call) {
    auto callee = call.getCalleeAttr()
                      ? symbols.lookup<func::FuncOp>(call.getCallee())
                      : nullptr;
    if (!callee || callee == entry || !callee.getBody().hasOneBlock() ||
        !callee.getFunctionTypeAttr() || depth == maxNesting)
      return call.emitOpError(
          "needs a callee that has one block, and is not recursive");
    copied.insert(callee);
    func::FuncOp copy = callee.clone();
    copy.setPrivate();
    copy.setName((callee.getName() + "_" + Twine(steps)).str());
    call.setCallee(symbols.insert(copy));
    if (failed(passShapes(call.getOperands(), copy.front().getArguments())))
      return failure();
    passValues(call.getOperands(), copy.front().getArguments());
    llvm::SaveAndRestore nested(depth, depth + 1);
    if (failed(resolve(copy)) ||
        failed(passShapes(returnedIn(copy.getBody()), call.getResults())))
      return failure();
    passValues(returnedIn(copy.getBody()), call.getResults());
    return success();
  }

  /// Checks a claim about the shapes, or makes it a condition on the sizes.
  LogicalResult takeAssertion(CustomCallOp call) {
    if (call->getNumOperands() == 0 || call->getNumResults() > 0)
      return call.emitOpError("needs a condition, and no results");
    const SizeList *answer = values.find(call->getOperand(0));
    if (answer ? *answer == SizeList{1} : require(call->getOperand(0))) {
      call.erase();
      return success();
    }
    auto text = call->getAttrOfType<StringAttr>("error_message");
    std::string message = text ? text.str() : "";
    for (auto [number, x] : llvm::enumerate(call->getOperands().drop_front()))
      if (const SizeList *known = values.find(x); known && known->size() == 1)
        if (std::optional<int64_t> value = known->front().constant())
          message = llvm::join(
              llvm::split(message, "{" + std::to_string(number) + "}"),
              std::to_string(*value));
    return emitError(call.getLoc(),
                     answer ? "the inputs do not fit the symbolic shapes: "
                            : "this claim about the shapes cannot be checked: ")
           << message;
  }

  bool require(Value condition) {
    auto compare = condition.getDefiningOp<CompareOp>();
    if (!compare || failed(compare->getName().verifyInvariants(compare)) ||
        countOf(condition) != 1 || !values.find(compare.getLhs()) ||
        !values.find(compare.getRhs()))
      return false;
    Extent gap = values.find(compare.getLhs())->front() -
                 values.find(compare.getRhs())->front();
    if (compare.getComparisonDirection() == Direction::GE)
      return values.requireNonNegative(gap);
    if (compare.getComparisonDirection() != Direction::EQ ||
        !values.requireNonNegative(gap) || !values.requireNonNegative(-gap))
      return false;
    // Equal sizes must have one stand-in. A whole slice changes only the type.
    for (BlockArgument argument : llvm::reverse(entry.getArguments()))
      for (int64_t size : llvm::reverse(shapeOf(argument)))
        if (values.solveFor(size, gap)) {
          retype(argument);
          return true;
        }
    return true;
  }

  void retype(BlockArgument argument) {
    auto shape = llvm::map_to_vector(shapeOf(argument), [&](int64_t size) {
      return values.numberOf(values.valueOf(size));
    });
    auto b = TensorBuilder(argument.getLoc(), argument.getContext());
    b.setInsertionPointToStart(argument.getOwner());
    auto slice =
        SliceOp::create(b, typeOf(argument).clone(shape), argument,
                        Dims(shape.size(), 0), shape, Dims(shape.size(), 1));
    slice->setAttr(shapeAttrName, b.getDenseI64ArrayAttr(shape));
    argument.replaceAllUsesExcept(slice, slice);
    if (Operation *old = std::exchange(retyped[argument], slice)) {
      old->replaceAllUsesWith(slice);
      old->erase();
    }
  }

  /// Sets `rp.shape` on an op that adds or compares symbolic sizes.
  LogicalResult stateShape(Operation *op) {
    if (!isa<ConcatenateOp, DynamicSliceOp, DynamicUpdateSliceOp, GatherOp,
             PadOp, SliceOp>(op) ||
        op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>))
      return success();
    Dims shape(shapeOf(op->getOperand(0))), involved;
    for (Value operand : op->getOperands())
      llvm::append_range(involved, shapeOf(operand));
    // Returns the values in an attribute that has one for each dimension.
    auto listIn = [&](StringRef name) {
      auto list = op->getAttrOfType<DenseI64ArrayAttr>(name);
      SizeList found(shape.size());
      for (auto [value, number] :
           llvm::zip(found, list ? list.asArrayRef() : ArrayRef<int64_t>())) {
        value = values.valueOf(number);
        involved.push_back(number);
      }
      return found;
    };
    SizeList starts = listIn("start_indices"), limits = listIn("limit_indices"),
             strides = listIn("strides"), low = listIn("edge_padding_low"),
             high = listIn("edge_padding_high"),
             between = listIn("interior_padding"),
             sizes = listIn("slice_sizes");
    if (!values.isSymbolic(involved))
      return success();
    auto joined = op->getAttrOfType<IntegerAttr>("dimension");
    for (auto [dim, size] : llvm::enumerate(shape)) {
      std::optional<Extent> value = values.valueOf(size);
      if (isa<SliceOp>(op))
        value = values.divide(limits[dim] - starts[dim] + strides[dim] - 1,
                              strides[dim]);
      else if (isa<DynamicSliceOp, GatherOp>(op))
        value = sizes[dim];
      else if (isa<PadOp>(op))
        value = low[dim] + *value + high[dim] + (*value - 1) * between[dim];
      else if (joined && joined.getValue() == dim)
        for (Value other : op->getOperands().drop_front())
          if (shapeOf(other).size() > dim)
            value = *value + values.valueOf(shapeOf(other)[dim]);
      if (!value)
        return op->emitOpError("needs fixed, positive strides");
      size = values.numberOf(*value);
    }
    op->setAttr(shapeAttrName, DenseI64ArrayAttr::get(op->getContext(), shape));
    return success();
  }

  static LogicalResult inferShapes(Operation *op) {
    if (llvm::none_of(op->getResultTypes(), isDynamic))
      return success();
    if (isPointwise(op) || isa<BitcastConvertOp>(op))
      for (Value operand : op->getOperands())
        for (Value result : op->getResults())
          if (auto type = dyn_cast<RankedTensorType>(result.getType());
              type && isa<RankedTensorType>(operand.getType()) &&
              rankOf(operand) > 0) {
            // A bitcast may add or drop a last dimension, which is static.
            Dims shape(type.getShape());
            for (auto [own, size] : llvm::zip(shape, shapeOf(operand)))
              own = ShapedType::isDynamic(own) ? size : own;
            result.setType(type.clone(shape));
          }
    if (llvm::none_of(op->getResultTypes(), isDynamic))
      return success();
    if (!op->hasTrait<Inferred>())
      return op->emitOpError("cannot have a dynamic shape; ")
             << adviceOnDynamicShapes();
    SmallVector<Type> declared(op->getResultTypes());
    if (failed(adoptInferredShapes(op)))
      return failure();
    for (auto [result, type] : llvm::zip(op->getResults(), declared)) {
      Dims shape(shapeOf(result));
      result.setType(type);
      if (failed(setShape(result, shape)))
        return failure();
    }
    return success();
  }

  SizeValues values;
  SymbolTable symbols;
  SmallVector<func::FuncOp> originals;
  DenseSet<Operation *> copied;
  func::FuncOp entry;
  DenseMap<Value, Operation *> retyped;
  int64_t steps = 0, depth = 0;
};

} // namespace

bool hasDynamicShapes(ModuleOp module) { return holdsDynamicShapes(module); }

LogicalResult resolveShapes(ModuleOp module, const EntryShapes &entry) {
  // A symbol table needs names that are valid and differ.
  if (failed(mlir::detail::verifySymbolTable(module)))
    return failure();
  auto function = module.lookupSymbol<func::FuncOp>(entry.name);
  if (!function || !function.getBody().hasOneBlock())
    return emitError(module.getLoc(), "the program has dynamic shapes, and so "
                                      "needs an entry function '")
           << entry.name << "' of one block";
  return ShapeResolver(module).run(function, entry);
}

} // namespace rp
