// Reverse-mode differentiation of the ops that language models are made of.

#include "Gradients.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Inputs.h"

#include <numbers>

using namespace mlir;
using namespace rp::algorithms;

namespace rp {
namespace {

/// Orders the dimensions of `x`, whose dimension i belongs at `places[i]`.
Tensor moveTo(const Tensor &x, ArrayRef<int64_t> places) {
  Dims order = sequence(std::ssize(places));
  std::ranges::sort(order, {}, [&](int64_t dim) { return places[dim]; });
  return x.permute(order);
}

/// Adds `updates` into zeros of this shape.
Tensor scatterSum(ArrayRef<int64_t> shape, Value indices, const Tensor &updates,
                  ScatterDimensionsAttr dims) {
  Value zeros = updates.zeros(shape).re;
  TensorBuilder &b = updates.steps->here();
  auto op = ScatterOp::create(b, zeros.getType(), zeros, indices, updates.re,
                              dims, BoolAttr(), BoolAttr());
  b.addCombiner(op->getRegion(0), AddOp::getOperationName(),
                scalarOf(b.getF32Type()));
  return {*updates.steps, op->getResult(0)};
}

} // namespace

Tensor Gradients::tensor(Value value) const {
  return Tensor(steps, value).convert(steps.getF32Type());
}

void Gradients::add(Value value, const Tensor &gradient) {
  Tensor whole = gradient.to(shapeOf(value));
  gradients[value] = (of(value) ? tensor(of(value)) + whole : whole).re;
}

std::optional<Tensor> Gradients::ofElementwise(OpOperand &use,
                                               const Tensor &g) const {
  Operation *op = use.getOwner();
  unsigned side = use.getOperandNumber();
  if (isa<AddOp, ConvertOp, CopyOp, RoundingOpInterface>(op))
    return g;
  if (isa<NegateOp, SubtractOp>(op))
    return side + 1 == op->getNumOperands() ? -g : g;
  if (isa<SelectOp>(op)) {
    Tensor condition(steps, op->getOperand(0));
    return select(side == 1 ? condition : ~condition, g, 0);
  }
  if (!isPointwise(op) || shapeOf(use.get()) != g.shape())
    return std::nullopt;
  Tensor x = tensor(use.get()), y = tensor(op->getResult(0));
  auto operand = [&](unsigned i) { return tensor(op->getOperand(i)); };
  if (isa<MultiplyOp, FmaOp>(op))
    return side == 2 ? g : g * operand(1 - side);
  if (isa<DivideOp>(op))
    return side == 0 ? g / operand(1) : -g * y / x;
  if (isa<MaximumOp, MinimumOp, ClampOp>(op))
    return select(x == y, g, 0);
  if (isa<PowerOp>(op) && side == 0)
    return g * operand(1) * apply<PowerOp>({x, operand(1) - 1});
  if (isa<ErfOp, ErfcOp>(op))
    return g * apply<ExpOp>(-(x * x)) *
           ((isa<ErfOp>(op) ? 2 : -2) * std::numbers::inv_sqrtpi);
  using Rule = std::optional<Tensor>;
  return llvm::TypeSwitch<Operation *, Rule>(op)
      .Case([&](AbsOp) { return select(x < 0, -g, g); })
      .Case([&](CosineOp) { return -g * apply<SineOp>(x); })
      .Case([&](ExpOp) { return g * y; })
      .Case([&](Expm1Op) { return g * (y + 1); })
      .Case([&](Log1pOp) { return g / (x + 1); })
      .Case([&](LogOp) { return g / x; })
      .Case([&](LogisticOp) { return g * y * (1 - y); })
      .Case([&](RsqrtOp) { return g * (y / x * -0.5); })
      .Case([&](SineOp) { return g * apply<CosineOp>(x); })
      .Case([&](SqrtOp) { return g / (y * 2); })
      .Case([&](SquareOp) { return g * x * 2; })
      .Case([&](TanhOp) { return g * (1 - y * y); })
      .Default(Rule());
}

std::optional<Tensor> Gradients::ofMove(OpOperand &use, const Tensor &g) const {
  Operation *op = use.getOwner();
  ArrayRef<int64_t> shape = shapeOf(use.get());
  if (isa<ReshapeOp>(op))
    return g.reshape(shape);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return moveTo(g, transpose.getPermutation());
  if (auto reverse = dyn_cast<ReverseOp>(op))
    return Tensor(steps,
                  steps.here().make<ReverseOp>(g.re, reverse.getDimensions()));
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(op)) {
    Dims kept;
    for (auto [dim, place] :
         llvm::enumerate(broadcast.getBroadcastDimensions()))
      if (shape[dim] != 1)
        kept.push_back(place);
    Dims summed = otherDims(std::ssize(g.shape()), kept);
    llvm::append_range(kept, summed);
    return (summed.empty() ? g : sum(g, summed)).permute(kept).reshape(shape);
  }
  if (auto join = dyn_cast<ConcatenateOp>(op)) {
    auto dim = static_cast<int64_t>(join.getDimension());
    int64_t start = 0;
    for (Value earlier : op->getOperands().take_front(use.getOperandNumber()))
      start += shapeOf(earlier)[dim];
    return g.slice(dim, start, start + shape[dim]);
  }
  if (auto slice = dyn_cast<SliceOp>(op)) {
    Dims high, interior;
    for (auto [size, taken, start, stride] : llvm::zip_equal(
             shape, g.shape(), slice.getStartIndices(), slice.getStrides())) {
      high.push_back(size - start -
                     std::max<int64_t>((taken - 1) * stride + 1, 0));
      interior.push_back(stride - 1);
    }
    Value zero = g.like(0).re;
    return Tensor(steps,
                  steps.here().make<PadOp>(g.re, zero, slice.getStartIndices(),
                                           high, interior));
  }
  if (auto pad = dyn_cast<PadOp>(op); pad && use.getOperandNumber() == 0) {
    auto negated = [](ArrayRef<int64_t> sizes) {
      return llvm::map_to_vector(sizes, std::negate());
    };
    Dims zeros(shape.size(), 0);
    Value zero = g.like(0).re, inner = steps.here().make<PadOp>(
                                   g.re, zero, negated(pad.getEdgePaddingLow()),
                                   negated(pad.getEdgePaddingHigh()), zeros);
    return Tensor(
        steps, steps.make<SliceOp>(
                   inner, zeros, shapeOf(inner),
                   llvm::map_to_vector(pad.getInteriorPadding(),
                                       [](int64_t gap) { return gap + 1; })));
  }
  return ofIndexed(use, g);
}

std::optional<Tensor> Gradients::ofIndexed(OpOperand &use,
                                           const Tensor &g) const {
  Operation *op = use.getOwner();
  ArrayRef<int64_t> shape = shapeOf(use.get());
  MLIRContext *context = op->getContext();
  if (auto gather = dyn_cast<GatherOp>(op)) {
    GatherDimensionsAttr dims = gather.getDimensionNumbers();
    return scatterSum(
        shape, gather.getStartIndices(), g,
        ScatterDimensionsAttr::get(
            context, dims.getOffsetDims(), dims.getCollapsedSliceDims(),
            dims.getOperandBatchingDims(), dims.getStartIndicesBatchingDims(),
            dims.getStartIndexMap(), dims.getIndexVectorDim()));
  }
  if (isa<TopKOp>(op)) {
    int64_t last = std::ssize(shape) - 1;
    return scatterSum(shape, op->getResult(1), g,
                      ScatterDimensionsAttr::get(context, {}, last,
                                                 sequence(last), sequence(last),
                                                 last, last + 1));
  }
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!scatter || op->getNumResults() != 1)
    return std::nullopt;
  Region &body = op->getRegion(0);
  bool overwrites = returnedBy(body)[0] == body.getArgument(1);
  if (!overwrites && !isa_and_present<AddOp>(getSoleCombiner(body)))
    return std::nullopt;
  ScatterDimensionsAttr dims = scatter.getScatterDimensionNumbers();
  ArrayRef<int64_t> updates = shapeOf(op->getOperand(2));
  Value indices = scatter.getScatterIndices();
  if (use.getOperandNumber() == 0)
    return overwrites ? select(scatterSum(g.shape(), indices,
                                          g.like(1).to(updates), dims) == 0,
                               g, 0)
                      : g;
  Dims sizes(g.shape().size(), 1), single(dims.getInsertedWindowDims());
  llvm::append_range(single, dims.getInputBatchingDims());
  for (auto [dim, window] : llvm::zip_equal(
           otherDims(std::ssize(sizes), single), dims.getUpdateWindowDims()))
    sizes[dim] = updates[window];
  return Tensor(
      steps,
      steps.here().make<GatherOp>(
          g.re, indices,
          GatherDimensionsAttr::get(
              context, dims.getUpdateWindowDims(), dims.getInsertedWindowDims(),
              dims.getInputBatchingDims(), dims.getScatterIndicesBatchingDims(),
              dims.getScatterDimsToOperandDims(), dims.getIndexVectorDim()),
          sizes, BoolAttr()));
}

std::optional<Tensor> Gradients::ofReduce(ReduceOp op, const Tensor &g) const {
  Operation *combiner = getSoleCombiner(op->getRegion(0));
  if (!isa_and_present<AddOp, MaximumOp, MinimumOp>(combiner))
    return std::nullopt;
  Dims shape(shapeOf(op->getOperand(0)));
  for (int64_t dim : op.getDimensions())
    shape[dim] = 1;
  if (isa<AddOp>(combiner))
    return g.reshape(shape);
  // Equal extremes share the gradient.
  Tensor isExtreme =
      (tensor(op->getOperand(0)) == tensor(op->getResult(0)).reshape(shape))
          .convert(g.partType());
  return isExtreme * (g.reshape(shape) /
                      max(sum(isExtreme, op.getDimensions()), g.like(1)));
}

Tensor Gradients::ofDot(OpOperand &use, const Tensor &g) const {
  Operation *op = use.getOwner();
  unsigned side = use.getOperandNumber(), other = 1 - side;
  DotDimensionsAttr dims = getDotDimensions(op);
  std::array batch{dims.getLhsBatchingDimensions(),
                   dims.getRhsBatchingDimensions()};
  std::array<Dims, 2> free;
  for (unsigned each : {0, 1}) {
    Dims bound(batch[each]);
    llvm::append_range(bound, summedDimsOf(op, each));
    free[each] = otherDims(rankOf(op->getOperand(each)), bound);
  }
  int64_t batched = std::ssize(batch[0]),
          first = batched + (other == 1 ? std::ssize(free[0]) : 0);
  Value partner = tensor(op->getOperand(other)).re;
  auto product = DotGeneralOp::create(
      steps.here(), g.re, partner,
      DotDimensionsAttr::get(
          op->getContext(), sequence(batched), batch[other],
          llvm::to_vector(llvm::seq(first, first + std::ssize(free[other]))),
          free[other]));
  // The product has the summed dimensions last, in the partner's order.
  Dims places(batch[side]), order = sequence(std::ssize(summedDimsOf(op, 0)));
  llvm::append_range(places, free[side]);
  std::ranges::sort(order, {},
                    [&](int64_t i) { return summedDimsOf(op, other)[i]; });
  for (int64_t i : order)
    places.push_back(summedDimsOf(op, side)[i]);
  return moveTo({steps, product}, places);
}

bool Gradients::passBack(Operation *op) {
  if (llvm::none_of(op->getResults(), [&](Value y) { return of(y); }) ||
      llvm::none_of(inputsOf(op), [&](Value x) { return active.contains(x); }))
    return true;
  if (isa<OptimizationBarrierOp>(op)) {
    for (auto [x, y] : llvm::zip_equal(op->getOperands(), op->getResults()))
      if (of(y))
        add(x, tensor(of(y)));
    return true;
  }
  if (isControlFlow(op) || !of(op->getResult(0)))
    return false;
  Tensor g = tensor(of(op->getResult(0)));
  for (OpOperand &use : op->getOpOperands()) {
    if (!active.contains(use.get()))
      continue;
    if (isComplex(elementOf(use.get())))
      return false;
    std::optional<Tensor> gradient;
    if (isa<DotOp, DotGeneralOp>(op) && !hasScales(op))
      gradient = ofDot(use, g);
    else if (isa<ReduceOp>(op) && op->getNumResults() == 1 &&
             use.getOperandNumber() == 0)
      gradient = ofReduce(cast<ReduceOp>(op), g);
    else if (gradient = ofMove(use, g); !gradient)
      gradient = ofElementwise(use, g);
    if (!gradient)
      return false;
    add(use.get(), *gradient);
  }
  return true;
}

} // namespace rp
