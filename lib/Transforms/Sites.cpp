// The places where a program can round, and how users name them.

#include "rp/Transforms/Sites.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Transforms/Samplers.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace rp {
namespace {

/// The op takes the operand as a reduction's initial value.
bool startsReduction(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<ReduceOp, ReduceWindowOp>(user))
    return use.getOperandNumber() >= user->getNumResults();
  if (isa<SelectAndScatterOp>(user))
    return use.getOperandNumber() == 2;

  // JAX writes `max(x, initial=-inf)` as a maximum after the reduction.
  auto constant = dyn_cast_if_present<FloatAttr>(getSplatElement(use.get()));
  return isa<MaximumOp, MinimumOp>(user) && constant &&
         constant.getValue().isInfinity() &&
         user->getOperand(1 - use.getOperandNumber()).getDefiningOp<ReduceOp>();
}

/// The use leads to initial values alone, through any broadcasts and reshapes.
bool isInitialValue(OpOperand &first) {
  SmallVector<OpOperand *> pending{&first};
  while (!pending.empty()) {
    OpOperand &use = *pending.pop_back_val();
    Operation *user = use.getOwner();
    if (isa<BroadcastInDimOp, ReshapeOp>(user) && !user->use_empty())
      llvm::append_range(pending, llvm::make_pointer_range(user->getUses()));
    else if (!startsReduction(use))
      return false;
  }
  return true;
}

bool hasMark(Location loc, StringRef mark) {
  auto fused = dyn_cast<FusedLocWith<StringAttr>>(loc);
  return fused && fused.getMetadata() == mark;
}

bool isInside(const Site &site) { return hasMark(site.getLoc(), "rp.inside"); }

/// Whether `all` names the site.
bool isComputed(const Site &site) {
  if (isInside(site))
    return false;
  if (site.kind != Site::Kind::Value || !site.op)
    return site.kind == Site::Kind::Value;
  if (isInSampler(site.op) && !isa<FusionOp>(site.op))
    return !feedsOnlySamplers(site.value);
  if (isa<ConstantOp>(site.op))
    return site.value.use_empty() || !feedsOnlySamplers(site.value);
  return !site.op->hasTrait<trait::MovesOnly>();
}

bool locationMatches(Location loc, const llvm::Regex &pattern) {
  return loc
      ->walk([&](Location part) {
        std::string text;
        if (auto name = dyn_cast<NameLoc>(part))
          text = name.getName().str();
        else if (auto file = dyn_cast<FileLineColRange>(part))
          text =
              (file.getFilename().getValue() + ":" +
               Twine(file.getStartLine()) + ":" + Twine(file.getStartColumn()))
                  .str();
        return !text.empty() && pattern.match(text) ? WalkResult::interrupt()
                                                    : WalkResult::advance();
      })
      .wasInterrupted();
}

Value asUserKnows(BlockArgument argument) {
  if (hasMark(argument.getLoc(), "rp.transposed") && argument.hasOneUse())
    if (auto transpose = dyn_cast<TransposeOp>(*argument.user_begin()))
      return transpose;
  return argument;
}

/// Every site of the program.
SmallVector<Site> allSites(ModuleOp module) {
  SmallVector<Site> sites;
  auto addValue = [&](Value value, Operation *op, unsigned number) {
    if (isFloat(getElementTypeOrSelf(value)) &&
        isa<RankedTensorType>(value.getType()) &&
        (value.use_empty() || !llvm::all_of(value.getUses(), isInitialValue)))
      sites.push_back({Site::Kind::Value, value, op, number});
  };
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    for (BlockArgument argument : function.getArguments())
      addValue(asUserKnows(argument), nullptr, argument.getArgNumber());
    function.getBody().walk([&](Operation *op) {
      if (isa<RoundingOpInterface>(op))
        sites.push_back({Site::Kind::Existing, op->getOperand(0), op});
      if (!isa_and_present<RPDialect>(op->getDialect()) || isInScalarRegion(op))
        return;
      if (isContraction(op))
        for (unsigned number : {0, 1})
          if (isFloat(elementOf(op->getOperand(number))))
            sites.push_back(
                {Site::Kind::Operand, op->getOperand(number), op, number});
      for (OpResult result : op->getResults())
        addValue(result, op, result.getResultNumber());
    });
  }
  return sites;
}

using Matcher = std::function<bool(const Site &)>;

/// The test for one part of a selection.
llvm::Expected<Matcher> parsePart(StringRef part) {
  using enum Site::Kind;

  if (part == "all")
    return isComputed;
  if (part == "inputs")
    return [](const Site &s) { return !s.op && !isInside(s); };
  if (part == "contractions")
    return [](const Site &s) { return s.kind == Operand; };
  if (part == "existing")
    return [](const Site &s) { return s.kind == Existing; };
  if (part.consume_front("op:"))
    return [name = part.substr(part.find('.') + 1)](const Site &s) {
      return s.kind == Value && s.op && s.op->getName().stripDialect() == name;
    };
  if (part.consume_front("loc:")) {
    auto pattern = std::make_shared<llvm::Regex>(part);
    if (std::string why; !pattern->isValid(why))
      return llvm::createStringError("bad regular expression '" + part +
                                     "': " + why);
    return [pattern](const Site &s) {
      return s.kind == Value && !isInside(s) &&
             locationMatches(s.getLoc(), *pattern);
    };
  }
  return llvm::createStringError("unknown site '" + part +
                                 "'; the sites are all, inputs, contractions, "
                                 "existing, op:NAME and loc:REGEX");
}

/// Splits at commas, except those within a regular expression's brackets.
SmallVector<StringRef> splitSelection(StringRef selection) {
  SmallVector<StringRef> parts;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < selection.size(); ++i) {
    char c = selection[i];
    if (c == '\\')
      ++i;
    depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
    if (c == ',' && depth <= 0)
      parts.push_back(selection.slice(std::exchange(start, i + 1), i).trim());
  }
  parts.push_back(selection.substr(start).trim());
  return parts;
}

} // namespace

std::string Site::describe() const {
  if (!op)
    return "argument " + std::to_string(number);
  std::string name = op->getName().stripDialect().str();
  if (kind == Kind::Operand)
    return name + " operand " + std::to_string(number);
  // A rounding is known by what it rounds.
  if (Operation *producer = value.getDefiningOp();
      kind == Kind::Existing && producer)
    return name + " of " + producer->getName().stripDialect().str();
  return name;
}

FailureOr<SmallVector<Site>> findSites(ModuleOp module, StringRef selection) {
  SmallVector<Site> sites = allSites(module);
  BitVector chosen(sites.size());
  for (StringRef part : splitSelection(selection)) {
    llvm::Expected<Matcher> matches = parsePart(part);
    if (!matches)
      return emitError(module.getLoc(), llvm::toString(matches.takeError()));
    BitVector matched(sites.size());
    for (auto [i, site] : llvm::enumerate(sites))
      matched[i] = (*matches)(site);
    if (matched.none() && !hasMark(module.getLoc(), "rp.piece"))
      return emitError(module.getLoc(), "the site '")
             << part << "' matches no float value in the program";
    chosen |= matched;
  }

  // A value is rounded once, however many parts of the selection name it.
  SmallVector<Site> selected;
  DenseSet<Value> rounded;
  for (unsigned i : chosen.set_bits()) {
    const Site &site = sites[i];
    if (site.kind == Site::Kind::Operand
            ? !rounded.contains(site.value)
            : rounded
                  .insert(site.kind == Site::Kind::Existing
                              ? site.op->getResult(0)
                              : site.value)
                  .second)
      selected.push_back(site);
  }
  return selected;
}

void roundAt(ArrayRef<Site> sites,
             function_ref<Value(TensorBuilder &, size_t, Value)> round) {
  for (auto [index, site] : llvm::enumerate(sites)) {
    TensorBuilder b(site.getLoc(), site.getLoc().getContext());
    if (site.kind == Site::Kind::Value) {
      Value value = site.value;
      SmallVector<OpOperand *> uses;
      for (OpOperand &use : value.getUses())
        if (!isInitialValue(use))
          uses.push_back(&use);
      b.setInsertionPointAfterValue(value);
      Value result = round(b, index, value);
      for (OpOperand *use : uses)
        use->set(result);
      continue;
    }
    b.setInsertionPoint(site.op);
    Value result = round(b, index, site.op->getOperand(site.number));
    if (site.kind == Site::Kind::Operand) {
      site.op->setOperand(site.number, result);
      continue;
    }
    if (auto replacement = result.getDefiningOp<RoundOp>();
        replacement && isa<RoundOp>(site.op) && !replacement.getAxis())
      replacement.setAxisAttr(cast<RoundOp>(site.op).getAxisAttr());
    site.op->getResult(0).replaceAllUsesWith(result);
    site.op->erase();
  }
}

} // namespace rp
