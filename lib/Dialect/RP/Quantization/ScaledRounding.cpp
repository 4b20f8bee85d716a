// A rounding with a scale, in plain ops. Every format takes the same steps,
//
//   scale = rule(the group's extremes)
//   y = round(x / scale) * scale
//
// and differs in its groups and its rule. docs/reference/formats.md gives the
// rules.

#include "ScaledRounding.h"

#include "Groups.h"

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
namespace {

/// Scales any subnormal exactly to a normal float with a finite reciprocal.
constexpr double boost = 0x1p64;
/// NVFP4's scales are E4M3.
constexpr double largestBlockScale = 448;

/// Each field is one value per group, one value for all groups, or null. The
/// elements are `x * boost * inverse / divisor`, and are multiplied by `factor`
/// after rounding.
struct Scale {
  Value boost, inverse, divisor, factor, zeroPoint;
};

class ScaledRounding {
public:
  ScaledRounding(TensorBuilder &b, QuantizeOp op)
      : b(b), op(op), format(*op.getStaticFormat()), options(format.scale),
        carrier(carrierOf(layoutOf(elementOf(op.getOperand())))),
        real(carrier.width() == 64 ? b.getF64Type() : b.getF32Type()),
        x(b.convert(op.getOperand(), real)),
        groups(b, shapeOf(x), op.getGroups()) {}

  ScaledValues build(bool becomesCodes) {
    if (format.scaling == Scaling::GGML)
      return buildGGMLRounding(b, x, op.getGroups(), format);
    Scale scale = options.hasGlobalScale             ? scaleFromGlobal()
                  : format.scaling == Scaling::NVFP4 ? scaleOfNVFP4()
                  : isMX()                           ? scaleOfMX()
                  : options.hasZeroPoint ? scaleWithZeroPoint()
                                         : scaleOf(over(amax(), top()));
    Value scaled = x;
    for (Value factor : {scale.boost, scale.inverse})
      if (factor)
        scaled = b.make<MultiplyOp>(scaled, groups.spread(factor));
    if (scale.divisor)
      scaled = b.make<DivideOp>(scaled, groups.spread(scale.divisor));
    if (scale.inverse)
      scaled = withoutUnderflow(scaled);
    Value elements = scale.zeroPoint ? roundAbout(scale.zeroPoint, scaled)
                                     : round(scaled, format.element());
    if (keepsNanInScale(format) &&
        (becomesCodes || product(op.getGroups()) > 1)) {
      Value largest = largestMagnitudes();
      scale.factor =
          where(b.compare(Direction::EQ, largest, largest),
                b.broadcast(scale.factor, shapeOf(largest), {}), NAN);
    }
    return {elements, scale.factor, scale.zeroPoint};
  }

  Value globalScale() {
    return options.hasGlobalScale
               ? b.make<DivideOp>(scalar(1), reciprocalOfGlobal())
               : over(amaxOfTensor(), largestBlockScale * top());
  }

private:
  Value amaxOfTensor() {
    return options.amax ? scalar(*options.amax) : largestFiniteMagnitude();
  }
  Value reciprocalOfGlobal() {
    Value global = times(b.make<DivideOp>(scalar(1), amaxOfTensor()),
                         largestBlockScale * top());
    return where(b.make<IsFiniteOp>(global), global, 1);
  }
  bool isMX() const {
    return format.scaling == Scaling::MX ||
           format.scaling == Scaling::MXInteger;
  }
  double top() const {
    return options.top.value_or(largestInBoth(format, carrier));
  }
  double highestCode() const { return std::ldexp(1.0, format.bits()) - 1; }

  Value scalar(double value) {
    return b.splat(scalarOf(real), b.getFloatAttr(real, value));
  }
  Value times(Value value, double factor) {
    return b.make<MultiplyOp>(value, b.real(value, factor));
  }
  Value over(Value value, double divisor) {
    return b.make<DivideOp>(value, b.real(value, divisor));
  }
  Value is(Value value, Direction direction, double bound) {
    return b.compare(direction, value, b.real(value, bound));
  }
  /// `value` where the condition holds, and `otherwise` elsewhere.
  Value where(Value condition, Value value, double otherwise) {
    return b.make<SelectOp>(condition, value, b.real(value, otherwise));
  }
  Value atLeast(Value value, double least) {
    return where(is(value, Direction::GT, least), value, least);
  }

  Value largestMagnitudes() {
    return groups.greatest(b.make<AbsOp>(groups.cut(x)));
  }
  Value largestFiniteMagnitude() {
    Groups whole(b, shapeOf(x), shapeOf(x));
    Value all = whole.cut(x);
    return whole.greatest(
        b.make<AbsOp>(where(b.make<IsFiniteOp>(all), all, 0)));
  }
  Value amax() {
    return options.amax ? scalar(*options.amax) : largestMagnitudes();
  }

  /// The power of two in the exponent field of `value`, after `carry` is added
  /// to its bits.
  Value powerOf(Value value, int64_t carry) {
    Value bits = b.bitcast(value, b.getIntegerType(carrier.width()));
    Value carried = b.make<AddOp>(bits, b.integer(bits, carry));
    return b.bitcast(
        b.make<AndOp>(carried,
                      b.integer(bits, -(int64_t{1} << carrier.mantissaBits))),
        real);
  }

  /// Rounds up to a power of two. A subnormal is made normal first.
  Value ceiled(Value value) {
    int64_t carry = (int64_t{1} << carrier.mantissaBits) - 1;
    Value small = times(powerOf(times(value, boost), carry), 1 / boost);
    Value power = b.make<SelectOp>(is(value, Direction::LT, 1), small,
                                   powerOf(value, carry));
    return where(b.make<IsFiniteOp>(value), power, NAN);
  }

  /// Rounds a finite scale to the `scale_type`, and saturates it.
  Value stored(Value scale) {
    Format type = Format::ofType(APFloat::EnumToSemantics(*options.type));
    type.saturate = true;
    return where(b.make<IsFiniteOp>(scale), b.round(scale, type), NAN);
  }

  /// An infinite scale turns its group into NaN, as 0 times infinity. A zero
  /// scale is not used as a divisor, and turns its group into zeros.
  Scale scaleOf(Value scale) {
    if (options.isCeiled)
      scale = ceiled(scale);
    if (options.type)
      scale = stored(scale);
    return {.divisor = where(is(scale, Direction::NE, 0), scale, 1),
            .factor = scale};
  }

  Scale scaleWithZeroPoint() {
    Value below, above;
    if (options.range) {
      below = scalar(0 - options.range->first);
      above = scalar(options.range->second);
    } else if (options.amax) {
      below = above = amax();
    } else {
      Value values = groups.cut(x);
      below = groups.greatest(b.make<NegateOp>(values));
      above = groups.greatest(values);
    }
    Scale scale = scaleOf(over(b.make<AddOp>(above, below), highestCode()));
    // A subnormal scale can be so inexact that the quotient is no code.
    scale.zeroPoint = clampToCodes(
        b.make<RoundEvenOp>(b.make<DivideOp>(below, scale.divisor)));
    return scale;
  }

  Scale scaleOfMX() {
    constexpr double limit = 0x1p127;
    Value largest = largestMagnitudes();
    // compressed-tensors first rounds the magnitude to one bit of mantissa, or
    // to three for elements of six bits.
    int kept = format.bits() == 6 ? 3 : 1;
    int64_t carry = int64_t{options.isRounded}
                    << (carrier.mantissaBits - kept - 1);
    Value power = options.isCeiled ? ceiled(over(largest, top()))
                                   : times(powerOf(largest, carry),
                                           std::ldexp(1.0, -std::ilogb(top())));
    // Sums and quotients with a subnormal are slow on some CPUs, and blocks of
    // zeros are common, so such blocks get a scale of 1.
    power = where(is(largest, Direction::NE, 0), atLeast(power, 1 / limit), 1);
    power = where(is(power, Direction::LT, limit), power, limit);
    return {.inverse = b.make<DivideOp>(b.real(power, 1), power),
            .factor = where(b.make<IsFiniteOp>(largest), power, NAN)};
  }

  Scale scaleOfNVFP4() {
    Format ofScales = llvm::cantFail(
        Format::parse(options.mayBeSubnormal ? "f8E4M3FN+saturate"
                                             : "f8E4M3FN+saturate+flush"));
    Value largest = largestMagnitudes();
    Value whole = globalScale();
    auto forEach = [&](Value one) {
      return b.broadcast(one, shapeOf(largest), {});
    };
    Value ratio = b.make<DivideOp>(over(largest, top()), forEach(whole));
    Value own = b.round(atLeast(ratio, ofScales.smallest()), ofScales);
    // A tensor of zeros would have a scale of zero, which cannot be a divisor.
    Value scale =
        atLeast(b.make<MultiplyOp>(own, forEach(whole)),
                std::ldexp(1.0, carrier.minExponent() - carrier.mantissaBits));
    // The GPU kernels multiply by `1 / whole / own`, and the rounding of that
    // factor decides ties. For a tensor of tiny values it would overflow.
    Value isUsual =
        is(whole, Direction::GE, std::ldexp(1.0, carrier.minExponent() + 8));
    Value numerator =
        where(isUsual, b.make<DivideOp>(scalar(1), whole), 1 / boost);
    Value denominator = b.make<SelectOp>(forEach(isUsual), own, scale);
    return {.boost = where(isUsual, scalar(1), boost),
            .inverse = b.make<DivideOp>(forEach(numerator), denominator),
            .factor = where(b.make<IsFiniteOp>(largest), scale, NAN)};
  }

  /// NVFP4 with the reciprocal of the tensor's scale, which compressed-tensors
  /// stores as the global scale.
  Scale scaleFromGlobal() {
    constexpr double inPlaceOfZero = 0.125;
    Format ofScales = llvm::cantFail(Format::parse("f8E4M3FN+saturate"));
    Value largest = largestMagnitudes();
    Value global = b.broadcast(reciprocalOfGlobal(), shapeOf(largest), {});
    Value own =
        b.round(b.make<MultiplyOp>(global, over(largest, top())), ofScales);
    Value scale = b.make<DivideOp>(
        where(is(own, Direction::NE, 0), own, inPlaceOfZero), global);
    return scaleOf(where(b.make<IsFiniteOp>(largest), scale, NAN));
  }

  /// In MX and NVFP4, replaces a value that underflowed in scaling with a tiny
  /// one, so that a directed rounding mode still sees it as nonzero.
  Value withoutUnderflow(Value scaled) {
    if (!llvm::is_contained(
            {RoundingMode::Up, RoundingMode::Down, RoundingMode::Odd},
            format.mode))
      return scaled;
    Value tiny = times(b.make<SignOp>(x), 0x1p-100);
    return b.make<SelectOp>(is(scaled, Direction::EQ, 0), tiny, scaled);
  }

  Value round(Value scaled, const Format &to) {
    return b.make<RoundOp>(scaled, op.getParameters(),
                           FormatAttr::get(b.getContext(), to), IntegerAttr(),
                           op.getSeedAttr(), op.getSiteAttr());
  }

  Value roundAbout(Value zeroPoint, Value scaled) {
    // Either format holds every integer that can matter; the second up to 2^23.
    Format whole = llvm::cantFail(Format::parse(
        format.bits() < 15 ? "int16" : "e2m22+subnormals+saturate+bias=-21"));
    whole.mode = format.mode;
    return clampToCodes(b.make<AddOp>(format.mode == RoundingMode::NearestEven
                                          ? b.make<RoundEvenOp>(scaled)
                                          : round(scaled, whole),
                                      groups.spread(zeroPoint)));
  }

  Value clampToCodes(Value code) {
    return clampKeepingNan(b, code, 0, highestCode());
  }

  TensorBuilder &b;
  QuantizeOp op;
  Format format;
  const ScaleOptions &options;
  FloatLayout carrier;
  Type real;
  Value x;
  Groups groups;
};

} // namespace

Value clampKeepingNan(TensorBuilder &b, Value x, double low, double high) {
  // In this operand order the selects propagate NaN, and are one instruction
  // each.
  for (auto [beyond, limit] :
       {std::pair{Direction::LT, low}, {Direction::GT, high}}) {
    Value bound = b.real(x, limit);
    x = b.make<SelectOp>(b.compare(beyond, x, bound), bound, x);
  }
  return x;
}

Value buildGlobalScale(QuantizeOp op) {
  TensorBuilder b(op);
  return ScaledRounding(b, op).globalScale();
}

ScaledValues buildScaledRounding(TensorBuilder &b, QuantizeOp op,
                                 bool becomesCodes) {
  return ScaledRounding(b, op).build(becomesCodes);
}

} // namespace rp
