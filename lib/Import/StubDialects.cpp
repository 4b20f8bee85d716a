// Stand-ins for StableHLO's dialects. `rp` has their syntax, so they define no
// op. They hand each op and attribute to `rp`'s own parser.

#include "Common.h"
#include "Replicas.h"
#include "Sharding.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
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

ParseResult parseForeignOp(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.getStringRef();
  if (name.starts_with("sdy."))
    return parseShardingOp(parser, state);
  if (name == "stablehlo.composite")
    return parseComposite(parser, state);
  std::optional<RegisteredOperationName> native = nativeName(state.name);
  if (!native)
    return parser.emitError(parser.getNameLoc(), "is not supported");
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

  /// What `rp` has no attribute for, it has no use for either.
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
  context->loadDialect<RPDialect, func::FuncDialect>();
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
