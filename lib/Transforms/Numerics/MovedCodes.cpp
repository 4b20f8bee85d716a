// Moves codes and scales through the views between them and a contraction.

#include "MovedCodes.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Sites.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// The groups after a reshape. A run along a new dimension shares a scale if
/// it is within a run along an old dimension.
Dims reshaped(ArrayRef<int64_t> groups, ArrayRef<int64_t> from,
              ArrayRef<int64_t> to) {
  Dims result, strides = stridesOf(from);
  for (auto [size, stride] : llvm::zip(to, stridesOf(to))) {
    int64_t &extent = result.emplace_back(1);
    for (auto [run, length, step] : llvm::zip(groups, from, strides))
      if (length == size && step == stride)
        extent = run;
      else if (length % run == 0 && stride % step == 0 &&
               step * run % stride == 0)
        extent = std::max(extent, std::gcd(step * run / stride, size));
  }
  return result;
}

/// The groups of the op's result, from those of its operand.
Dims groupsAfter(Operation *op, const Dims &groups) {
  ArrayRef<int64_t> from = shapeOf(op->getOperand(0)),
                    to = shapeOf(op->getResult(0));
  Dims result(to);
  if (ArrayRef(groups) == from)
    return result;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return pick(groups, transpose.getPermutation());
  if (isa<ReshapeOp>(op))
    return reshaped(groups, from, to);
  auto broadcast = dyn_cast<BroadcastInDimOp>(op);
  for (auto [dim, extent] : llvm::enumerate(groups)) {
    int64_t &own =
        result[broadcast ? broadcast.getBroadcastDimensions()[dim] : dim];
    if (extent < from[dim])
      own = own == from[dim] ? extent : 1;
  }
  return result;
}

Value applyView(TensorBuilder &b, Operation *view, Value x) {
  Operation *copy = b.clone(*view);
  copy->setOperand(0, x);
  Value result = copy->getResult(0);
  result.setType(typeOf(result).clone(elementOf(x)));
  return result;
}

} // namespace

bool widens(Operation *op) {
  return isa_and_present<ConvertOp>(op) &&
         isFloat(elementOf(op->getOperand(0))) &&
         isFloat(elementOf(op->getResult(0))) &&
         bitsOf(elementOf(op->getOperand(0))) <
             bitsOf(elementOf(op->getResult(0)));
}

MovedOperand::MovedOperand(OpOperand &use) : use(use) {
  if (!isStatic(use.getOwner()) || countOf(use.get()) == 0)
    return;
  Operation *op = outsideLoops(use.get()).getDefiningOp();
  for (; op && isStatic(op);
       op = outsideLoops(op->getOperand(0)).getDefiningOp()) {
    if (isa<BroadcastInDimOp, DynamicSliceOp, ReshapeOp, SliceOp, TransposeOp>(
            op)) {
      views.insert(views.begin(), op);
    } else if (!widens(op) && !isa<CopyOp>(op)) {
      source = op;
      return;
    }
  }
}

Dims MovedOperand::move(Dims groups) const {
  for (Operation *view : views)
    groups = groupsAfter(view, groups);
  return groups;
}

Quantized MovedOperand::move(Quantized x) const {
  TensorBuilder b(use.getOwner());
  for (Operation *view : views) {
    Dims groups = groupsAfter(view, x.groups);
    auto moveEach = [&](Value each) {
      Dims counts = countGroups(shapeOf(view->getResult(0)), groups);
      if (countOf(each) == 1)
        return b.reshape(each, counts);
      if (auto transpose = dyn_cast<TransposeOp>(view))
        return b.make<TransposeOp>(each, transpose.getPermutation());
      // Take the first element of each new group.
      Value all = applyView(b, view, x.spread(b, each));
      return b.make<SliceOp>(all, Dims(groups.size(), 0), shapeOf(all), groups);
    };
    x = {applyView(b, view, x.codes), moveEach(x.scales),
         x.shifts ? moveEach(x.shifts) : Value(), groups};
  }
  return x;
}

bool MovedOperand::canScaleSums(ArrayRef<int64_t> groups) const {
  Dims extents = move(Dims(groups)), summed;
  if (auto convolution = dyn_cast<ConvolutionOp>(use.getOwner())) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    summed = use.getOperandNumber() == 0
                 ? Dims{dims.getInput()[1]}
                 : otherDims(std::ssize(extents), dims.getKernel()[1]);
  } else {
    summed = Dims(summedDimsOf(use.getOwner(), use.getOperandNumber()));
  }
  return product(pick(extents, summed)) > 1 ||
         product(pick(shapeOf(use.get()), summed)) == 1;
}

Operation *findMakerOfCodes(Value codes) {
  Operation *op = outsideLoops(codes).getDefiningOp();
  while (op && (isView(op) || isa<GatherOp>(op)))
    op = outsideLoops(op->getOperand(0)).getDefiningOp();
  return isa_and_present<QuantizeOp, UnpackOp>(op) ? op : nullptr;
}

Format formatOfCodes(Value codes) {
  Operation *maker = findMakerOfCodes(codes);
  if (auto format = dyn_cast_if_present<FormatAttr>(
          maker ? parseIfString(maker->getAttr("format")) : Attribute()))
    return maker->getNumResults() > 1 ? format.getValue().element()
                                      : format.getValue();
  Type type = elementOf(codes);
  if (isFloat(type))
    return formatOfType(type);
  return llvm::cantFail(Format::parse((isSigned(type) ? "int" : "uint") +
                                      std::to_string(bitsOf(type))));
}

DequantizeOp MovedOperand::findDequantize() const {
  auto op = dyn_cast_if_present<DequantizeOp>(source);
  if (!op || !canScaleSums(op.getGroups()))
    return nullptr;
  Type code = elementOf(op.getCodes());
  // The products of codes with a range like that of bf16 would overflow.
  return (isFloat(code) || bitsOf(code) <= 16) &&
                 formatOfCodes(op.getCodes()).largest() <= 0x1p32
             ? op
             : nullptr;
}

} // namespace rp
