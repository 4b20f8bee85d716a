// Dots of MX or NVFP4 on a tensor core that applies the scales itself.

#include "BlockScaledUnit.h"

#include "SplitDepth.h"

#include "rp/Dialect/RP/CountedLoop.h"
#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {
namespace {

using BlockScales = UnitOperand::BlockScales;

constexpr int64_t mxBlock = 32;
/// A step of the unit for two fp4 operands has four groups, whose products are
/// summed exactly. It keeps 35 bits below an exponent of at least -139.
constexpr int64_t groupTerms = 16, stepGroups = 4;
constexpr double fp4Precision = 0x1p35, leastPower = 0x1p-139;

bool hasBlocksAlongSum(Operation *op, unsigned side,
                       const UnitOperand &operand) {
  ArrayRef<int64_t> summed = summedDimsOf(op, side),
                    groups = operand.values.groups;
  int64_t block = operand.blockScales == BlockScales::MX ? mxBlock : groupTerms,
          size = MatrixSizes::of(op).depth;
  return summed.size() == 1 && !operand.values.shifts &&
         product(groups) == groups[summed[0]] &&
         std::min(groups[summed[0]], size) == std::min(block, size);
}

class BlockScaledUnit {
public:
  BlockScaledUnit(Operation *op, std::array<const UnitOperand *, 2> operands,
                  int64_t stepTerms)
      : b(op), operands(operands),
        depth(stepTerms *
              llvm::divideCeilSigned(MatrixSizes::of(op).depth, stepTerms)) {
    for (auto [side, operand] : llvm::enumerate(operands)) {
      const Quantized &x = operand->values;
      Value own = b.convert(x.scales, b.getF32Type());
      if (operand->globalScale) {
        Value global =
            b.convert(b.reshape(operand->globalScale, {}), b.getF32Type());
        // A tensor of zeros may have a global scale of zero.
        Value divisor = where(is(global, Direction::NE, 0), global, 1);
        own = b.round(
            b.make<DivideOp>(own, b.broadcast(divisor, shapeOf(own), {})),
            llvm::cantFail(Format::parse("f8E4M3FN+saturate")));
        globals.push_back(global);
      }
      auto arranged = [&, side = side](Value each) {
        return b.padWithZeros(asMatrices(b, op, side, each), 2, depth);
      };
      codes[side] = arranged(b.convert(x.codes, b.getF32Type()));
      scales[side] = arranged(x.spread(b, own));
    }
  }

  /// The scaled values are exact in tf32, so an ordinary unit can sum them. But
  /// a subnormal code counts with its format's least exponent. Two more terms
  /// for each product, which cancel, give the step that exponent.
  Value sumMX(TensorCore core) {
    Value matrices[2];
    for (unsigned side : {0, 1}) {
      Value x = codes[side],
            least = b.real(
                x,
                std::ldexp(1.0, operands[side]->format.layout.minExponent()));
      Value power =
          where(b.make<AndOp>(is(x, Direction::NE, 0), b.make<IsFiniteOp>(x)),
                b.make<MaximumOp>(powerOfTwoIn(x), least), 0);
      Dims shape(shapeOf(x));
      Dims inBlocks{shape[0], shape[1], depth / mxBlock, mxBlock};
      SmallVector<Value> parts;
      for (Value part : {x, power, side == 0 ? power : b.make<NegateOp>(power)})
        parts.push_back(
            b.reshape(b.make<MultiplyOp>(part, scales[side]), inBlocks));
      matrices[side] = b.reshape(b.make<ConcatenateOp>(parts, 3),
                                 {shape[0], shape[1], 3 * depth});
    }
    core.terms = 3 * mxBlock;
    auto dot = DotGeneralOp::create(
        b, matrices[0], matrices[1],
        DotDimensionsAttr::get(b.getContext(), 0, 0, 2, 2));
    dot->setAttr(
        accumulateAttrName,
        TensorCoreAttr::get(b.getContext(), core.str(), "tf32", "tf32"));
    return dot;
  }

  Value sumFP4(int64_t parts) {
    for (unsigned side : {0, 1})
      prepareGroups(side);
    int64_t steps = depth / (groupTerms * stepGroups),
            length = llvm::divideCeilSigned(steps, parts);
    Value total,
        zeros = b.splat(RankedTensorType::get(resultShape(), b.getF32Type()),
                        b.getF32FloatAttr(0));
    for (int64_t first = 0; first < steps; first += length) {
      Value part = buildCountedLoop(
          b, std::min(length, steps - first), zeros,
          [&](Value number, ValueRange sum) {
            return SmallVector{
                addStep(sum[0], b.make<AddOp>(number, buildSize(b, first)))};
          })[0];
      total = total ? b.make<AddOp>(total, part) : part;
    }
    return globals.empty()
               ? total
               : b.make<MultiplyOp>(
                     total,
                     b.broadcast(b.make<MultiplyOp>(globals[0], globals[1]),
                                 resultShape(), {}));
  }

private:
  /// A group's dot adds this for each product that is not zero. It is far above
  /// any sum of products, and f32 holds the total exactly.
  static constexpr double flag = 4096;

  Value is(Value x, Direction direction, double bound) {
    return b.compare(direction, x, b.real(x, bound));
  }
  Value where(Value condition, Value x, double otherwise) {
    return b.make<SelectOp>(condition, x, b.real(x, otherwise));
  }
  Value times(Value x, double factor) {
    return b.make<MultiplyOp>(x, b.real(x, factor));
  }
  Value inF64(Value x) { return b.convert(x, b.getF64Type()); }
  /// The largest power of two that is at most |x|.
  Value powerOfTwoIn(Value x) {
    Value bits = b.bitcast(inF64(x), b.getI64Type());
    return b.convert(
        b.bitcast(b.make<AndOp>(bits, b.integer(bits, int64_t{2047} << 52)),
                  b.getF64Type()),
        elementOf(x));
  }
  Dims resultShape() const {
    return {shapeOf(codes[0])[0], shapeOf(codes[0])[1], shapeOf(codes[1])[1]};
  }

  /// Gives the codes the shape [batch, free, groups, terms and their flags],
  /// and keeps one scale for each group, with its exponent.
  void prepareGroups(unsigned side) {
    Dims shape{shapeOf(codes[side])[0], shapeOf(codes[side])[1],
               depth / groupTerms};
    Value x = b.reshape(codes[side], joined(shape, groupTerms));
    codes[side] = b.make<ConcatenateOp>(
        ValueRange{
            x, where(is(x, Direction::NE, 0), b.real(x, std::sqrt(flag)), 0)},
        3);
    Value own = inF64(b.reshape(
        b.slice(b.reshape(scales[side], joined(shape, groupTerms)), 3, 0, 1),
        shape));
    constexpr double leastNormalE4M3 = 0x1p-6;
    scales[side] = own;
    powers[side] = where(
        is(own, Direction::NE, 0),
        b.make<MaximumOp>(powerOfTwoIn(own),
                          b.real(own, globals.empty() ? 0 : leastNormalE4M3)),
        0);
  }

  /// The part of `x` at this group, without that dimension.
  Value at(Value x, Value group) {
    SmallVector<Value> starts(rankOf(x), b.integer(group, 0));
    Dims sizes(shapeOf(x));
    starts[2] = group, sizes[2] = 1;
    Value part = b.make<DynamicSliceOp>(x, starts, sizes);
    sizes.erase(sizes.begin() + 2);
    return b.reshape(part, sizes);
  }

  Value outerProduct(const Value (&pair)[2], Value group) {
    Value left = b.broadcast(at(pair[0], group), resultShape(), {0, 1});
    return b.make<MultiplyOp>(
        left, b.broadcast(at(pair[1], group), resultShape(), {0, 2}));
  }

  Value addStep(Value sum, Value step) {
    SmallVector<Value> terms{inF64(sum)};
    Value top = where(
        is(terms[0], Direction::NE, 0),
        b.make<MaximumOp>(powerOfTwoIn(terms[0]), b.real(terms[0], 0x1p-126)),
        leastPower);
    for (int64_t i = 0; i < stepGroups; ++i) {
      Value group = b.make<AddOp>(
                b.make<MultiplyOp>(step, b.integer(step, stepGroups)),
                b.integer(step, i)),
            left = at(codes[0], group), right = at(codes[1], group),
            both = b.make<DotGeneralOp>(
                left, right,
                DotDimensionsAttr::get(b.getContext(), 0, 0, 2, 2)),
            count = b.make<RoundEvenOp>(times(both, 1 / flag)),
            products = inF64(b.make<SubtractOp>(both, times(count, flag)));
      terms.push_back(
          b.make<MultiplyOp>(products, outerProduct(scales, group)));
      top = b.make<MaximumOp>(top, where(is(count, Direction::NE, 0),
                                         outerProduct(powers, group), 0));
    }
    // An infinite sum must stay infinite.
    Value place = times(b.make<MinimumOp>(top, b.real(top, 0x1p400)),
                        1 / fp4Precision),
          scale = b.make<DivideOp>(b.real(place, 1), place),
          total = b.real(place, 0);
    for (Value term : terms) {
      Value x = b.make<MultiplyOp>(term, scale), down = b.make<FloorOp>(x),
            up = b.make<CeilOp>(x);
      total = b.make<AddOp>(
          total, b.make<SelectOp>(is(x, Direction::LT, 0), up, down));
    }
    total = b.make<MultiplyOp>(total, place);
    Value kept =
        b.round(total, llvm::cantFail(Format::parse("f32+toward_zero")));
    kept = b.make<SelectOp>(is(b.make<AbsOp>(total), Direction::LT, 0x1p128),
                            kept, total);
    // A sum of zero is always +0.
    return b.convert(where(is(kept, Direction::NE, 0), kept, 0),
                     b.getF32Type());
  }

  TensorBuilder b;
  std::array<const UnitOperand *, 2> operands;
  int64_t depth;
  /// In f32, as [batch, free, depth], until `prepareGroups`.
  Value codes[2], scales[2];
  Value powers[2];
  SmallVector<Value, 2> globals;
};

} // namespace

Value buildInBlockScaledUnit(Operation *op, const UnitOperand &lhs,
                             const UnitOperand &rhs, const TensorCore &core) {
  bool isFP4 = lhs.format.bits() == 4 && rhs.format.bits() == 4;
  if (isa<ConvolutionOp>(op) ||
      !core.unitFor(lhs.format, rhs.format).value_or(Unit()).takesScales ||
      lhs.blockScales == BlockScales::None ||
      lhs.blockScales != rhs.blockScales ||
      (lhs.blockScales == BlockScales::NVFP4 && !isFP4) ||
      !hasBlocksAlongSum(op, 0, lhs) || !hasBlocksAlongSum(op, 1, rhs))
    return nullptr;
  BlockScaledUnit unit(op, {&lhs, &rhs},
                       isFP4 ? groupTerms * stepGroups : mxBlock);
  Value sums = isFP4 ? unit.sumFP4(core.split.value_or(1)) : unit.sumMX(core);
  return TensorBuilder(op).reshape(sums, shapeOf(op->getResult(0)));
}

} // namespace rp
