// The parts of StableHLO's syntax that a declarative format cannot express.

#include "Syntax.h"

using namespace mlir;

namespace rp {

ParseResult parseSimpleOp(OpAsmParser &parser, OperationState &state) {
  SmallVector<Unresolved> operands;
  SmallVector<Type> types;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseOperandList(operands) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonTypeList(types))
    return failure();

  Type result = types.back();
  if (auto function = dyn_cast<FunctionType>(result)) {
    state.addTypes(function.getResults());
    return parser.resolveOperands(operands, function.getInputs(), loc,
                                  state.operands);
  }
  // CHLO lists the operand types, then an arrow.
  if (succeeded(parser.parseOptionalArrow())) {
    if (parser.parseType(result))
      return failure();
  } else {
    Type operand = result;
    auto complex = dyn_cast<ComplexType>(getElementTypeOrSelf(result));
    if (complex && isa<ShapedType>(result) &&
        state.name.getStringRef() == ComplexOp::getOperationName())
      types.back() = operand =
          cast<ShapedType>(result).clone(complex.getElementType());
    if (types.size() < operands.size())
      types.resize(operands.size(), operand);
  }
  state.addTypes(result);
  return parser.resolveOperands(operands, types, loc, state.operands);
}

void printSimpleOp(OpAsmPrinter &printer, Operation *op) {
  printer << ' ' << op->getOperands();
  printer.printOptionalAttrDict(op->getAttrs());
  printer << " : ";
  Type result = op->getResult(0).getType();
  auto likeResult = [&](Type type) { return type == result; };
  if (isa<SelectOp>(op) &&
      llvm::all_of(op->getOperands().drop_front().getTypes(), likeResult))
    printer << op->getOperand(0).getType() << ", " << result;
  else if (llvm::all_of(op->getOperandTypes(), likeResult))
    printer << result;
  else
    printer.printFunctionalType(op);
}

ParseResult parseSameType(OpAsmParser &parser, Type &operand, Type &result) {
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseType(result))
    return failure();
  operand = result;
  if (auto function = dyn_cast<FunctionType>(result)) {
    if (function.getNumInputs() != 1 || function.getNumResults() != 1)
      return parser.emitError(loc,
                              "expected one operand type and one result type");
    operand = function.getInput(0);
    result = function.getResult(0);
  }
  return success();
}

void printSameType(OpAsmPrinter &printer, Operation *, Type operand,
                   Type result) {
  if (operand != result)
    printer << '(' << operand << ") -> ";
  printer << result;
}

FailureOr<SmallVector<int64_t>> parseDims(AsmParser &parser) {
  SmallVector<int64_t> dims;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(dims.emplace_back());
      }))
    return failure();
  return dims;
}

void printDims(AsmPrinter &printer, ArrayRef<int64_t> dims) {
  printer << '[';
  llvm::interleaveComma(dims, printer);
  printer << ']';
}

ParseResult parseWidths(OpAsmParser &parser, IntegerAttr &exponent,
                        IntegerAttr &mantissa) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef word;
  if (parser.parseKeyword(&word))
    return failure();
  // A negative mantissa width lexes as a separate integer after the keyword. It
  // is accepted here, and the verifier reports it.
  StringRef rest = word;
  int32_t exponentBits = 0, mantissaBits = 0;
  if (!rest.consume_front("e") || rest.consumeInteger(10, exponentBits) ||
      !rest.consume_front("m") ||
      (!rest.empty() && rest.getAsInteger(10, mantissaBits)))
    return parser.emitError(loc, "expected a format such as e5m10, but found '")
           << word << "'";
  if (rest.empty() && parser.parseInteger(mantissaBits))
    return failure();
  exponent = parser.getBuilder().getI32IntegerAttr(exponentBits);
  mantissa = parser.getBuilder().getI32IntegerAttr(mantissaBits);
  return success();
}

void printWidths(OpAsmPrinter &printer, Operation *, IntegerAttr exponent,
                 IntegerAttr mantissa) {
  printer << 'e' << exponent.getInt() << 'm' << mantissa.getInt();
}

ParseResult parseFormatName(AsmParser &parser, Attribute &format) {
  SMLoc loc = parser.getCurrentLocation();
  std::string text;
  if (parser.parseKeywordOrString(&text))
    return failure();
  while (succeeded(parser.parseOptionalPlus())) {
    StringRef option;
    if (parser.parseKeyword(&option))
      return failure();
    text += ("+" + option).str();
    if (int64_t value = 0; succeeded(parser.parseOptionalEqual())) {
      if (parser.parseInteger(value))
        return failure();
      text += "=" + std::to_string(value);
    }
  }
  llvm::Expected<Format> parsed = Format::parse(text);
  if (!parsed)
    return parser.emitError(loc, llvm::toString(parsed.takeError()));
  format = FormatAttr::get(parser.getContext(), *parsed);
  return success();
}

void printFormatName(OpAsmPrinter &printer, Operation *, Attribute format) {
  printer.printString(cast<FormatAttr>(parseIfString(format)).getSpelling());
}

ParseResult parseRanges(OpAsmParser &parser, DenseI64ArrayAttr &starts,
                        DenseI64ArrayAttr &limits, DenseI64ArrayAttr &strides) {
  Dims start, limit, stride;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        stride.push_back(1);
        return failure(parser.parseInteger(start.emplace_back()) ||
                       parser.parseColon() ||
                       parser.parseInteger(limit.emplace_back()) ||
                       (succeeded(parser.parseOptionalColon()) &&
                        parser.parseInteger(stride.back())));
      }))
    return failure();
  Builder &b = parser.getBuilder();
  starts = b.getDenseI64ArrayAttr(start);
  limits = b.getDenseI64ArrayAttr(limit);
  strides = b.getDenseI64ArrayAttr(stride);
  return success();
}

void printRanges(OpAsmPrinter &printer, Operation *, ArrayRef<int64_t> starts,
                 ArrayRef<int64_t> limits, ArrayRef<int64_t> strides) {
  printer << '[';
  llvm::interleaveComma(llvm::zip(starts, limits, strides), printer,
                        [&](auto range) {
                          auto [start, limit, stride] = range;
                          printer << start << ':' << limit;
                          if (stride != 1)
                            printer << ':' << stride;
                        });
  printer << ']';
}

ParseResult parseOperandsThenComma(OpAsmParser &parser,
                                   SmallVectorImpl<Unresolved> &operands) {
  Unresolved operand;
  for (;;) {
    OptionalParseResult parsed = parser.parseOptionalOperand(operand);
    if (!parsed.has_value())
      return success();
    if (failed(*parsed) || parser.parseComma())
      return failure();
    operands.push_back(operand);
  }
}

void printOperandsThenComma(OpAsmPrinter &printer, Operation *,
                            OperandRange operands) {
  if (!operands.empty())
    printer << operands << ',';
}

ParseResult parseTopCount(OpAsmParser &parser, IntegerAttr &count) {
  BoolAttr isStable;
  return failure(
      parser.parseAttribute(count, parser.getBuilder().getI64Type()) ||
      (succeeded(parser.parseOptionalComma()) &&
       (parser.parseKeyword("is_stable") || parser.parseEqual() ||
        parser.parseAttribute(isStable))));
}

void printTopCount(OpAsmPrinter &printer, Operation *, IntegerAttr count) {
  printer.printAttributeWithoutType(count);
}

ParseResult parseCallTarget(OpAsmParser &parser, StringAttr &target) {
  return parser.parseSymbolName(target);
}

void printCallTarget(OpAsmPrinter &printer, Operation *, StringAttr target) {
  printer.printSymbolName(target);
}

} // namespace rp
