// The type rules and folds of the ops that round.

#include "Check.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
namespace {

/// Larger constants round faster in generated code than in the folder.
constexpr int64_t maxFoldedElements = 1 << 12;

RankedTensorType formatOperandType(MLIRContext *context) {
  return RankedTensorType::get({formatOperandRows, Grid::NumFields},
                               IntegerType::get(context, 64));
}

OpFoldResult foldConstant(Attribute known, Type type, const Format &format) {
  if (auto scalar = dyn_cast_if_present<FloatAttr>(known)) {
    DenseElementsAttr rounded =
        foldRounding(DenseElementsAttr::get(scalarOf(type), known), format);
    return rounded ? rounded.getSplatValue<Attribute>() : Attribute();
  }
  auto values = dyn_cast_if_present<DenseElementsAttr>(known);
  if (!values || values.getType() != type || values.empty() ||
      (!values.isSplat() && values.size() > maxFoldedElements))
    return {};
  return foldRounding(values, format);
}

/// Reads an op's `format` attribute, which may not have been verified yet.
llvm::Expected<Format> formatIn(Attribute given) {
  if (auto format = dyn_cast<FormatAttr>(given))
    return format.getValue();
  return Format::parse(cast<StringAttr>(given));
}

size_t countTerms(Arithmetic op) {
  return op == Arithmetic::none   ? 0
         : op == Arithmetic::sqrt ? 1
         : op == Arithmetic::fma  ? 3
                                  : 2;
}

/// Checks the terms of an exact rounding. For a 16-bit operand, they may be the
/// f32 values that it was computed from.
LogicalResult checkTerms(const Check &check, Value x, ValueRange terms) {
  if (!isa<RankedTensorType>(x.getType()) || bitsOf(elementOf(x)) < 16)
    return check.fail("supports 'exact' only on a ranked tensor with elements "
                      "of 16 bits or more, not on ",
                      x.getType());
  bool isWidened = bitsOf(elementOf(x)) == 16 && elementOf(terms[0]).isF32();
  for (Value term : terms)
    RP_REQUIRE(
        check.type("a term", term.getType(),
                   typeOf(x).clone(elementOf(isWidened ? terms[0] : x))));
  return success();
}

} // namespace

Format ReducePrecisionOp::getRoundingFormat() {
  return Format::reducePrecision(static_cast<int>(getExponentBits()),
                                 static_cast<int>(getMantissaBits()));
}

std::optional<Format> ReducePrecisionOp::getStaticFormat() {
  return getRoundingFormat();
}

OpFoldResult ReducePrecisionOp::fold(FoldAdaptor adaptor) {
  Format format = getRoundingFormat();
  FloatLayout type = operandLayoutFor(layoutOf(elementOf(*this)));
  if (format.layout.exponentBits >= type.exponentBits &&
      format.layout.mantissaBits >= type.mantissaBits &&
      getOperand().getType() == getType())
    return getOperand();
  return foldConstant(adaptor.getOperand(), getType(), format);
}

void RoundOp::build(OpBuilder &builder, OperationState &state, Value operand,
                    const Format &format) {
  state.addOperands(operand);
  state.addTypes(operand.getType());
  state.getOrAddProperties<Properties>().format =
      FormatAttr::get(builder.getContext(), format);
}

RP_INFER(RoundOp) {
  Value x = op.getOperand();
  ValueRange parameters = op.getParameters();
  size_t terms = countTerms(op.getExact());
  if (terms > 0) {
    RP_REQUIRE(check.length("terms", std::min(parameters.size(), terms),
                            static_cast<int64_t>(terms)));
    RP_REQUIRE(checkTerms(check, x, parameters.take_front(terms)));
    parameters = parameters.drop_front(terms);
  }
  if (Attribute given = op.getFormatAttr()) {
    llvm::Expected<Format> format = formatIn(given);
    if (!format)
      return check.fail("has an ", llvm::toString(format.takeError()));
    if (terms > 0 && format->isBlock())
      return check.fail(
          "supports 'exact' only for a format without a scale, not for '",
          format->str(), "'");
  } else if (parameters.empty()) {
    return check.fail("needs a format, as an attribute or as an operand");
  } else {
    RP_REQUIRE(check.type("a format operand", parameters.front().getType(),
                          formatOperandType(x.getContext())));
    parameters = parameters.drop_front();
  }
  if (!parameters.empty()) {
    RP_REQUIRE(check.length("run counts", parameters.size(), 1));
    RP_REQUIRE(check.type("a run count", parameters.front().getType(),
                          scalarOf(IntegerType::get(x.getContext(), 64))));
  }
  auto shaped = dyn_cast<ShapedType>(x.getType());
  if (IntegerAttr axis = op.getAxisAttr())
    RP_REQUIRE(check.dims("block axes", axis.getInt(),
                          !shaped            ? 0
                          : shaped.hasRank() ? shaped.getRank()
                                             : maxRank));
  results.push_back(x.getType());
  return success();
}

std::optional<Format> RoundOp::getStaticFormat() {
  if (std::optional<FormatAttr> format = getFormat())
    return format->getValue();
  return std::nullopt;
}

OperandRange RoundOp::getTerms() {
  return getParameters().take_front(countTerms(getExact()));
}

OperandRange RoundOp::getInputs() {
  return getTerms().empty() ? getOperands().take_front() : getTerms();
}

Value RoundOp::getFormatOperand() {
  return getFormatAttr() ? Value() : getParameters()[getTerms().size()];
}

Value RoundOp::getRunCount() {
  size_t others = getTerms().size() + (getFormatAttr() ? 0 : 1);
  return getParameters().size() > others ? getParameters().back() : Value();
}

Value getRunCount(Operation *op) {
  if (auto round = dyn_cast<RoundOp>(op))
    return round.getRunCount();
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return quantize.getRunCount();
  return op->getNumOperands() == 3 && !getInitial(op) ? op->getOperand(2)
                                                      : Value();
}

bool isStochastic(Operation *op) {
  if (auto round = dyn_cast<RoundOp>(op))
    return round.mayBeStochastic();
  if (auto quantize = dyn_cast<QuantizeOp>(op)) {
    std::optional<Format> format = quantize.getStaticFormat();
    return format && format->isStochastic();
  }
  if (!op->hasTrait<MayBeStochastic>())
    return false;
  FormatAttr format = getAccumulator(op);
  return format && format.getValue().isStochastic();
}

bool RoundOp::hasBlockFormat() {
  std::optional<Format> format = getStaticFormat();
  return format && format->isBlock();
}

bool RoundOp::mayBeStochastic() {
  std::optional<Format> format = getStaticFormat();
  return format ? format->isStochastic()
                : !hasMark(getOperation(), mark::deterministic);
}

OpFoldResult RoundOp::fold(FoldAdaptor adaptor) {
  std::optional<Format> format = getStaticFormat();
  if (!format || format->isStochastic() || format->isBlock() ||
      !getTerms().empty())
    return {};
  return foldConstant(adaptor.getOperand(), getType(), *format);
}

RP_INFER(FormatOp) {
  llvm::Expected<Format> format = formatIn(op.getFormatAttr());
  if (!format)
    return check.fail("has an ", llvm::toString(format.takeError()));
  if (format->isBlock())
    return check.fail("cannot make a value of the block format '", format->name,
                      "': blocks change the shape of the loops");
  if (!format->fitsOperand())
    return check.fail("cannot make a value of '", format->name,
                      "': only floats are chosen at run time");
  results.push_back(formatOperandType(op.getFormatAttr().getContext()));
  return success();
}

DenseElementsAttr FormatOp::getTable() {
  return DenseElementsAttr::get(
      getType(), ArrayRef(encodeFormatOperand(getFormat().getValue())));
}

OpFoldResult FormatOp::fold(FoldAdaptor) { return getTable(); }

} // namespace rp
