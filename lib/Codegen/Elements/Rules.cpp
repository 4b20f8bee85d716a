// One rule for each elementwise op, which computes its result from elements.

#include "Functions.h"

#include "rp/Emit/Rounding.h"

#include <numbers>

using namespace mlir;

namespace rp {
namespace {

/// The elements of an op's operands. `type` is the last operand's element type.
struct Operands {
  const Element &operator[](size_t number) const { return elements[number]; }
  Num x() const { return elements[0].value; }
  Num y() const { return elements[1].value; }
  bool isSigned() const { return rp::isSigned(type); }
  Type resultType() const { return elementOf(op->getResult(0)); }

  Operation *op;
  ArrayRef<Element> elements;
  Type type;
};

/// A function of one number or of two.
template <typename T>
struct Function {
  Function() = default;
  Function(T (*unary)(T)) : unary(unary) {}
  Function(T (*binary)(T, T)) : binary(binary) {}
  explicit operator bool() const { return unary || binary; }
  T operator()(T first, T last) const {
    return unary ? unary(first) : binary(first, last);
  }

  T (*unary)(T) = nullptr;
  T (*binary)(T, T) = nullptr;
};

/// The entry for the operands' kind of type applies, or `any` if that is unset.
struct Rule {
  Element (*integer)(const Operands &) = nullptr;
  /// In f32 or f64. Its result is then rounded to the op's type.
  Function<Num> real = {};
  /// In f64. Its result is then rounded to the op's type.
  Function<Complex> complex = {};
  /// Returns a value that is already of the result's type.
  Element (*any)(const Operands &) = nullptr;
};

template <typename Op>
Num unary(Num x) {
  return apply<Op>(x);
}
template <typename Op>
Num binary(Num x, Num y) {
  return apply<Op>(x, y);
}

Complex widened(const Element &z) {
  return {toFloat(z.value, 64), toFloat(z.imaginary, 64)};
}

Element absolute(const Operands &in) {
  if (isComplex(in.type))
    return toFloat(magnitude(widened(in[0])), in.x().width());
  if (isFloat(in.type))
    return abs(in.x());
  return in.isSigned() ? max(in.x(), -in.x()) : in.x();
}

/// An elementwise op without a rule does not compile.
template <typename Op>
Rule ruleFor() = delete;

#define RP_RULE(Op, ...)                                                       \
  template <>                                                                  \
  Rule ruleFor<Op>() {                                                         \
    return {__VA_ARGS__};                                                      \
  }
#define RP_OF(result) [](const Operands &in) -> Element { return result; }
#define RP_OF_X(result) (+[](Num x) { return result; })
#define RP_OF_XY(result) (+[](Num x, Num y) { return result; })
#define RP_OF_Z(result) (+[](Complex z) { return result; })

// clang-format off
RP_RULE(AbsOp, .any = absolute)
RP_RULE(AcosOp, .real = unary<math::AcosOp>, .complex = acos)
RP_RULE(AcoshOp, .real = acosh, .complex = acosh)
RP_RULE(AddOp, .integer = RP_OF(isBool(in.type) ? in.x() | in.y() : in.x() + in.y()),
        .real = RP_OF_XY(x + y),
        .any = RP_OF(Element(in.x() + in.y(), in[0].imaginary + in[1].imaginary)))
RP_RULE(AndOp, .integer = RP_OF(in.x() & in.y()))
RP_RULE(AsinOp, .real = unary<math::AsinOp>, .complex = asin)
RP_RULE(AsinhOp, .real = asinh, .complex = RP_OF_Z(asin(z.timesI()).overI()))
RP_RULE(AtanOp, .real = unary<math::AtanOp>, .complex = RP_OF_Z(atanh(z.timesI()).overI()))
RP_RULE(Atan2Op, .real = binary<math::Atan2Op>, .complex = atan2)
RP_RULE(AtanhOp, .real = unary<math::AtanhOp>, .complex = atanh)
RP_RULE(BesselI0eOp, .real = RP_OF_X(scaledBessel(0, x)))
RP_RULE(BesselI1eOp, .real = RP_OF_X(scaledBessel(1, x)))
RP_RULE(BitcastConvertOp, .any = RP_OF(
    in.type == in.resultType() ? in[0] : fromBits(toBits(in[0], in.type), in.resultType())))
RP_RULE(CbrtOp, .real = unary<math::CbrtOp>, .complex = cbrt)
RP_RULE(CeilOp, .real = unary<math::CeilOp>)
RP_RULE(ClampOp, .any = RP_OF(extremum(false, extremum(true, in[1], in[0], in.type), in[2], in.type)))
RP_RULE(ClzOp, .integer = RP_OF(apply<math::CountLeadingZerosOp>(in.x())))
RP_RULE(CompareOp, .any = RP_OF(emitCompare(
    cast<CompareOp>(in.op).getComparisonDirection(),
    cast<CompareOp>(in.op).getCompareType() == Ordering::TOTALORDER, in[0], in[1], in.type)))
RP_RULE(ComplexOp, .any = RP_OF(Element(in.x(), in.y())))
RP_RULE(ConvertOp, .any = RP_OF(convert(in[0], in.type, in.resultType())))
RP_RULE(CopyOp, .any = RP_OF(in[0]))
RP_RULE(CoshOp, .real = cosh, .complex = cosh)
RP_RULE(CosineOp, .real = unary<math::CosOp>, .complex = RP_OF_Z(cosh(z.timesI())))
RP_RULE(DigammaOp, .real = digamma)
RP_RULE(DivideOp, .integer = RP_OF(integerQuotient(in.x(), in.y(), in.isSigned())),
        .real = RP_OF_XY(x / y), .complex = divide)
RP_RULE(ErfOp, .real = erf)
RP_RULE(ErfcOp, .real = erfc)
RP_RULE(ErfInvOp, .real = erfInv)
RP_RULE(ExpOp, .real = exp, .complex = exp)
RP_RULE(Exp2Op, .real = exp2, .complex = exp2)
RP_RULE(Expm1Op, .real = unary<math::ExpM1Op>, .complex = expm1)
RP_RULE(FloorOp, .real = unary<math::FloorOp>)
RP_RULE(FmaOp, .any = RP_OF(fusedMultiplyAdd(in.x(), in.y(), in[2].value, in.type)))
RP_RULE(IgammaOp, .real = RP_OF_XY(incompleteGamma(x, y, /*isUpper=*/false)))
RP_RULE(IgammacOp, .real = RP_OF_XY(incompleteGamma(x, y, /*isUpper=*/true)))
RP_RULE(ImagOp, .any = RP_OF(in[0].imaginary ? in[0].imaginary : in.x().like(0)))
RP_RULE(IsFiniteOp, .any = RP_OF(isFinite(in.x())))
RP_RULE(LgammaOp, .real = lgamma)
RP_RULE(LogOp, .real = log, .complex = log)
RP_RULE(Log1pOp, .real = log1p, .complex = log1p)
RP_RULE(Log2Op, .real = unary<math::Log2Op>, .complex = RP_OF_Z(log(z) * std::numbers::log2e))
RP_RULE(LogisticOp, .real = logistic, .complex = logistic)
RP_RULE(MaximumOp, .any = RP_OF(extremum(true, in[0], in[1], in.type)))
RP_RULE(MinimumOp, .any = RP_OF(extremum(false, in[0], in[1], in.type)))
RP_RULE(MulhiOp, .integer = RP_OF(highHalf(in.x(), in.y(), in.isSigned())))
RP_RULE(MultiplyOp, .integer = RP_OF(in.x() * in.y()), .real = RP_OF_XY(x * y),
        .complex = +[](Complex z, Complex w) { return z * w; })
RP_RULE(NegateOp, .any = RP_OF(
    isFloat(in.type) ? negateFloat(in.x(), in.type) : in[0].map([](Num part) { return -part; })))
RP_RULE(NextAfterOp, .any = RP_OF(nextAfter(in[0], in[1], in.type)))
RP_RULE(NotOp, .integer = RP_OF(~in.x()))
RP_RULE(OrOp, .integer = RP_OF(in.x() | in.y()))
RP_RULE(PolygammaOp, .real = polygamma)
RP_RULE(PopcntOp, .integer = RP_OF(apply<math::CtPopOp>(in.x())))
RP_RULE(PowerOp, .integer = RP_OF(integerPower(in.x(), in.y(), in.isSigned())),
        .real = binary<math::PowFOp>, .complex = power)
RP_RULE(RealOp, .any = RP_OF(in.x()))
RP_RULE(ReducePrecisionOp, .any = RP_OF(emitRounding(
    in.x(), cast<FloatType>(in.type), cast<ReducePrecisionOp>(in.op).getRoundingFormat())))
RP_RULE(RemainderOp, .integer = RP_OF(integerRemainder(in.x(), in.y(), in.isSigned())),
        .real = remainder)
RP_RULE(RoundAwayOp, .real = unary<math::RoundOp>)
RP_RULE(RoundEvenOp, .real = unary<math::RoundEvenOp>)
RP_RULE(RsqrtOp, .real = RP_OF_X(1 / sqrt(x)), .complex = rsqrt)
RP_RULE(SelectOp, .any = RP_OF(select(in.x(), in[1], in[2])))
RP_RULE(ShiftLeftOp, .integer = RP_OF(shiftLeft(in.x(), in.y())))
RP_RULE(ShiftRightArithmeticOp, .integer = RP_OF(shiftRight(in.x(), in.y(), true)))
RP_RULE(ShiftRightLogicalOp, .integer = RP_OF(shiftRight(in.x(), in.y(), false)))
RP_RULE(SignOp,
        .integer = RP_OF(in.isSigned() ? clamp(in.x(), -1, 1) : (in.x() != 0).resize(in.x().width())),
        .real = RP_OF_X(select(abs(x) > 0, copySign(x.like(1), x), x)), .complex = sign)
RP_RULE(SineOp, .real = unary<math::SinOp>, .complex = RP_OF_Z(sinh(z.timesI()).overI()))
RP_RULE(SinhOp, .real = sinh, .complex = sinh)
RP_RULE(SqrtOp, .real = sqrt, .complex = sqrt)
RP_RULE(SquareOp, .integer = RP_OF(in.x() * in.x()), .real = RP_OF_X(x * x), .complex = RP_OF_Z(z * z))
RP_RULE(SubtractOp, .integer = RP_OF(in.x() - in.y()), .real = RP_OF_XY(x - y),
        .any = RP_OF(Element(in.x() - in.y(), in[0].imaginary - in[1].imaginary)))
RP_RULE(TanOp, .real = unary<math::TanOp>, .complex = RP_OF_Z(tanh(z.timesI()).overI()))
RP_RULE(TanhOp, .real = tanh, .complex = tanh)
RP_RULE(XorOp, .integer = RP_OF(in.x() ^ in.y()))
RP_RULE(ZetaOp, .real = zeta)
// clang-format on

/// `rp.round` also needs its position, so `Evaluator` handles it.
template <typename Op>
void addRule(DenseMap<TypeID, Rule> &rules) {
  if constexpr (std::is_same_v<Op, BitcastConvertOp> ||
                (Op::template hasTrait<Pointwise>() &&
                 !std::is_same_v<Op, RoundOp>))
    rules[TypeID::get<Op>()] = ruleFor<Op>();
}

template <typename... Ops>
DenseMap<TypeID, Rule> collectRules() {
  DenseMap<TypeID, Rule> rules;
  (addRule<Ops>(rules), ...);
  return rules;
}

Rule findRule(Operation *op) {
  static const auto rules = collectRules<
#define GET_OP_LIST
#include "rp/Dialect/RP/RPOps.cpp.inc"
      >();
  return rules.lookup(op->getName().getTypeID());
}

} // namespace

bool hasElementRule(Operation *op) {
  if (!isPointwise(op))
    return false;
  Rule rule = findRule(op);
  Type type = elementOf(op->getOperands().back());
  return rule.any || (isComplex(type) ? bool(rule.complex)
                      : isFloat(type) ? bool(rule.real)
                                      : rule.integer != nullptr);
}

Element emitPointwise(Operation *op, ArrayRef<Element> operands) {
  Rule rule = findRule(op);
  Operands in{op, operands, elementOf(op->getOperands().back())};
  if (isa<IntegerType>(in.type) && rule.integer)
    return rule.integer(in);
  if (isFloat(in.type) && rule.real)
    return emitConversion(rule.real(in.x(), operands.back().value),
                          cast<FloatType>(in.type));
  if (isComplex(in.type) && rule.complex) {
    Complex first = widened(in[0]),
            result = rule.complex(first, widened(operands.back()));
    return Element(result.re, result.im).map([&](Num part) {
      return toFloat(part, in.x().width());
    });
  }
  return rule.any(in);
}

bool isSleefs(Operation *op) {
  return (needsMathLibrary(op) || isa<arith::RemFOp>(op)) &&
         isa<Float32Type, Float64Type>(getElementTypeOrSelf(op->getResult(0)));
}

bool needsSleef(Operation *op) {
  if (!hasElementRule(op))
    return false;
  Region scratch(op);
  Block &block = scratch.emplaceBlock();
  Emitter b(op->getLoc(), block);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return zeroElement(b, elementOf(operand)).map([&](Num part) {
      return b.wrap(block.addArgument(part.elementType(), op->getLoc()));
    });
  });
  emitPointwise(op, operands);
  return block
      .walk([](Operation *made) { return WalkResult(failure(isSleefs(made))); })
      .wasInterrupted();
}

} // namespace rp
