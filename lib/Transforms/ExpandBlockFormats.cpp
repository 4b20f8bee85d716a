// --rp-expand-block-formats: MX and NVFP4 in plain ops.

#include "rp/Dialect/RP/Building.h"
#include "rp/Emit/Rounding.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_EXPANDBLOCKFORMATSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// The dimension that blocks run along for this use of a rounded value.
int64_t axisFor(OpOperand &use) {
  Operation *user = use.getOwner();
  bool isLhs = use.getOperandNumber() == 0;
  if (auto convolution = dyn_cast<ConvolutionOp>(user)) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    return isLhs ? dims.getInput()[1] : dims.getKernel()[0];
  }
  if (isContraction(user)) {
    DotDimensionsAttr dims = getDotDimensions(user);
    // Both operands' blocks run along one summed index: the last in `lhs`.
    ArrayRef<int64_t> summed = dims.getLhsContractingDimensions();
    if (const int64_t *last = llvm::max_element(summed); last != summed.end())
      return isLhs ? *last
                   : dims.getRhsContractingDimensions()[last - summed.begin()];
  }
  return std::max<int64_t>(rankOf(use.get()) - 1, 0);
}

/// One block rounding along one axis:
///   scale = f(max |x| over the block)
///   y = round(x / scale) * scale
class BlockRounding {
public:
  BlockRounding(RoundOp op, const Format &format, int64_t axis)
      : b(op), op(op), format(format), axis(axis),
        carrier(carrierOf(layoutOf(elementOf(op)))),
        real(carrier.width() == 64 ? b.getF64Type() : b.getF32Type()),
        word(b.getIntegerType(carrier.width())) {}

  Value build() {
    x = b.convert(op.getOperand(), real);
    if (rankOf(x) == 0)
      x = b.reshape(x, {1});
    Value result = format.scaling == Scaling::NVFP4 ? buildNVFP4() : buildMX();
    return b.convert(b.reshape(result, shapeOf(op)), elementOf(op));
  }

private:
  /// Magnitudes as integers order as they do as floats, with NaN above all.
  Value magnitudeBits(Value value) {
    return b.bitcast(b.make<AbsOp>(value), word);
  }

  Value largestBits(Value bits, ArrayRef<int64_t> dims) {
    return b.reduce(MaximumOp::getOperationName(), bits,
                    b.splat(scalarOf(word), b.getZeroAttr(word)), dims);
  }

  /// The largest magnitude of each block, as bits.
  Value blockMaxima() {
    int64_t size = shapeOf(x)[axis],
            blocks = llvm::divideCeilSigned(size, format.blockSize());
    Value padded = x;
    if (int64_t missing = blocks * format.blockSize() - size) {
      Dims none(rankOf(x), 0), high = none;
      high[axis] = missing;
      padded = b.make<PadOp>(x, b.splat(scalarOf(real), b.getZeroAttr(real)),
                             none, high, none);
    }
    paddedShape = blockedShape = Dims(shapeOf(padded));
    blockedShape[axis] = format.blockSize();
    blockedShape.insert(blockedShape.begin() + axis, blocks);
    return largestBits(magnitudeBits(b.reshape(padded, blockedShape)),
                       axis + 1);
  }

  /// Gives each element its block's value.
  Value spread(Value perBlock) {
    Value repeated = b.broadcast(perBlock, blockedShape,
                                 otherDims(std::ssize(blockedShape), axis + 1));
    return b.slice(b.reshape(repeated, paddedShape), axis, 0, shapeOf(x)[axis]);
  }

  /// `scale`, or NaN for a block that holds an infinity or a NaN.
  Value poisoned(Value scale, Value maxima) {
    return b.make<SelectOp>(b.make<IsFiniteOp>(b.bitcast(maxima, real)), scale,
                            b.real(scale, NAN));
  }

  Value roundElements(Value scaled) {
    // Scaling may underflow, but a directed mode must still see what is not
    // zero.
    if (llvm::is_contained(
            {RoundingMode::Up, RoundingMode::Down, RoundingMode::Odd},
            format.mode)) {
      Value tiny = b.make<MultiplyOp>(b.make<SignOp>(x), b.real(x, 0x1p-100));
      scaled = b.make<SelectOp>(b.compare(Direction::EQ, scaled, b.real(x, 0)),
                                tiny, scaled);
    }
    return b.make<RoundOp>(scaled, op.getParameters(),
                           FormatAttr::get(b.getContext(), format.element()),
                           IntegerAttr(), op.getSeedAttr(), op.getSiteAttr());
  }

  Value buildMX() {
    constexpr int scaleLimit = 127;
    bool integers = format.scaling == Scaling::MXInteger;
    Value maxima = blockMaxima();
    auto number = [&](int64_t value) { return b.integer(maxima, value); };
    Value mantissaBits = number(carrier.mantissaBits);
    Value exponent = b.make<SubtractOp>(
        b.make<ShiftRightLogicalOp>(maxima, mantissaBits),
        number(carrier.bias + (integers ? 0 : format.layout.maxExponent())));
    Value lowest = number(-scaleLimit);
    exponent = b.make<ClampOp>(lowest, exponent, number(scaleLimit));
    auto power = [&](Value biased) {
      // In f32, 2^-127 is the subnormal with the top mantissa bit.
      Value bits = b.make<ShiftLeftOp>(biased, mantissaBits);
      return b.bitcast(
          b.make<MaximumOp>(bits,
                            number(int64_t{1} << (carrier.mantissaBits - 1))),
          real);
    };
    Value bias = number(carrier.bias);
    Value inverse = power(b.make<SubtractOp>(bias, exponent));
    Value scale = poisoned(power(b.make<AddOp>(bias, exponent)), maxima);

    Value elements = roundElements(b.make<MultiplyOp>(x, spread(inverse)));
    if (integers) {
      // Two's complement reaches -2 but not 2, and has no -0.
      Value top = b.real(x, 2 - std::ldexp(1.0, -format.layout.mantissaBits));
      Value bottom = b.real(x, -2);
      elements = b.make<SelectOp>(b.compare(Direction::GT, elements, top), top,
                                  elements);
      elements = b.make<SelectOp>(b.compare(Direction::LT, elements, bottom),
                                  bottom, elements);
      Value zero = b.real(x, 0);
      elements = b.make<SelectOp>(b.compare(Direction::EQ, elements, zero),
                                  zero, elements);
    }
    return b.make<MultiplyOp>(elements, spread(scale));
  }

  Value buildNVFP4() {
    Format scaleFormat =
        llvm::cantFail(Format::parse("f8E4M3FN+saturate+flush"));
    double largestScale = scaleFormat.layout.largest(),
           largestElement = format.layout.largest();
    auto atLeast = [&](Value value, double least) {
      Value floor = b.real(value, least);
      return b.make<SelectOp>(b.compare(Direction::GT, value, floor), value,
                              floor);
    };

    Value isFinite = b.make<IsFiniteOp>(x);
    Value finite = b.make<SelectOp>(isFinite, x, b.real(x, 0));
    Value largest = b.bitcast(
        largestBits(magnitudeBits(finite), sequence(rankOf(x))), real);
    Value maxima = blockMaxima();
    Value tensorScale = b.broadcast(
        b.make<DivideOp>(largest,
                         b.real(largest, largestScale * largestElement)),
        shapeOf(maxima), {});
    Value ratio = b.make<DivideOp>(b.bitcast(maxima, real),
                                   b.real(tensorScale, largestElement));
    ratio = b.make<DivideOp>(ratio, tensorScale);
    Value scale = b.round(
        atLeast(ratio, std::ldexp(1.0, scaleFormat.layout.minExponent())),
        scaleFormat);
    // A tensor of zeros has a scale of zero, which cannot divide.
    scale =
        atLeast(b.make<MultiplyOp>(scale, tensorScale),
                std::ldexp(1.0, carrier.minExponent() - carrier.mantissaBits));
    scale = spread(poisoned(scale, maxima));
    return b.make<MultiplyOp>(roundElements(b.make<DivideOp>(x, scale)), scale);
  }

  TensorBuilder b;
  RoundOp op;
  Format format;
  int64_t axis;
  FloatLayout carrier;
  Type real, word;
  Value x;
  Dims paddedShape, blockedShape;
};

struct ExpandBlockFormatsPass
    : impl::ExpandBlockFormatsPassBase<ExpandBlockFormatsPass> {
  void runOnOperation() override {
    if (failed(expandBlockFormats(getOperation())))
      signalPassFailure();
  }
};

} // namespace

LogicalResult expandBlockFormats(ModuleOp module) {
  WalkResult walked = module.walk([](RoundOp op) -> WalkResult {
    if (!op.hasBlockFormat())
      return success();
    if (failed(requireStatic(op, "a block format")))
      return failure();
    DenseMap<int64_t, Value> byAxis;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      int64_t axis =
          op.getAxisAttr() ? op.getAxisAttr().getInt() : axisFor(use);
      Value &rounded = byAxis[axis];
      if (!rounded)
        rounded = BlockRounding(op, *op.getStaticFormat(), axis).build();
      use.set(rounded);
    }
    op.erase();
    return success();
  });
  return failure(walked.wasInterrupted());
}

} // namespace rp
