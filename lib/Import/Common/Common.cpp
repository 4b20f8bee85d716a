// Helpers shared by the importers and the exporter.

#include "Common.h"

#include "llvm/Support/Regex.h"

using namespace mlir;

namespace rp {
namespace {

constexpr StringLiteral howToConvert =
    "rp_mlir.export(open(FILE, 'rb').read(), *inputs, path='out') writes text "
    "for the tools";

const llvm::MemoryBuffer &mainBuffer(llvm::SourceMgr &source) {
  return *source.getMemoryBuffer(source.getMainFileID());
}

} // namespace

Location locationAt(llvm::SourceMgr &source, MLIRContext *context,
                    const char *position) {
  auto [line, column] =
      source.getLineAndColumn(SMLoc::getFromPointer(position));
  return FileLineColLoc::get(context, mainBuffer(source).getBufferIdentifier(),
                             line, column);
}

bool isBytecode(StringRef program) { return program.starts_with("ML\xEFR"); }

bool isOwnBytecode(StringRef program) {
  // The header names the producer, and the string table names each dialect.
  return isBytecode(program) && !program.take_front(64).contains("StableHLO") &&
         !program.contains(StringRef("stablehlo\0", 10));
}

FailureOr<StringRef> programText(llvm::SourceMgr &source,
                                 MLIRContext *context) {
  StringRef text = mainBuffer(source).getBuffer();
  auto refuse = [&](const Twine &why) -> LogicalResult {
    return emitError(UnknownLoc::get(context),
                     mainBuffer(source).getBufferIdentifier() + ": " + why);
  };
  text.consume_front("\xEF\xBB\xBF");
  if (text.trim().empty())
    return refuse("the file is empty");
  if (isOwnBytecode(text))
    return text;
  // The serialized form of jax.export holds bytecode.
  if (isBytecode(text) ||
      (text.take_front(256).contains('\0') && text.contains("ML\xEFR")))
    return refuse(
        "StableHLO's bytecode and jax.export's serialized form are read in "
        "Python, through jaxlib; " +
        howToConvert);
  if (text.take_front(256).contains('\0'))
    return refuse(
        "the file is binary or UTF-16; save the program as UTF-8 text");
  if (text.ltrim().starts_with("{ lambda"))
    return refuse(
        "this is a jaxpr; save jax.jit(f).lower(...).as_text() instead");
  if (const char *deep = findTooDeep(text))
    return LogicalResult(emitError(locationAt(source, context, deep),
                                   "brackets are nested more than ")
                         << maxNesting << " deep");
  return text;
}

NamedAttrList attributesOf(Operation *op) {
  NamedAttrList attributes(op->getAttrs());
  if (auto properties =
          dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
    for (NamedAttribute property : properties)
      attributes.set(property.getName(), property.getValue());
  return attributes;
}

std::string adviceOnDynamicShapes() {
  return ("for a program of jax.export, JAX can fix the shapes: " +
          howToConvert)
      .str();
}

LogicalResult checkShape(Location loc, ArrayRef<int64_t> shape) {
  if (ShapedType::isDynamicShape(shape))
    return emitError(loc, "dynamic shapes are not supported; ")
           << adviceOnDynamicShapes();
  if (std::ssize(shape) > maxRank)
    return emitError(loc, "a tensor has rank ")
           << shape.size() << "; the limit is " << maxRank;
  if (extentOf(shape) > maxElements)
    return emitError(loc, "a tensor has more than 2^40 elements");
  return success();
}

std::string foreignName(OperationName name) {
  if (name.hasTrait<trait::Native>())
    return "";
  return ((name.hasTrait<trait::Chlo>() ? "chlo." : "stablehlo.") +
          name.stripDialect())
      .str();
}

std::optional<RegisteredOperationName> nativeName(OperationName foreign) {
  StringRef mnemonic = foreign.stripDialect();
  if (mnemonic == "partition_id")
    mnemonic = "replica_id";
  auto name = RegisteredOperationName::lookup(("rp." + mnemonic).str(),
                                              foreign.getContext());
  return name && foreignName(*name).empty() && mnemonic != "copy" ? std::nullopt
                                                                  : name;
}

Value buildUniformOp(ImplicitLocOpBuilder &b, StringRef name, Value x,
                     Type result) {
  OperationState state(b.getLoc(), ("stablehlo." + name).str(), x, result);
  return b.OpBuilder::create(state)->getResult(0);
}

bool isPlacementAnnotation(StringRef target) {
  return llvm::is_contained<StringRef>({"Sharding", "LayoutConstraint",
                                        "annotate_device_placement",
                                        "xla.sdy.FuncResultSharding"},
                                       target);
}

OwningOpRef<ModuleOp> importProgram(llvm::SourceMgr &source,
                                    MLIRContext *context, PrecisionModel model,
                                    const EntryShapes &entry) {
  const llvm::MemoryBuffer &buffer = mainBuffer(source);
  StringRef name = buffer.getBufferIdentifier(),
            start = buffer.getBuffer().take_front(4096);
  bool saysHLO =
      llvm::Regex("^(\xEF\xBB\xBF)?(HloModule|ENTRY) ", llvm::Regex::Newline)
          .match(start);
  bool namedHLO = (name.ends_with(".hlo") || name.ends_with(".txt")) &&
                  !start.contains("module @") && !start.contains("func.func");
  return !isBytecode(start) && (saysHLO || namedHLO)
             ? importHLO(source, context, model)
             : importStableHLO(source, context, model, entry);
}

OwningOpRef<ModuleOp> importProgram(StringRef text, StringRef name,
                                    MLIRContext *context, PrecisionModel model,
                                    const EntryShapes &entry) {
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(text, name),
                            SMLoc());
  return importProgram(source, context, model, entry);
}

func::FuncOp soleComputation(Operation *call, Attribute called) {
  auto names = dyn_cast_if_present<ArrayAttr>(called);
  auto name = names && names.size() == 1 ? dyn_cast<FlatSymbolRefAttr>(names[0])
                                         : nullptr;
  return name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(call, name)
              : nullptr;
}

} // namespace rp
