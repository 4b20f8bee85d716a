// Marks: attributes in which a front end passes extra facts about a program.

#include "rp/Dialect/RP/Marks.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Formats/AttentionKernel.h"

using namespace mlir;

namespace rp {
namespace {

/// What may hold an attribute.
enum Holder : unsigned {
  OfModule = 1,
  OfOp = 2,
  OfArgument = 4,
  OfResult = 8,
};

struct MarkRow {
  StringLiteral name;
  unsigned holders;
  bool isInherited = false;
  bool (*hasKind)(Attribute) = [](Attribute x) { return isa<UnitAttr>(x); };
  StringLiteral kind = "a unit attribute";
};

bool isLabelConvention(Attribute value) {
  auto text = dyn_cast<StringAttr>(value);
  return text && llvm::is_contained<StringRef>({"causal", "seq2seq", "aligned"},
                                               text.getValue());
}

bool isKernel(Attribute value) {
  auto text = dyn_cast<StringAttr>(value);
  return text && llvm::expectedToOptional(AttentionKernel::parse(text));
}

bool isNumber(Attribute value) {
  auto number = dyn_cast<IntegerAttr>(value);
  return number && number.getType().isSignlessInteger(64);
}

constexpr MarkRow markRows[] = {
    {mark::pytorch, OfModule},
    {mark::forward, OfModule},
    {mark::piece, OfModule},
    {mark::backward, OfModule | OfOp, true},
    {mark::inside, OfOp | OfArgument, true},
    {mark::gradient, OfOp | OfArgument},
    {mark::upcast, OfOp, true},
    {mark::speculative, OfOp, true},
    {mark::choice, OfOp},
    {mark::sampler, OfOp, true},
    {mark::unmasked, OfOp},
    {mark::bounded, OfOp},
    {mark::weighted, OfOp},
    {mark::attention, OfOp},
    {mark::head, OfOp},
    {mark::router, OfOp},
    {mark::linear, OfOp},
    {mark::takesCodes, OfOp},
    {mark::resumes, OfOp},
    {mark::noTF32, OfOp, true},
    {mark::bf16Factors, OfOp},
    {mark::plainFormat, OfOp},
    {mark::deterministic, OfOp},
    {mark::weight, OfArgument},
    {mark::transposed, OfArgument},
    {mark::cache, OfResult},
    {originAttrName, OfOp | OfArgument, true,
     [](Attribute x) { return isa<LocationAttr>(x); }, "a location"},
    {resultNameAttrName, OfResult, false,
     [](Attribute x) { return isa<StringAttr>(x); }, "a string"},
    {layerAttrName, OfOp, false, [](Attribute x) { return isa<StringAttr>(x); },
     "a string"},
    {kernelAttrName, OfOp, false, isKernel,
     R"(an attention kernel, such as "tiled")"},
    {updatedAttrName, OfArgument, false, isNumber, "an integer"},
    {labelsAttrName, OfModule, false, isLabelConvention,
     R"("causal", "seq2seq" or "aligned")"},
    {vocabulariesAttrName, OfModule, false,
     [](Attribute x) { return isa<DenseI64ArrayAttr>(x); }, "an array<i64>"}};

/// Internal attributes, which rp's passes use to communicate with each other.
constexpr StringLiteral passAttrNames[] = {
    "rp.checks",           "rp.collectives", "rp.cost",        "rp.dealt",
    "rp.imported",         "rp.multiplies",  "rp.on_gpu",      "rp.original",
    "rp.partition",        "rp.per_call",    "rp.source_tags", "rp.switch",
    "rp.takes_plain_dots", "rp.takes_sizes", "rp.user_op"};

const MarkRow *findMarkRow(StringRef name) {
  const auto *row = std::ranges::find(markRows, name, &MarkRow::name);
  return row == std::end(markRows) ? nullptr : row;
}

LogicalResult verifyMark(Operation *op, NamedAttribute attribute, Holder holder,
                         StringRef what) {
  StringRef name = attribute.getName();
  const MarkRow *row = findMarkRow(name);
  if (!row)
    return llvm::is_contained(passAttrNames, name)
               ? success()
               : op->emitOpError("has the unknown attribute '") << name << "'";
  if (!(row->holders & holder))
    return op->emitOpError("has '")
           << name << "', which is not allowed on " << what;
  if (!row->hasKind(attribute.getValue()))
    return op->emitOpError("has '") << name << "' = " << attribute.getValue()
                                    << ", which must be " << row->kind;
  return success();
}

Attribute attributeOf(Value value, StringRef name) {
  if (Operation *op = value.getDefiningOp())
    return op->getDiscardableAttr(name);
  Block *block = value.getParentBlock();
  auto function =
      dyn_cast_if_present<FunctionOpInterface>(block->getParentOp());
  unsigned number = cast<BlockArgument>(value).getArgNumber();
  return function && block->isEntryBlock() &&
                 number < function.getNumArguments()
             ? function.getArgAttr(number, name)
             : Attribute();
}

/// Adds the name and the marks in `loc` to `attributes`, and returns whether
/// there were any. rp 0.2 wrote marks as nested `fused<"MARK">[...]` locations.
bool pinLocation(Location loc, Holder holder, NamedAttrList &attributes) {
  if (attributes.get(originAttrName))
    return false;
  size_t before = attributes.getAttrs().size();
  if (holder != OfModule && loc->findInstanceOf<NameLoc>())
    attributes.set(originAttrName, LocationAttr(loc));
  while (auto call = dyn_cast<CallSiteLoc>(loc))
    loc = call.getCallee();
  Attribute unit = UnitAttr::get(loc.getContext());
  while (auto fused = dyn_cast<FusedLocWith<StringAttr>>(loc)) {
    StringRef name = fused.getMetadata();
    if (const MarkRow *row = findMarkRow(name);
        row && (row->holders & holder) && row->hasKind(unit))
      attributes.set(name, unit);
    if (holder == OfModule && (name == mark::forward || name == mark::backward))
      attributes.set(mark::pytorch, unit);
    if (fused.getLocations().empty())
      break;
    loc = fused.getLocations().front();
  }
  return attributes.getAttrs().size() > before;
}

} // namespace

LogicalResult RPDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attribute) {
  if (attribute.getName() == sizesAttrName && isa<ModuleOp>(op))
    return verifySizes(op, attribute.getValue());
  if (attribute.getName() == shapeAttrName) {
    auto module = op->getParentOfType<ModuleOp>();
    if (module && module->hasAttr(sizesAttrName))
      return success();
    return op->emitOpError("has '")
           << shapeAttrName << "', which needs a module with symbolic sizes";
  }
  return isa<ModuleOp>(op) ? verifyMark(op, attribute, OfModule, "a module")
                           : verifyMark(op, attribute, OfOp, "an op");
}

LogicalResult RPDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                  unsigned,
                                                  NamedAttribute attribute) {
  return verifyMark(op, attribute, OfArgument, "an argument");
}

LogicalResult RPDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                     unsigned,
                                                     NamedAttribute attribute) {
  return verifyMark(op, attribute, OfResult, "a result");
}

bool isRequirement(Operation *op) {
  auto check = dyn_cast<CustomCallOp>(op);
  return check && check.getCallTargetName().starts_with(requirementPrefix);
}

void dropRequirements(ModuleOp module) {
  module.walk([](CustomCallOp check) {
    if (isRequirement(check))
      check.erase();
  });
}

bool hasMark(Operation *op, StringRef mark) {
  return op->getDiscardableAttr(mark) != nullptr;
}

bool hasMark(Value value, StringRef mark) {
  return attributeOf(value, mark) != nullptr;
}

void setMark(Operation *op, StringRef mark) {
  op->setDiscardableAttr(mark, UnitAttr::get(op->getContext()));
}

Location originLocOf(Operation *op) {
  auto origin = op->getAttrOfType<LocationAttr>(originAttrName);
  return origin ? Location(origin) : op->getLoc();
}

Location originLocOf(Value value) {
  auto origin =
      dyn_cast_if_present<LocationAttr>(attributeOf(value, originAttrName));
  return origin ? Location(origin) : value.getLoc();
}

DictionaryAttr inheritedFrom(Operation *op) {
  NamedAttrList inherited;
  for (NamedAttribute attribute : op->getRawDictionaryAttrs())
    if (const MarkRow *row = findMarkRow(attribute.getName());
        row && row->isInherited)
      inherited.push_back(attribute);
  return inherited.getDictionary(op->getContext());
}

bool takesMarks(Operation *op) {
  return !op->hasTrait<OpTrait::IsTerminator>() && !isInScalarRegion(op) &&
         !isa<FunctionOpInterface>(op) &&
         op->getParentOfType<FunctionOpInterface>();
}

bool pinLocations(ModuleOp module) {
  bool hasPinned = false;
  module.walk([&](Operation *op) {
    if (auto function = dyn_cast<FunctionOpInterface>(op);
        function && !function.isExternal()) {
      bool isChanged = false;
      auto all = llvm::map_to_vector(
          // A GPU function has extra block arguments for its memory buffers.
          function.getArguments().take_front(function.getNumArguments()),
          [&](BlockArgument argument) {
            NamedAttrList own(function.getArgAttrDict(argument.getArgNumber()));
            isChanged |= pinLocation(argument.getLoc(), OfArgument, own);
            return own.getDictionary(op->getContext());
          });
      if (isChanged)
        function.setAllArgAttrs(all);
      hasPinned |= isChanged;
    }
    if (op != module && !takesMarks(op))
      return;
    NamedAttrList own(op->getDiscardableAttrDictionary());
    if (!pinLocation(op->getLoc(), op == module ? OfModule : OfOp, own))
      return;
    for (NamedAttribute attribute : own)
      op->setDiscardableAttr(attribute.getName(), attribute.getValue());
    hasPinned = true;
  });
  return hasPinned;
}

void dropOrigins(ModuleOp module) {
  module.getBodyRegion().walk([](Operation *op) {
    for (NamedAttribute attribute : op->getRawDictionaryAttrs())
      if (findMarkRow(attribute.getName()) &&
          !llvm::is_contained<StringRef>({mark::bounded, mark::takesCodes,
                                          mark::resumes, mark::plainFormat,
                                          mark::deterministic, kernelAttrName},
                                         attribute.getName().getValue()))
        op->removeDiscardableAttr(attribute.getName());
    if (auto function = dyn_cast<FunctionOpInterface>(op);
        function && function.getAllArgAttrs()) {
      SmallVector<DictionaryAttr> all;
      function.getAllArgAttrs(all);
      for (DictionaryAttr &attributes : all) {
        NamedAttrList kept(attributes);
        for (StringRef name : {originAttrName, mark::inside, mark::transposed})
          kept.erase(name);
        attributes = kept.getDictionary(op->getContext());
      }
      function.setAllArgAttrs(all);
    }
  });
}

} // namespace rp
