// The operands of a contraction that takes codes and scales.

#include "Checks.h"

#include "rp/Dialect/RP/ContractionPlan.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

constexpr StringLiteral groupsAttrNames[] = {"lhs_groups", "rhs_groups"};

} // namespace

Quantized Quantized::ofOperand(Operation *op, unsigned side) {
  return {op->getOperand(side), op->getOperand(2 + side),
          op->getNumOperands() > 4 ? op->getOperand(4 + side) : Value(),
          Dims(op->getAttrOfType<DenseI64ArrayAttr>(groupsAttrNames[side])
                   .asArrayRef())};
}

void setScaledOperands(Operation *op, const Quantized &lhs,
                       const Quantized &rhs) {
  TensorBuilder b(op);
  SmallVector<Value> operands{lhs.codes, rhs.codes, lhs.scales, rhs.scales};
  for (auto [x, name] : llvm::zip(std::array{&lhs, &rhs}, groupsAttrNames)) {
    op->setAttr(name, b.getDenseI64ArrayAttr(x->groups));
    Type code = elementOf(x->codes);
    if (lhs.shifts || rhs.shifts)
      operands.push_back(x->shifts ? x->shifts
                                   : b.splat(typeOf(x->scales).clone(code),
                                             b.getZeroAttr(code)));
  }
  op->setOperands(operands);
  for (StringRef name : {precisionAttrName, algorithmAttrName, planAttrName,
                         sourceTagsAttrName, mark::takesCodes})
    op->removeAttr(name);
}

void dropScales(Operation *op) {
  op->eraseOperands(2, op->getNumOperands() - 2);
  for (StringRef name : {groupsAttrNames[0], groupsAttrNames[1], planAttrName})
    op->removeAttr(name);
}

void dequantizeOperands(Operation *op) {
  TensorBuilder b(op);
  Type real =
      realTypeFor({elementOf(op->getOperand(2)), elementOf(op->getOperand(3)),
                   elementOf(op->getResult(0))});
  for (unsigned side : {0, 1})
    op->setOperand(side, Quantized::ofOperand(op, side).dequantize(b, real));
  dropScales(op);
}

LogicalResult verifyScales(Operation *op) {
  Check check(op);
  for (StringRef name : groupsAttrNames)
    if (static_cast<bool>(op->getAttr(name)) != hasScales(op))
      return check.fail("takes '", name, "' if and only if it has scales");
  if (!hasScales(op))
    return success();
  if (op->getNumOperands() != 4 && op->getNumOperands() != 6)
    return check.fail("takes scales for both operands, and zero points for "
                      "both or neither");
  RP_REQUIRE(requireStatic(op, "scales"));
  for (unsigned side : {0, 1}) {
    Quantized x = Quantized::ofOperand(op, side);
    Type code = elementOf(x.codes);
    if (!isFloat(code) && !(isInteger(code) && bitsOf(code) <= 16))
      return check.fail("takes codes that are floats or integers of at most 16 "
                        "bits, not ",
                        code);
    RP_REQUIRE(checkQuantized(check, x));
    if (x.offsets())
      return check.fail("takes integer zero points, not ", x.shifts.getType());
  }
  if (!isFloat(elementOf(op->getResult(0))))
    return check.fail("has scales, so its result must be floats, not ",
                      elementOf(op->getResult(0)));
  ContractionPrecision precision = ContractionPrecision::of(op);
  if (precision.accumulator || precision.lhs.format || precision.rhs.format)
    return check.fail("has scales, so it takes no precision tags, algorithm or "
                      "accumulator format, and only a device without operands");
  return success();
}

bool multipliesDoubledCodes(Operation *op) {
  return hasScales(op) && isa<Float4E2M1FNType>(elementOf(op->getOperand(0))) &&
         isa<Float4E2M1FNType>(elementOf(op->getOperand(1)));
}

bool multipliesBytes(Operation *op) {
  return multipliesDoubledCodes(op) ||
         llvm::all_of(op->getOperands().take_front(2), [](Value x) {
           return isInteger(elementOf(x)) && bitsOf(elementOf(x)) <= 8;
         });
}

std::optional<int64_t> scaleBlockOf(Operation *op) {
  auto isWide = [](Value x) { return elementOf(x).isF64(); };
  MatrixSizes size = MatrixSizes::of(op);
  if (isa<ConvolutionOp>(op) || size.depth == 0 || isWide(op->getResult(0)) ||
      llvm::any_of(op->getOperands(), isWide))
    return std::nullopt;
  int64_t block = 0;
  for (unsigned side : {0, 1}) {
    Quantized x = Quantized::ofOperand(op, side);
    for (int64_t dim : summedDimsOf(op, side)) {
      int64_t length = shapeOf(x.codes)[dim];
      if (x.groups[dim] < length && length != size.depth)
        return std::nullopt;
      if (x.groups[dim] < length)
        block = std::gcd(block, x.groups[dim]);
    }
  }
  bool fitsTile = llvm::isPowerOf2_64(block) && block >= leastTileBlock;
  if (multipliesBytes(op) && block == 0 && size.depth <= mostByteProducts)
    return size.depth;
  if (multipliesBytes(op) && fitsTile && block <= mostByteBlock)
    return block;
  // A block of floats is summed as a dot of its own would be.
  if (isFloat(defaultSumType(op)) && fitsTile && block <= sumBlockLength &&
      !isInnerProduct(op))
    return block;
  return std::nullopt;
}

} // namespace rp
