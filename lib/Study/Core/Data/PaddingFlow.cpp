// Follows a batch's padding through a program.

#include "PaddingFlow.h"

#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {
namespace {

Value allFlags(TensorBuilder &b, ArrayRef<int64_t> shape, bool isSet) {
  return b.splat(RankedTensorType::get(shape, b.getI1Type()),
                 b.getBoolAttr(isSet));
}

/// The shape with one element in each row.
Dims narrowed(ArrayRef<int64_t> shape) { return joined(shape.drop_back(), 1); }

/// Repeats each row's one flag along the row.
Value widen(TensorBuilder &b, Value ofRows, ArrayRef<int64_t> shape) {
  return b.broadcast(ofRows, shape, sequence(std::ssize(shape)));
}

/// Broadcasts flags, by way of one for each row if that is all they have.
Value spread(TensorBuilder &b, Value flags, ArrayRef<int64_t> shape,
             ArrayRef<int64_t> dims) {
  if (Value ofRows = flagsOfRows(flags))
    flags = ofRows;
  const int64_t *last = llvm::find(dims, std::ssize(shape) - 1);
  if (shape.empty() ||
      (last != dims.end() && shapeOf(flags)[last - dims.begin()] != 1))
    return b.broadcast(flags, shape, dims);
  return widen(b, b.broadcast(flags, narrowed(shape), dims), shape);
}

Value eitherFlag(TensorBuilder &b, Value first, Value second) {
  if (!first || !second)
    return first ? first : second;
  if (flagsOfRows(first) && flagsOfRows(second))
    return widen(b, b.make<OrOp>(flagsOfRows(first), flagsOfRows(second)),
                 shapeOf(first));
  return b.make<OrOp>(first, second);
}

Value allAlong(TensorBuilder &b, Value flags, Dims dims) {
  llvm::sort(dims);
  if (flagsOfRows(flags) && llvm::is_contained(dims, rankOf(flags) - 1))
    flags = flagsOfRows(flags);
  return dims.empty() ? flags
                      : b.reduce(AndOp::getOperationName(), flags,
                                 allFlags(b, {}, true), dims);
}

/// Whether the scatter's updates replace what was there.
bool overwrites(ScatterOp op) {
  Region &body = op->getRegion(0);
  return op->getNumResults() == 1 && returnedBy(body)[0] == body.getArgument(1);
}

/// The operands whose elements `op` only moves. It is empty for other ops.
SmallVector<unsigned> movedOperandsOf(Operation *op) {
  if (isa<ConcatenateOp>(op))
    return llvm::to_vector(llvm::seq(op->getNumOperands()));
  if (isa<DynamicUpdateSliceOp, PadOp>(op))
    return {0, 1};
  if (auto scatter = dyn_cast<ScatterOp>(op); scatter && overwrites(scatter))
    return {0, 2};
  if (isView(op) || isa<DynamicSliceOp, GatherOp, ReshapeOp, ReverseOp>(op))
    return {0};
  return {};
}

/// Applies a view to flags, if its result then has one flag for each row.
/// Otherwise this returns null.
Value viewRows(TensorBuilder &b, Operation *op, Value flags) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(op))
    return spread(b, flags, shape, broadcast.getBroadcastDimensions());
  Value ofRows = flagsOfRows(flags);
  if (ofRows && isa<ReshapeOp>(op) && !shape.empty() &&
      shape.back() == shapeOf(flags).back())
    return widen(b, b.reshape(ofRows, narrowed(shape)), shape);
  if (ofRows && isa<SliceOp>(op) &&
      shape.drop_back() == shapeOf(flags).drop_back())
    return widen(b, ofRows, shape);
  return nullptr;
}

} // namespace

Value flagsOfRows(Value flags) {
  auto op = flags.getDefiningOp<BroadcastInDimOp>();
  return op && rankOf(flags) > 0 && shapeOf(flags).back() > 1 &&
                 shapeOf(op.getOperand()) ==
                     ArrayRef(narrowed(shapeOf(flags))) &&
                 llvm::is_sorted(op.getBroadcastDimensions())
             ? op.getOperand()
             : Value();
}

void PaddingFlow::start(TensorBuilder &b, func::FuncOp source,
                        func::FuncOp target, const Padding &padding) {
  for (const auto &[number, dims, isPadding] : padding) {
    unsigned last = target.getNumArguments();
    (void)target.insertArgument(last, isPadding.type, nullptr, b.getLoc());
    Value argument = source.getArgument(number);
    flags[argument] = eitherFlag(
        b, of(argument),
        b.broadcast(target.getArgument(last), shapeOf(argument), dims));
  }
}

Value PaddingFlow::ofMove(TensorBuilder &b, Operation *op,
                          function_ref<Value(Value)> valueOf) const {
  SmallVector<unsigned> moved = movedOperandsOf(op);
  if (llvm::none_of(moved, [&](unsigned i) { return of(op->getOperand(i)); }))
    return {};
  if (Value viewed =
          isView(op) ? viewRows(b, op, of(op->getOperand(0))) : nullptr)
    return viewed;
  SmallVector<Value> operands;
  for (auto [number, x] : llvm::enumerate(op->getOperands()))
    operands.push_back(!llvm::is_contained(moved, number) ? valueOf(x)
                       : of(x) ? of(x)
                               : allFlags(b, shapeOf(x), false));
  // A gather clamps its indices, so it finds each row's one flag.
  if (auto gather = dyn_cast<GatherOp>(op);
      gather && flagsOfRows(operands[0]) &&
      gather.getSliceSizes().back() == 1 &&
      !llvm::is_contained(gather.getDimensionNumbers().getOperandBatchingDims(),
                          rankOf(operands[0]) - 1))
    operands[0] = flagsOfRows(operands[0]);
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(typeOf(op->getResult(0)).clone(b.getI1Type()));
  for (Region &region : copy->getRegions())
    for (Value argument : region.getArguments())
      argument.setType(scalarOf(b.getI1Type()));
  return copy->getResult(0);
}

Value PaddingFlow::ofDot(TensorBuilder &b, Operation *op) const {
  DotDimensionsAttr dims = getDotDimensions(op);
  Value found;
  int64_t next = std::ssize(dims.getLhsBatchingDimensions());
  for (unsigned side : {0, 1}) {
    Value x = op->getOperand(side);
    ArrayRef<int64_t> summed = summedDimsOf(op, side),
                      batch = side ? dims.getRhsBatchingDimensions()
                                   : dims.getLhsBatchingDimensions();
    Dims places;
    for (int64_t dim : otherDims(rankOf(x), summed))
      places.push_back(llvm::is_contained(batch, dim)
                           ? llvm::find(batch, dim) - batch.begin()
                           : next++);
    if (of(x))
      found = eitherFlag(b, found,
                         spread(b, allAlong(b, of(x), Dims(summed)),
                                shapeOf(op->getResult(0)), places));
  }
  return found;
}

/// An output is padding if its window holds no real input, so this counts them.
Value PaddingFlow::ofConvolution(TensorBuilder &b, ConvolutionOp op) const {
  Value input = of(op->getOperand(0));
  if (!input)
    return {};
  Type count = b.getI32Type();
  Operation *copy = b.plainContraction(
      op, b.convert(b.make<NotOp>(input), count),
      b.splat(typeOf(op->getOperand(1)).clone(count), b.getI32IntegerAttr(1)),
      count);
  copy->removeAttr(accumulateAttrName);
  return b.compare(Direction::EQ, copy->getResult(0),
                   b.integer(copy->getResult(0), 0));
}

void PaddingFlow::add(TensorBuilder &b, Operation *op,
                      function_ref<Value(Value)> valueOf) {
  if (op->getNumResults() == 0 ||
      llvm::none_of(op->getOperands(), [&](Value x) { return of(x); }))
    return;
  // A loop is assumed to keep the padding of its state.
  if (isa<WhileOp, OptimizationBarrierOp>(op)) {
    for (auto [number, x] : llvm::enumerate(op->getOperands())) {
      Value own = of(x);
      flags[op->getResult(number)] = own;
      for (Region &region : op->getRegions())
        flags[region.getArgument(number)] = own;
    }
    return;
  }
  Value first = op->getOperand(0), found;
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    found = ofConvolution(b, convolution);
  } else if (isContraction(op)) {
    found = ofDot(b, op);
  } else if (!movedOperandsOf(op).empty()) {
    found = ofMove(b, op, valueOf);
  } else if (auto reduce = dyn_cast<ReduceOp>(op); reduce && of(first)) {
    found = allAlong(b, of(first), Dims(reduce.getDimensions()));
  } else if (isa<TopKOp>(op)) {
    int64_t last = rankOf(first) - 1;
    found = b.broadcast(allAlong(b, of(first), {last}), shape, sequence(last));
  } else if (isa<ReduceWindowOp, ScatterOp>(op)) {
    found = shapeOf(first) == shape ? of(first) : Value();
  } else if (auto sort = dyn_cast<SortOp>(op); sort && of(first)) {
    int64_t rank = rankOf(first),
            dim = (static_cast<int64_t>(sort.getDimension()) + rank) % rank;
    found =
        b.broadcast(allAlong(b, of(first), {dim}), shape, otherDims(rank, dim));
  } else if (isPointwise(op) ||
             isa<CopyOp, DequantizeOp, QuantizeOp, RoundingOpInterface>(op)) {
    for (Value x : op->getOperands())
      if (shapeOf(x) == shape)
        found = eitherFlag(b, found, of(x));
  }
  // The elements that a padded index selects are padding.
  if (auto gather = dyn_cast<GatherOp>(op); gather && of(op->getOperand(1))) {
    Value indices = of(op->getOperand(1));
    GatherDimensionsAttr dims = gather.getDimensionNumbers();
    if (dims.getIndexVectorDim() < rankOf(indices))
      indices = allAlong(b, indices, {dims.getIndexVectorDim()});
    found =
        eitherFlag(b, found,
                   spread(b, indices, shape,
                          otherDims(std::ssize(shape), dims.getOffsetDims())));
  }
  for (Value result : op->getResults())
    if (!isa<QuantizeOp>(op) || shapeOf(result) == shape)
      flags[result] = found;
}

void PaddingFlow::addAll(func::FuncOp function, const Padding &padding) {
  if (padding.empty())
    return;
  SmallVector<Operation *> ops;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isControlFlow(op) ? WalkResult::advance() : WalkResult::skip();
  });
  TensorBuilder b(function.getLoc(), function.getContext());
  b.setInsertionPointToStart(&function.front());
  start(b, function, function, padding);
  for (Operation *op : ops) {
    b.setInsertionPoint(op);
    add(b, op, std::identity());
  }
}

Value PaddingFlow::blank(TensorBuilder &b, Value x, Value value) const {
  // An argument's site comes before the ops that build its flags, so move past
  // them.
  if (Operation *source = of(value) ? of(value).getDefiningOp() : nullptr;
      source && source->getBlock() == b.getInsertionBlock() &&
      !source->isBeforeInBlock(&*b.getInsertionPoint()))
    b.setInsertionPointAfter(source);
  return of(value)
             ? b.make<SelectOp>(
                   of(value), b.real(x, bitsOf(elementOf(x)) < 16 ? 0 : NAN), x)
             : x;
}

} // namespace rp
