// Finds attention's keys and values, and their layout in a KV cache.

#include "KeysAndValues.h"

#include "rp/Sites/Sites.h"

using namespace mlir;

namespace rp {
namespace {

/// A dimension of a value, identified by its row-major stride.
using Axis = std::pair<Value, int64_t>;

/// The dimension with this stride. If there are several, prefers one of size >
/// 1.
std::optional<int64_t> dimWithStride(Value x, int64_t stride) {
  std::optional<int64_t> found;
  for (auto [dim, own] : llvm::enumerate(stridesOf(shapeOf(x))))
    if (own == stride && (!found || shapeOf(x)[dim] > 1))
      found = static_cast<int64_t>(dim);
  return found;
}

/// Maps a dimension of the op's result to the operands that it reads element by
/// element.
SmallVector<Axis> axesBefore(Operation *op, int64_t stride) {
  Value result = op->getResult(0);
  std::optional<int64_t> dim = dimWithStride(result, stride);
  SmallVector<Axis> axes;
  for (Value operand : op->getOperands()) {
    Dims strides = stridesOf(shapeOf(operand));
    if (auto transpose = dyn_cast<TransposeOp>(op); transpose && dim)
      axes.emplace_back(operand, strides[transpose.getPermutation()[*dim]]);
    else if (isa<ConcatenateOp, SliceOp>(op) && dim)
      axes.emplace_back(operand, strides[*dim]);
    else if ((isPointwise(op) ||
              isa<ReshapeOp, BroadcastInDimOp, QuantizeOp, DequantizeOp>(op)) &&
             countOf(operand) == countOf(result))
      axes.emplace_back(operand, stride);
  }
  return axes;
}

/// If this dot operand is the softmax of another dot's result, returns that
/// result and the dimension of it that this dot sums over, and the exponential.
std::optional<std::pair<Axis, Operation *>> findScoresOf(OpOperand &use) {
  constexpr size_t mostSteps = 256;
  ArrayRef<int64_t> summed =
      summedDimsOf(use.getOwner(), use.getOperandNumber());
  if (summed.empty())
    return std::nullopt;
  // Each axis is paired with the exponential that the path to it passed, if
  // any.
  SetVector<std::pair<Axis, Operation *>> reached;
  reached.insert(
      {{use.get(), stridesOf(shapeOf(use.get()))[summed.back()]}, nullptr});
  for (size_t i = 0; i < reached.size() && i < mostSteps; ++i) {
    auto [axis, exponential] = reached[i];
    Operation *producer = axis.first.getDefiningOp();
    if (!producer || !isStatic(producer))
      continue;
    if (isContraction(producer) && !isa<ConvolutionOp>(producer) && exponential)
      return reached[i];
    for (Axis next : axesBefore(producer, axis.second))
      reached.insert({next, !exponential && isa<ExpOp, Exp2Op>(producer)
                                ? producer
                                : exponential});
  }
  return std::nullopt;
}

/// Whether the op is a conversion or a scaling inside a framework's attention
/// op. These leave each element in place.
bool widensOrScales(Operation *op) {
  return hasMark(op, mark::inside) &&
         (isa<ConvertOp>(op) ||
          (isa<MultiplyOp>(op) && (getSplatElement(op->getOperand(1)) ||
                                   countOf(originOf(op->getOperand(1))) == 1)));
}

/// The dimension of the op's first operand that becomes `dim` of its result.
std::optional<int64_t> dimBefore(Operation *op, int64_t dim) {
  if (widensOrScales(op))
    return dim;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return transpose.getPermutation()[dim];
  if (!isa<ReshapeOp, BroadcastInDimOp>(op))
    return std::nullopt;
  ArrayRef<int64_t> before = shapeOf(op->getOperand(0)),
                    after = shapeOf(op->getResult(0));
  auto broadcast = dyn_cast<BroadcastInDimOp>(op);
  for (int64_t own : llvm::reverse(sequence(std::ssize(before))))
    if (before[own] == after[dim] &&
        (broadcast ? broadcast.getBroadcastDimensions()[own] == dim
                   : stridesOf(before)[own] == stridesOf(after)[dim]))
      return own;
  return std::nullopt;
}

} // namespace

std::optional<KeysAndValues> findKeysAndValues(Operation *op) {
  if (isa<ConvolutionOp>(op) || !isStatic(op))
    return std::nullopt;
  for (unsigned side : {0, 1})
    if (auto found = findScoresOf(op->getOpOperand(side))) {
      auto [scores, exponential] = *found;
      Operation *earlier = scores.first.getDefiningOp();
      bool isRight = scores.second < MatrixSizes::of(earlier).columns ||
                     MatrixSizes::of(op).depth == 1;
      return KeysAndValues{&earlier->getOpOperand(isRight),
                           &op->getOpOperand(1 - side), exponential};
    }
  return std::nullopt;
}

std::optional<std::array<int64_t, 2>> cacheDimsOf(OpOperand &use,
                                                  bool sumsChannels) {
  DotDimensionsAttr dims = getDotDimensions(use.getOwner());
  ArrayRef<int64_t> summed =
      summedDimsOf(use.getOwner(), use.getOperandNumber());
  Dims kept = otherDims(rankOf(use.get()),
                        joined(summed, use.getOperandNumber()
                                           ? dims.getRhsBatchingDimensions()
                                           : dims.getLhsBatchingDimensions()));
  if (summed.empty() || kept.empty())
    return std::nullopt;
  return sumsChannels ? std::array{kept.back(), summed.back()}
                      : std::array{summed.back(), kept.back()};
}

Value roundAsCached(TensorBuilder &b, Value x, std::array<int64_t, 2> dims,
                    function_ref<Value(Value)> round) {
  // Collect the ops between the cache and `x`, last first. A reshape or
  // transpose counts only if another kind of step comes before it.
  SmallVector<Operation *> steps;
  size_t count = 0;
  std::array<int64_t, 2> reached = dims;
  for (Operation *op = x.getDefiningOp(); op;
       op = op->getOperand(0).getDefiningOp()) {
    std::optional<int64_t> tokens = dimBefore(op, reached[0]),
                           channels = dimBefore(op, reached[1]);
    if (!tokens || !channels || *tokens == *channels ||
        !isFloat(elementOf(op->getOperand(0))))
      break;
    steps.push_back(op);
    reached = {*tokens, *channels};
    if (!isa<ReshapeOp, TransposeOp>(op)) {
      count = steps.size();
      dims = reached;
      x = op->getOperand(0);
    }
  }

  Dims order = joined(otherDims(rankOf(x), dims), dims), back(order.size());
  for (auto [place, dim] : llvm::enumerate(order))
    back[dim] = static_cast<int64_t>(place);
  Value y =
      llvm::is_sorted(order)
          ? round(x)
          : b.make<TransposeOp>(round(b.make<TransposeOp>(x, order)), back);
  for (Operation *step : llvm::reverse(ArrayRef(steps).take_front(count))) {
    Operation *copy = b.clone(*step);
    copy->setOperand(0, y);
    y = copy->getResult(0);
  }
  return y;
}

} // namespace rp
