// Resolves a recipe's rules against one program.

#include "rp/Sites/Recipes.h"

#include "Selection.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Sites/Accumulators.h"
#include "rp/Sites/Attention.h"
#include "rp/Sites/Weights.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// Records the last rule that matches each site and each summing op.
class Decisions {
public:
  explicit Decisions(ModuleOp module)
      : catalog(module), rules(catalog.sites.size()),
        picked(catalog.sites.size()), pickedInside(picked) {}

  LogicalResult decide(const Recipe &recipe) {
    for (const Recipe::Rule &rule : recipe.rules)
      if (llvm::Error error = add(rule, &rule == &recipe.rules.front()))
        return refuse(rule, llvm::toString(std::move(error)));
    if (failed(findInsidesOfKernels()))
      return failure();
    for (auto [i, site] : llvm::enumerate(catalog.sites))
      if (formatOf(i) && site.kind != Site::Kind::Result &&
          isQuantizedWeight(site.value))
        return refuse(*rules[i], describeRoundingAgain(i));
    for (unsigned site : catalog.unmasked.set_bits())
      catalog.sites[site].maskFloor.reset();
    for (unsigned number : catalog.cached.set_bits())
      if (Site &site = catalog.sites[number]; site.kind == Site::Kind::Operand)
        site.cacheDims =
            catalog.roles().cacheDimsOf(site.op->getOpOperand(site.number));
    return success();
  }

  /// The site's format, or null if the site is not rounded.
  const Format *formatOf(size_t site) const {
    const Recipe::Rule *rule = rules[site];
    const Site &place = catalog.sites[site];
    bool isInKernel =
        place.kind == Site::Kind::Value && inKernels.contains(place.op);
    return rule && rule->round && *rule->round && !isInKernel ? &**rule->round
                                                              : nullptr;
  }

  Recipe::Kernel kernelOf(Operation *op) const {
    const Recipe::Rule *rule = kernels.lookup(op);
    return rule ? rule->attention.value_or(std::nullopt) : getKernel(op);
  }

  Recipe::Sum accumulatorOf(Operation *op, const Recipe::Sum &otherwise) const {
    const Recipe::Rule *rule = sums.lookup(op);
    Recipe::Sum sum = rule ? rule->accumulate.value_or(otherwise) : otherwise;
    return op && sum && takesAccumulator(op, *sum) &&
                   (isContraction(op) || !inKernels.contains(op))
               ? sum
               : std::nullopt;
  }

  /// The sites to round. Unless `withRepeats` is set, a value is rounded to a
  /// given format only once, however many sites refer to it.
  SmallVector<size_t> rounded(bool withRepeats = false) const {
    SmallVector<size_t> chosen;
    DenseMap<Value, size_t> values;
    for (auto [i, site] : llvm::enumerate(catalog.sites)) {
      if (!formatOf(i))
        continue;
      bool isUse =
          site.kind == Site::Kind::Operand || site.kind == Site::Kind::Result;
      Value value = site.kind == Site::Kind::Existing ? site.op->getResult(0)
                                                      : site.value;
      auto earlier = values.find(value);
      // Once an existing rounding is replaced, its result no longer exists, so
      // that site is skipped.
      if (earlier != values.end() &&
          (!isUse ||
           (!withRepeats && *formatOf(earlier->second) == *formatOf(i))))
        continue;
      if (!isUse)
        values[value] = i;
      chosen.push_back(i);
    }
    return chosen;
  }

  SiteCatalog catalog;
  std::vector<const Recipe::Rule *> rules;
  DenseMap<Operation *, const Recipe::Rule *> sums;
  llvm::MapVector<Operation *, const Recipe::Rule *> kernels;

private:
  LogicalResult refuse(const Recipe::Rule &rule, const std::string &why) {
    Location loc = catalog.module.getLoc();
    return emitError(rule.line ? UnknownLoc::get(loc.getContext()) : loc,
                     llvm::toString(rule.refuse(why)));
  }

  std::string describeRoundingAgain(size_t site) {
    const SiteCatalog::Names &names = catalog.namesOf(site);
    StringRef layer = names.layers.empty() ? names.id : names.layers.front();
    return llvm::formatv(
        "the sites '{0}' would round the weight of '{1}', which is already "
        "quantized; leave out the quantized layers, or start from the model "
        "that they were made from",
        rules[site]->at, layer);
  }

  llvm::Error add(const Recipe::Rule &rule, bool isFirst) {
    auto select = [&](BitVector &earlier, bool isChecked, bool reachesInside) {
      return selectSites(
          catalog, rule.at,
          {.picked = isFirst ? nullptr : &earlier,
           .isOptional = rule.isOptional || rule.isDefault || !isChecked,
           .mayHaveNoEffect = !rule.round.value_or(std::nullopt) &&
                              !rule.accumulate.value_or(std::nullopt) &&
                              !rule.attention.value_or(std::nullopt),
           .reachesInside = reachesInside,
           .rounds = !reachesInside && rule.round.value_or(std::nullopt)});
    };
    // A layer's sums are intermediate steps within the user's ops, so the
    // selection for accumulators includes those steps.
    BitVector chosen, chosenInside;
    if (llvm::Error error =
            select(picked, rule.round.has_value(), false).moveInto(chosen))
      return error;
    if (llvm::Error error =
            select(pickedInside, !rule.round, true).moveInto(chosenInside))
      return error;
    picked |= chosen;
    pickedInside |= chosenInside;
    if (rule.round)
      for (unsigned site : chosen.set_bits())
        choose(site, rule);
    if (llvm::Error error = rule.attention ? addKernels(rule, chosenInside)
                                           : llvm::Error::success())
      return error;
    return rule.accumulate ? addSums(rule, chosenInside)
                           : llvm::Error::success();
  }

  /// Assigns `rule` to a site. An existing rounding and its result are adjacent
  /// sites with the same value, so the rule replaces the format of both.
  void choose(size_t number, const Recipe::Rule &rule) {
    rules[number] = &rule;
    ArrayRef<Site> sites = catalog.sites;
    if (number > 0 && sites[number - 1].kind == Site::Kind::Existing &&
        sites[number - 1].op == sites[number].op && formatOf(number - 1) &&
        formatOf(number))
      rules[number - 1] = &rule;
  }

  llvm::Error addSums(const Recipe::Rule &rule, const BitVector &chosen) {
    Recipe::Sum sum = rule.accumulate.value_or(std::nullopt);
    bool isUsed = chosen.none() || rule.isOptional || !sum;
    for (unsigned site : chosen.set_bits())
      if (Operation *op = catalog.sites[site].op;
          op && (sum ? takesAccumulator(op, *sum) : sumsFloats(op))) {
        sums[op] = &rule;
        isUsed = true;
      }
    if (isUsed || hasMark(catalog.module, mark::piece))
      return llvm::Error::success();
    return llvm::createStringError(
        "the sites '" + rule.at +
        (sum && sum->core()
             ? "' hold no dot or convolution for a tensor core"
             : "' hold no dot, convolution or sum to accumulate in"));
  }

  llvm::Error addKernels(const Recipe::Rule &rule, const BitVector &chosen) {
    bool isUsed = rule.isOptional || !rule.attention.value_or(std::nullopt);
    for (unsigned site : chosen.set_bits())
      if (Operation *op = catalog.sites[site].op;
          op && Attention::endsIn(op) && !catalog.roles().isBackward(op)) {
        if (!rule.isDefault || (!kernels.contains(op) && !getKernel(op)))
          kernels[op] = &rule;
        isUsed = true;
      }
    if (isUsed || hasMark(catalog.module, mark::piece) ||
        hasMark(catalog.module, mark::backward))
      return llvm::Error::success();
    return llvm::createStringError(
        (rule.isDefault ? "the program has"
                        : "the sites '" + rule.at + "' hold") +
        " no attention for a kernel to compute: a "
        "softmax of one dot that is an "
        "operand of another" +
        (rule.isDefault ? "" : "; select that second dot"));
  }

  /// A kernel keeps its scores and sums in f32, so they are no sites.
  LogicalResult findInsidesOfKernels() {
    WalkResult walked = catalog.module.walk([&](ContractionOpInterface op) {
      if (!kernelOf(op))
        return WalkResult::advance();
      llvm::Expected<Attention> attention = Attention::of(op);
      if (!attention)
        return WalkResult(emitError(originLocOf(op.getOperation()),
                                    llvm::toString(attention.takeError())));
      inKernels.insert_range(attention->inner);
      return WalkResult::advance();
    });
    return failure(walked.wasInterrupted());
  }

  BitVector picked, pickedInside;
  DenseSet<Operation *> inKernels;
};

/// A recipe that rounds at `selection`. Its format is arbitrary, since the
/// format does not affect which sites are rounded.
Recipe roundingAt(StringRef selection) {
  return {"", {{selection.str(), Format::ofType(APFloat::IEEEdouble())}}};
}

void printColumns(ArrayRef<std::vector<std::string>> rows, raw_ostream &os) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, cell.size());
  for (const auto &row : rows) {
    for (auto [width, cell] : llvm::zip(widths, ArrayRef(row).drop_back()))
      os << llvm::left_justify(cell, width + 2);
    os << row.back() << '\n';
  }
}

} // namespace

FailureOr<SmallVector<Site>> findSites(ModuleOp module, StringRef selection) {
  FailureOr<RecipePlan> plan = RecipePlan::make(module, roundingAt(selection));
  if (failed(plan))
    return failure();
  return std::move(plan->sites);
}

FailureOr<RecipePlan> RecipePlan::make(ModuleOp module, const Recipe &recipe,
                                       const Recipe::Sum &accumulator) {
  Decisions decisions(module);
  if (failed(decisions.decide(recipe)))
    return failure();
  RecipePlan plan;
  for (size_t site : decisions.rounded()) {
    plan.sites.push_back(decisions.catalog.sites[site]);
    plan.formats.push_back(*decisions.formatOf(site));
  }
  module.walk([&](Operation *op) {
    if (Recipe::Sum sum = decisions.accumulatorOf(op, accumulator))
      plan.accumulators.insert({op, *sum});
  });
  for (Operation *op : llvm::make_first_range(decisions.kernels))
    plan.kernels[op] = decisions.kernelOf(op);
  return plan;
}

SmallVector<RoundOp> RecipePlan::apply() const {
  SmallVector<RoundOp> scaled;
  roundAt(sites, [&](TensorBuilder &b, size_t site, Value x) {
    Value y = sites[site].round(b, x, formats[site]);
    if (formats[site].isBlock())
      scaled.push_back(y.getDefiningOp<RoundOp>());
    return y;
  });
  for (const auto &[op, accumulator] : accumulators)
    accumulateIn(op, accumulator);
  for (const auto &[op, kernel] : kernels)
    setKernel(op, kernel);
  return scaled;
}

FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              const Recipe &recipe) {
  Decisions decisions(module);
  if (failed(decisions.decide(recipe)))
    return failure();
  SiteCatalog &catalog = decisions.catalog;
  BitVector isRounded(catalog.sites.size());
  for (size_t i : decisions.rounded())
    isRounded.set(i);
  std::vector<PlannedSite> planned;
  for (auto [i, site] : llvm::enumerate(catalog.sites)) {
    Recipe::Sum sum = decisions.accumulatorOf(site.op, {});
    // A contraction's accumulator is listed at its operands, not at its result.
    if (sum && isContraction(site.op) && site.kind == Site::Kind::Value)
      sum.reset();
    if (!isRounded[i] && !sum)
      continue;
    const SiteCatalog::Names &names = catalog.namesOf(i);
    Roles::Role role = catalog.roleOf(i);
    planned.push_back(
        {site, names.id, names.layers.empty() ? "" : names.layers.front(),
         role == Roles::Role::Weight       ? "weights"
         : role == Roles::Role::Activation ? "activations"
                                           : "",
         role == Roles::Role::Weight ||
             (!site.op && isWeightArgument(originOf(site.value))),
         isRounded[i] ? Recipe::Choice(*decisions.formatOf(i)) : std::nullopt,
         sum});
  }
  return planned;
}

FailureOr<std::vector<PlannedSite>> planSites(ModuleOp module,
                                              StringRef selection) {
  return planSites(module, roundingAt(selection));
}

FailureOr<std::vector<VaryingSite>> findVaryingSites(ModuleOp module,
                                                     const Recipe &recipe) {
  Decisions decisions(module);
  if (failed(decisions.decide(recipe)))
    return failure();
  SiteCatalog &catalog = decisions.catalog;
  std::vector<VaryingSite> found;
  for (size_t i : decisions.rounded(/*withRepeats=*/true))
    if (const Site &site = catalog.sites[i];
        !catalog.roles().isFixed(site.value))
      found.push_back(
          {site, *decisions.formatOf(i), "site:" + catalog.namesOf(i).id});
  return found;
}

LogicalResult printSites(ModuleOp module, const Recipe &recipe,
                         const Recipe::Sum &accumulator, raw_ostream &os) {
  Decisions decisions(module);
  if (failed(decisions.decide(recipe)))
    return failure();
  SiteCatalog &catalog = decisions.catalog;
  Sizes sizes(module);
  std::vector<std::vector<std::string>> rows{
      {"site", "type", "class", "round", "accumulate", "rule"}};
  for (auto [i, site] : llvm::enumerate(catalog.sites)) {
    const Recipe::Rule *rule = decisions.rules[i],
                       *ofSum = decisions.sums.lookup(site.op);
    if (!rule && site.kind != Site::Kind::Operand &&
        !(ofSum && !isContraction(site.op)) &&
        !(recipe.rules.empty() && (site.kind != Site::Kind::Value ||
                                   (isComputed(site) && !isInside(site)))))
      continue;
    Recipe::Sum sum = decisions.accumulatorOf(site.op, accumulator);
    Recipe::Kernel kernel = site.kind == Site::Kind::Operand
                                ? decisions.kernelOf(site.op)
                                : std::nullopt;
    std::string classes = classesOf(catalog, i);
    Type type = site.value.getType();
    if (!sizes.empty())
      type = sizes.withDynamicDims(type);
    rows.push_back(
        {catalog.namesOf(i).id, llvm::formatv("{0}", type),
         classes.empty() ? "-" : classes,
         decisions.formatOf(i) ? decisions.formatOf(i)->str() : "none",
         (sum ? sum->str() : "-") + (kernel ? " in " + kernel->str() : ""),
         rule && rule->line ? "line " + std::to_string(rule->line) : "-"});
  }
  printColumns(rows, os);
  return success();
}

} // namespace rp
