// Follows the axes of attention's scores through ops that rearrange tensors.

#include "rp/Dialect/RP/Axes.h"

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Dialect/RP/Sizes.h"

using namespace mlir;

namespace rp {
namespace {

/// A dimension whose positions the op mixes.
constexpr int64_t mixed = -1;

/// A number for each dimension of a dot's operand or result, as in an einsum.
Dims loopsOfDot(Operation *op, unsigned which) {
  DotDimensionsAttr dims = getDotDimensions(op);
  int64_t rank = rankOf(op->getResult(0));
  if (which == theResult || (which > 1 && !hasScales(op)))
    return sequence(which == theResult ? rank : rankOf(op->getOperand(which)));
  // Operands 2 to 5 are the scales and zero points of alternate sides.
  unsigned side = which % 2;
  ArrayRef<int64_t> batch = side ? dims.getRhsBatchingDimensions()
                                 : dims.getLhsBatchingDimensions(),
                    summed = summedDimsOf(op, side);
  Dims loops(rankOf(op->getOperand(side))),
      free = otherDims(std::ssize(loops), batch, summed);
  for (auto [own, first] :
       {std::pair{batch, int64_t{0}},
        {free, side ? rank - std::ssize(free) : std::ssize(batch)},
        {summed, rank}})
    for (int64_t dim : own)
      loops[dim] = first++;
  return loops;
}

/// The same for any op that `carry` knows.
std::optional<Dims> loopsOf(Operation *op, unsigned which) {
  if (isa<DotOp, DotGeneralOp>(op))
    return loopsOfDot(op, which);
  Value result = op->getResult(0);
  Dims same =
      sequence(rankOf(which == theResult ? result : op->getOperand(which)));
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return which == theResult ? Dims(transpose.getPermutation()) : same;
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(op))
    return which == theResult ? same : Dims(broadcast.getBroadcastDimensions());
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return which == theResult
               ? otherDims(rankOf(op->getOperand(0)), reduce.getDimensions())
               : same;
  if (isa<SliceOp>(op)) {
    for (auto [loop, before, after] :
         llvm::zip(same, shapeOf(op->getOperand(0)), shapeOf(result)))
      loop = before == after ? loop : mixed;
    return same;
  }
  // A format that is an operand has a shape of its own.
  auto round = dyn_cast<RoundOp>(op);
  if (round && which != theResult &&
      op->getOperand(which) == round.getFormatOperand())
    return Dims(same.size(), mixed);
  if (isa<DequantizeOp, QuantizeOp>(op) || isPointwise(op))
    return same;
  return std::nullopt;
}

/// If this operand has an element for each group of codes, the groups.
Dims groupsOfOperand(Operation *op, unsigned which) {
  if (which == theResult)
    return {};
  if (auto dequantize = dyn_cast<DequantizeOp>(op); dequantize && which > 0)
    return Dims(dequantize.getGroups());
  return hasScales(op) && which > 1 ? Quantized::ofOperand(op, which % 2).groups
                                    : Dims();
}

/// The permutation that brings the dimensions of each of `axes` together.
Dims orderOf(ArrayRef<Digit> dims, ArrayRef<ScoreAxis> axes) {
  Dims order = sequence(std::ssize(dims));
  std::ranges::sort(order, {}, [&](int64_t dim) {
    const Digit &digit = dims[dim];
    return std::tuple(digit.weight ? llvm::find(axes, digit.axis) : axes.end(),
                      -digit.weight, dim);
  });
  return order;
}

SmallVector<Digit> exposeAxes(const Digits &digits, ArrayRef<ScoreAxis> axes,
                              int64_t count) {
  return exposeDigits(llvm::filter_to_vector(digits.list(),
                                             [&](const Digit &digit) {
                                               return llvm::is_contained(
                                                   axes, digit.axis);
                                             }),
                      count);
}

Dims extentsOf(ArrayRef<Digit> dims) {
  return llvm::map_to_vector<6>(
      dims, [](const Digit &digit) { return digit.extent; });
}

} // namespace

void Digits::add(ScoreAxis axis, ArrayRef<int64_t> shape,
                 ArrayRef<int64_t> dims) {
  Dims strides = stridesOf(shape);
  for (auto [dim, weight] : llvm::zip(dims, stridesOf(pick(shape, dims))))
    add({axis, weight, shape[dim], strides[dim]});
}

void Digits::add(Digit digit) {
  if (digit.extent == 1)
    return;
  auto follows = [](const Digit &outer, const Digit &inner) {
    return outer.axis == inner.axis &&
           outer.weight == inner.weight * inner.extent &&
           outer.stride == inner.stride * inner.extent;
  };
  for (Digit &other : digits)
    if (follows(other, digit) || follows(digit, other)) {
      Digit merged = follows(other, digit) ? digit : other;
      merged.extent = digit.extent * other.extent;
      digits.erase(&other);
      return add(merged);
    }
  digits.push_back(digit);
  std::ranges::sort(digits, {}, [](const Digit &each) {
    return std::pair(each.axis, -each.weight);
  });
}

int64_t Digits::extentOf(ScoreAxis axis) const {
  int64_t extent = 1;
  for (const Digit &digit : digits)
    extent *= digit.axis == axis ? digit.extent : 1;
  return extent;
}

bool Digits::isMadeOf(ScoreAxis axis, ArrayRef<int64_t> shape,
                      ArrayRef<int64_t> dims) const {
  Digits wanted;
  wanted.add(axis, shape, dims);
  return llvm::equal(wanted.digits,
                     llvm::make_filter_range(digits, [&](const Digit &digit) {
                       return digit.axis == axis;
                     }));
}

std::optional<SmallVector<SmallVector<Digit, 1>>>
Digits::byDimension(ArrayRef<int64_t> shape) const {
  SmallVector<SmallVector<Digit, 1>> all(shape.size());
  for (auto [own, size, step] : llvm::zip(all, shape, stridesOf(shape)))
    for (auto [axis, weight, extent, stride] : digits) {
      int64_t low = std::max(stride, step),
              high = std::min(stride * extent, step * size);
      if (low >= high)
        continue;
      if (low % stride != 0 || low % step != 0 || high % low != 0 ||
          stride * extent % high != 0 || step * size % high != 0)
        return std::nullopt;
      own.push_back({axis, weight * (low / stride), high / low, low});
    }
  return all;
}

std::optional<Digits> carry(Operation *op, unsigned from, unsigned to,
                            const Digits &digits) {
  if (isa<ReshapeOp>(op))
    return digits;
  if (op->getNumResults() == 0 || op->hasAttr(shapeAttrName))
    return std::nullopt;
  auto shapeAt = [&](unsigned which) {
    return shapeOf(which == theResult ? op->getResult(0)
                                      : op->getOperand(which));
  };
  ArrayRef<int64_t> source = shapeAt(from), target = shapeAt(to);
  std::optional<Dims> before = loopsOf(op, from), after = loopsOf(op, to);
  auto inDims = digits.byDimension(source);
  if (!before || !after || !inDims)
    return std::nullopt;
  Dims groups = groupsOfOperand(op, to), strides = stridesOf(target);
  Digits carried;
  for (auto [own, loop, size, step] :
       llvm::zip(*inDims, *before, source, stridesOf(source)))
    for (Digit digit : own) {
      if (loop == mixed)
        return std::nullopt;
      size_t dim = llvm::find(*after, loop) - after->begin();
      if (dim == target.size() || target[dim] == 1)
        continue;
      digit.stride = digit.stride / step * strides[dim];
      if (target[dim] != size) {
        if (groups.empty() || digit.extent != size)
          return std::nullopt;
        digit.weight *= groups[dim];
        digit.extent = target[dim];
      }
      carried.add(digit);
    }
  return carried;
}

SmallVector<Digit> exposeDigits(ArrayRef<Digit> digits, int64_t count) {
  SmallVector<Digit> sorted(digits), dims;
  std::ranges::sort(sorted, std::greater(), &Digit::stride);
  auto addRest = [&](int64_t stride) {
    if (count > stride)
      dims.push_back({{}, 0, count / stride, stride});
  };
  for (const Digit &digit : sorted) {
    addRest(digit.stride * digit.extent);
    dims.push_back(digit);
    count = digit.stride;
  }
  addRest(1);
  return dims;
}

Value arrange(TensorBuilder &b, Value x, const Digits &digits,
              ArrayRef<ScoreAxis> axes) {
  SmallVector<Digit> dims = exposeAxes(digits, axes, countOf(x));
  Dims shape = llvm::map_to_vector<6>(
      axes, [&](ScoreAxis axis) { return digits.extentOf(axis); });
  shape.push_back(countOf(x) / product(shape));
  Dims order = orderOf(dims, axes);
  if (!llvm::is_sorted(order))
    x = b.make<TransposeOp>(b.reshape(x, extentsOf(dims)), order);
  return b.reshape(x, shape);
}

Value rearrange(TensorBuilder &b, Value arranged, ArrayRef<int64_t> shape,
                const Digits &digits, ArrayRef<ScoreAxis> axes) {
  SmallVector<Digit> dims = exposeAxes(digits, axes, product(shape));
  Dims order = orderOf(dims, axes), back(order.size());
  for (auto [place, dim] : llvm::enumerate(order))
    back[dim] = static_cast<int64_t>(place);
  if (!llvm::is_sorted(order))
    arranged = b.make<TransposeOp>(
        b.reshape(arranged, pick(extentsOf(dims), order)), back);
  return b.reshape(arranged, shape);
}

Digits digitsOfScores(Operation *dot, unsigned rowSide) {
  ArrayRef<int64_t> shape = shapeOf(dot->getResult(0));
  int64_t batch = std::ssize(getDotDimensions(dot).getLhsBatchingDimensions()),
          left = rankOf(dot->getOperand(0)) - std::ssize(summedDimsOf(dot, 0));
  Dims free[] = {sequence(left - batch, batch),
                 sequence(std::ssize(shape) - left, left)},
       &groups = free[rowSide];
  Digits digits;
  digits.add(ScoreAxis::Heads, shape, sequence(batch));
  digits.add(ScoreAxis::Columns, shape, free[1 - rowSide]);
  // Any of these dimensions could be the rows. The longest gives the most work
  // to a block of them.
  if (const int64_t *rows = std::ranges::max_element(
          groups, {}, [&](int64_t dim) { return shape[dim]; });
      rows != groups.end()) {
    digits.add(ScoreAxis::Rows, shape, *rows);
    groups.erase(rows);
  }
  digits.add(ScoreAxis::Groups, shape, groups);
  return digits;
}

} // namespace rp
