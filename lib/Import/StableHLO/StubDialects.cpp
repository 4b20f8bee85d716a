// Stubs for StableHLO's dialects. They define no ops: `rp` has the same syntax,
// so they pass each op and attribute that `rp` has to its parser.

#include "../Common/Common.h"
#include "../Common/Replicas.h"
#include "../Solvers/Expansion.h"
#include "Quantization.h"
#include "Shapes/DynamicShapes.h"
#include "Sharding.h"
#include "TestPrograms.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace rp {
namespace {

ParseResult parseComposite(OpAsmParser &parser, OperationState &state) {
  std::string name;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FunctionType type;
  if (parser.parseString(&name) || parser.parseOperandList(operands) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(),
                                state.operands);
}

/// A word, `true` or `false`, an integer, or a list of integers.
ParseResult parseField(OpAsmParser &parser, Attribute &value) {
  Builder &b = parser.getBuilder();
  if (StringRef word; succeeded(parser.parseOptionalKeyword(&word))) {
    value = word == "true" || word == "false"
                ? Attribute(b.getBoolAttr(word == "true"))
                : b.getStringAttr(word);
    return success();
  }
  int64_t number = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number);
      parsed.has_value()) {
    value = b.getI64IntegerAttr(number);
    return *parsed;
  }
  Dims list;
  ParseResult parsed =
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(list.emplace_back());
      });
  value = b.getDenseI64ArrayAttr(list);
  return parsed;
}

/// Parses an op that has no counterpart in `rp`: operands, then `, key = value`
/// pairs or an `[index]`, then a type.
ParseResult parseSpelledOut(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  for (bool isFirst = true; isFirst || succeeded(parser.parseOptionalComma());
       isFirst = false) {
    OpAsmParser::UnresolvedOperand operand;
    if (OptionalParseResult parsed = parser.parseOptionalOperand(operand);
        parsed.has_value()) {
      if (failed(*parsed))
        return failure();
      operands.push_back(operand);
    } else if (!isFirst) {
      StringRef key;
      Attribute value;
      if (parser.parseKeyword(&key) || parser.parseEqual() ||
          parseField(parser, value))
        return failure();
      StringRef prefix = key == "algorithm"                 ? "rng_"
                         : key == "type" || key == "length" ? "fft_"
                                                            : "";
      state.addAttribute((prefix + key).str(), value);
    }
  }
  if (int32_t index = 0; succeeded(parser.parseOptionalLSquare())) {
    if (parser.parseInteger(index) || parser.parseRSquare())
      return failure();
    state.addAttribute("index", parser.getBuilder().getI32IntegerAttr(index));
  }
  Type type;
  if (parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  // CHLO writes `operand -> result`.
  if (Type result; succeeded(parser.parseOptionalArrow())) {
    if (parser.parseType(result))
      return failure();
    type = parser.getBuilder().getFunctionType(type, result);
  }
  auto function = dyn_cast<FunctionType>(type);
  auto tuple = dyn_cast<TupleType>(type);
  SmallVector<Type> inputs(operands.size(), type);
  if (function)
    inputs.assign(function.getInputs());
  else if (tuple && state.name.stripDialect() == "tuple")
    inputs.assign(tuple.getTypes());
  state.addTypes(function ? function.getResults() : ArrayRef(type));
  return parser.resolveOperands(operands, inputs, parser.getNameLoc(),
                                state.operands);
}

/// Parses the rest of `() <{value = ...}> : () -> type`. StableHLO writes a
/// constant so if the literal has another type than the result: its codes.
ParseResult parseCodesConstant(OpAsmParser &parser, OperationState &state) {
  if (parser.parseRParen())
    return failure();
  bool hasProperties = succeeded(parser.parseOptionalLess());
  FunctionType type;
  if ((hasProperties && (parser.parseOptionalAttrDict(state.attributes) ||
                         parser.parseGreater())) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return success();
}

ParseResult parseForeignOp(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.getStringRef();
  if (name.starts_with("sdy."))
    return parseShardingOp(parser, state);
  if (name == "stablehlo.composite")
    return parseComposite(parser, state);
  if (isCheckOp(state.name))
    return parseCheckOp(parser, state);
  if (name.ends_with(".constant") && succeeded(parser.parseOptionalLParen()))
    return parseCodesConstant(parser, state);
  if (isExpandedOp(name) || isTupleOp(name) || isDynamicOp(name) ||
      isUniformConversion(state.name))
    return parseSpelledOut(parser, state);
  std::optional<RegisteredOperationName> native = nativeName(state.name);
  if (!native) {
    bool isDynamic =
        name.contains("dynamic_") || name.ends_with("_dimension_size");
    return parser.emitError(parser.getNameLoc(), "is not supported")
           << (isDynamic ? "; " + adviceOnDynamicShapes() : "");
  }
  if (name.ends_with(".partition_id"))
    state.addAttribute(partitionAttrName, parser.getBuilder().getUnitAttr());
  state.name = *native;
  state.addAttribute(importedAttrName, parser.getBuilder().getUnitAttr());
  return native->getParseAssemblyFn()(parser, state);
}

class StubDialect : public Dialect {
public:
  StubDialect(StringRef name, MLIRContext *context, TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseForeignOp);
  }

  /// A token holds no tensor.
  Type parseType(DialectAsmParser &parser) const override {
    return parser.parseKeyword("token") ? Type() : TupleType::get(getContext());
  }

  /// An attribute with no counterpart in `rp` is kept as opaque text.
  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    StringRef text = parser.getFullSymbolSpec();
    StringRef mnemonic =
        text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (llvm::is_contained<StringRef>(
            {ChannelHandleAttr::getMnemonic(), DirectionAttr::getMnemonic(),
             OrderingAttr::getMnemonic(), PrecisionAttr::getMnemonic(),
             DotDimensionsAttr::getMnemonic(), DotAlgorithmAttr::getMnemonic(),
             ConvDimensionsAttr::getMnemonic(),
             GatherDimensionsAttr::getMnemonic(),
             ScatterDimensionsAttr::getMnemonic()},
            mnemonic))
      return getContext()->getLoadedDialect<RPDialect>()->parseAttribute(parser,
                                                                         type);
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()), text,
                           NoneType::get(getContext()));
  }
};

std::array<SelfOwningTypeID, stubDialectNames.size()> ids;

} // namespace

void loadStubDialects(MLIRContext *context) {
  context->loadDialect<RPDialect, func::FuncDialect, quant::QuantDialect>();
  for (auto [name, id] : llvm::zip(stubDialectNames, ids))
    context->getOrLoadDialect(name, id, [&] {
      return std::make_unique<StubDialect>(name, context, id);
    });
}

bool hasStubDialects(MLIRContext *context) {
  Dialect *dialect = context->getLoadedDialect(stubDialectNames.front());
  return dialect && dialect->getTypeID() == ids.front();
}

} // namespace rp
