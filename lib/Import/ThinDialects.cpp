// `rp` has StableHLO's syntax, so these dialects define no op. They hand each
// op and attribute to `rp`'s own parser.

#include "Common.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectImplementation.h"

namespace rp {
namespace {

/// Skips from a `<` to its `>`.
ParseResult skipAngles(OpAsmParser &p) {
  if (p.parseLess())
    return failure();
  std::string word;
  StringAttr symbol;
  APInt number;
  for (int depth = 1; depth > 0;) {
    if (succeeded(p.parseOptionalLess()))
      ++depth;
    else if (succeeded(p.parseOptionalGreater()))
      --depth;
    else if (p.parseOptionalKeywordOrString(&word) &&
             p.parseOptionalSymbolName(symbol) && p.parseOptionalComma() &&
             p.parseOptionalEqual() && p.parseOptionalColon() &&
             p.parseOptionalQuestion() && p.parseOptionalLSquare() &&
             p.parseOptionalRSquare() && p.parseOptionalLBrace() &&
             p.parseOptionalRBrace() && p.parseOptionalLParen() &&
             p.parseOptionalRParen() &&
             !p.parseOptionalInteger(number).has_value())
      return p.parseGreater();
  }
  return success();
}

ParseResult parseMesh(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  return failure(parser.parseSymbolName(name) || parser.parseEqual() ||
                 skipAngles(parser) ||
                 parser.parseOptionalAttrDict(state.attributes));
}

ParseResult parseShardingConstraint(OpAsmParser &parser,
                                    OperationState &state) {
  OpAsmParser::UnresolvedOperand operand;
  Type &type = state.types.emplace_back();
  return failure(parser.parseOperand(operand) || skipAngles(parser) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(type) ||
                 parser.resolveOperand(operand, type, state.operands));
}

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

ParseResult parseForeignOp(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.getStringRef();
  if (name == "sdy.mesh")
    return parseMesh(parser, state);
  if (name == "sdy.sharding_constraint" || name == "sdy.reshard")
    return parseShardingConstraint(parser, state);
  if (name == "stablehlo.composite")
    return parseComposite(parser, state);
  std::optional<RegisteredOperationName> native = nativeName(state.name);
  if (!native || name.starts_with("sdy."))
    return parser.emitError(parser.getNameLoc(), "is not supported");
  state.name = *native;
  state.addAttribute(importedAttrName, parser.getBuilder().getUnitAttr());
  return native->getParseAssemblyFn()(parser, state);
}

class ThinDialect : public Dialect {
public:
  ThinDialect(StringRef name, MLIRContext *context, TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseForeignOp);
  }

  /// What `rp` has no attribute for, it has no use for either.
  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    StringRef text = parser.getFullSymbolSpec();
    StringRef mnemonic =
        text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (llvm::is_contained<StringRef>(
            {DirectionAttr::getMnemonic(), OrderingAttr::getMnemonic(),
             PrecisionAttr::getMnemonic(), DotDimensionsAttr::getMnemonic(),
             DotAlgorithmAttr::getMnemonic(), ConvDimensionsAttr::getMnemonic(),
             GatherDimensionsAttr::getMnemonic(),
             ScatterDimensionsAttr::getMnemonic()},
            mnemonic))
      return getContext()->getLoadedDialect<RPDialect>()->parseAttribute(parser,
                                                                         type);
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()), text,
                           NoneType::get(getContext()));
  }
};

} // namespace

void loadImportDialects(MLIRContext *context) {
  context->loadDialect<RPDialect, func::FuncDialect>();
  static constexpr std::array<StringLiteral, 4> names = {"stablehlo", "chlo",
                                                         "mhlo", "sdy"};
  static std::array<SelfOwningTypeID, names.size()> ids;
  for (auto [name, id] : llvm::zip(names, ids))
    context->getOrLoadDialect(name, id, [&] {
      return std::make_unique<ThinDialect>(name, context, id);
    });
}

} // namespace rp
