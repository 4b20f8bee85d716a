// Finds the settings in which two deployments of one model differ, and the
// share of their gap that each causes.

#include "Deployments.h"

#include "../Core/Programs/Preparation.h"
#include "../Core/Programs/SiteLocations.h"
#include "Sorting.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Accumulators.h"
#include "rp/Sites/Attention.h"

using namespace mlir;

namespace rp {
namespace {

constexpr StringLiteral nothing = "none";
constexpr std::pair<StringRef, StringRef> seedKey{"seed",
                                                  "stochastic rounding"};
constexpr StringLiteral precisionNames[] = {
    precisionAttrName, algorithmAttrName, accumulateAttrName};

std::vector<Operation *> opsOf(ModuleOp module) {
  std::vector<Operation *> ops;
  module.walk([&](Operation *op) { ops.push_back(op); });
  return ops;
}

/// Whether they differ at most in the precision of their contractions.
bool haveSameOps(ModuleOp first, ModuleOp second) {
  std::array<OwningOpRef<ModuleOp>, 2> copies{first.clone(), second.clone()};
  for (OwningOpRef<ModuleOp> &copy : copies)
    copy->walk([](ContractionOpInterface op) {
      for (StringRef name : precisionNames)
        op->removeAttr(name);
      op->removeAttr(sourceTagsAttrName);
    });
  return OperationEquivalence::isEquivalentTo(
      *copies[0], *copies[1],
      OperationEquivalence::IgnoreLocations |
          OperationEquivalence::IgnoreDiscardableAttrs);
}

bool isSame(const ArrayView &first, const ArrayView &second) {
  return first.type == second.type &&
         (first.data == second.data ||
          std::memcmp(first.data, second.data, first.bytes()) == 0);
}

/// Describes how `op` multiplies and sums once it has `accumulator`, if any.
std::string describeSums(Operation *op, const Recipe::Sum &accumulator) {
  if (!isContraction(op))
    return accumulator && takesAccumulator(op, *accumulator)
               ? accumulator->format()->str()
               : nothing.str();
  OwningOpRef<Operation *> copy = op->clone();
  if (accumulator && !hasScales(op))
    accumulateIn(*copy, *accumulator);
  ContractionPrecision plan = ContractionPrecision::of(*copy);
  SmallVector<std::string> parts;
  if (plan.core)
    parts.push_back(plan.core.getValue().str());
  else if (accumulator || plan.accumulator)
    parts.push_back(accumulator ? accumulator->str() : plan.accumulator->str());
  if (plan.lhs.format)
    parts.push_back((plan.depth > 1 ? std::to_string(plan.products().size()) +
                                          " products of "
                                    : "operands in ") +
                    plan.lhs.format->str());
  return parts.empty() ? nothing.str() : llvm::join(parts, " with ");
}

/// The formats in which a tensor core gets the op's operands under `plan`, if
/// the plan's operand sites and the element types decide them.
std::optional<std::array<Format, 2>>
findOperandFormats(Operation *op, const RecipePlan &plan,
                   const TensorCore &core) {
  if (!isContraction(op) || hasScales(op))
    return std::nullopt;
  std::array<Recipe::Choice, 2> formats;
  bool roundsValues = false;
  for (auto [site, format] : llvm::zip_equal(plan.sites, plan.formats)) {
    roundsValues |= site.kind != Site::Kind::Operand;
    if (site.kind == Site::Kind::Operand && site.op == op && site.number < 2)
      formats[site.number] = format.element();
  }
  auto formatOf = [&](unsigned side) {
    Type type = elementOf(op->getOperand(side));
    return formats[side].value_or(type.isF32() ? core.formatForF32()
                                               : formatOfType(type));
  };
  if (roundsValues && !(formats[0] && formats[1]))
    return std::nullopt;
  return std::array{formatOf(0), formatOf(1)};
}

/// The device's unit for these formats, as a tensor core of its own.
std::optional<TensorCore> isolateUnit(const TensorCore &core,
                                      const std::array<Format, 2> &formats) {
  std::optional<Unit> unit = core.unitFor(formats[0], formats[1]);
  if (!unit || unit->method != Unit::Truncating || core.keepsF32)
    return std::nullopt;
  return TensorCore{"unit",         unit->terms,   unit->fraction,
                    unit->mantissa, unit->promote, core.split};
}

void addOnce(std::vector<std::string> &list, const std::string &item) {
  if (!llvm::is_contained(list, item))
    list.push_back(item);
}

/// Each setting's share is the mean of what it adds to the reference, and of
/// what the model loses without it. For two settings, that is the Shapley
/// value. An error is squared first, since the squares of independent errors
/// add up.
void setShares(MutableArrayRef<SettingDifference> settings, double whole,
               bool isDivergence) {
  auto size = [&](double gap) { return isDivergence ? gap : gap * gap; };
  auto effects =
      llvm::map_to_vector(settings, [&](const SettingDifference &each) {
        return std::max(size(each.alone) + size(whole) - size(each.without),
                        0.0);
      });
  if (double total = llvm::sum_of(effects);
      whole > 0 && total > 0 && std::isfinite(total))
    for (auto [each, effect] : llvm::zip_equal(settings, effects))
      each.share = effect / total;
}

} // namespace

std::unique_ptr<Deployments> Deployments::of(Side reference, Side model) {
  if (!std::ranges::equal(reference.inputs, model.inputs, isSame) ||
      !haveSameOps(*reference.module, *model.module))
    return nullptr;
  return std::make_unique<Deployments>(std::move(reference), std::move(model));
}

FailureOr<Deployments::Decisions> Deployments::decide(ModuleOp program) const {
  Recipe everyOperand{"",
                      {{.at = "contractions",
                        .round = Format::ofType(APFloat::IEEEhalf()),
                        .isOptional = true}}};
  FailureOr<std::vector<PlannedSite>> operands =
      planSites(program, everyOperand);
  if (failed(operands))
    return failure();
  DenseMap<std::pair<Operation *, unsigned>, StringRef> roles;
  for (const PlannedSite &planned : *operands)
    roles[{planned.site.op, planned.site.number}] = planned.role;
  auto placeOf = [&](const Site &site) -> StringRef {
    if (site.kind != Site::Kind::Operand)
      return "other values";
    StringRef role = roles.lookup({site.op, site.number});
    return site.cacheDims ? "keys and values"
           : role.empty() ? "attention"
                          : role;
  };

  Decisions decisions;
  std::map<std::tuple<Site::Kind, Operation *, unsigned, const void *>, size_t>
      numbers;
  std::array<RecipePlan, 2> plans;
  for (auto [number, side] : llvm::enumerate(sides)) {
    Recipe recipe;
    Recipe::Sum sum;
    if (failed(report(program.getContext(),
                      side.settings->rounding().parse(recipe, sum))))
      return failure();
    FailureOr<RecipePlan> plan = RecipePlan::make(program, recipe, sum);
    if (failed(plan))
      return failure();
    plans[number] = std::move(*plan);
    for (auto [site, format] :
         llvm::zip_equal(plans[number].sites, plans[number].formats)) {
      auto [entry, isNew] = numbers.try_emplace(
          {site.kind, site.op, site.number, site.value.getAsOpaquePointer()},
          decisions.size());
      if (isNew) {
        std::string layer = owningLayerOf(
            {site, "", site.op ? layerOf(site.op) : "", "", false, {}, {}});
        Decision none{{"format", placeOf(site)},
                      layer,
                      nothing.str(),
                      std::nullopt,
                      std::nullopt};
        decisions.push_back({none, none});
      }
      if (site.cacheDims)
        for (Decision &each : decisions[entry->second])
          each.key.second = placeOf(site);
      Decision &own = decisions[entry->second][number];
      own.name = format.str() +
                 (site.cacheDims && format.isBlock() ? " in the cache" : "");
      own.site = site;
      own.format = format;
    }
  }
  for (auto [op, ofReference, ofModel] : llvm::zip_equal(
           opsOf(program), opsOf(*sides[0].module), opsOf(*sides[1].module))) {
    if (!sumsFloats(op))
      continue;
    StringRef place =
        !isContraction(op) ? "other values"
        : roles.lookup({op, 0}).empty() && roles.lookup({op, 1}).empty()
            ? "attention"
            : "layers with weights";
    auto &both = decisions.emplace_back();
    std::array<std::string, 2> operandNames;
    for (auto [own, plan, original, operandName] : llvm::zip_equal(
             both, plans, std::array{ofReference, ofModel}, operandNames)) {
      auto *found = plan.accumulators.find(op);
      Recipe::Sum sum =
          found == plan.accumulators.end() ? Recipe::Sum() : found->second;
      own = {{"accumulator", place},
             layerOf(op),
             describeSums(original, sum),
             std::nullopt,
             std::nullopt,
             op,
             sum,
             original};
      if (auto formats = sum && sum->core()
                             ? findOperandFormats(op, plan, *sum->core())
                             : std::nullopt) {
        own.unit = isolateUnit(*sum->core(), *formats);
        operandName = formats->front().name;
      }
    }
    // One device may sum two formats in quite different ways.
    if (both[0].name == both[1].name && both[0].unit && both[1].unit &&
        both[0].unit->str() != both[1].unit->str())
      for (auto [own, operandName] : llvm::zip_equal(both, operandNames))
        own.name += " for " + operandName;
    if (!plans[0].kernels.contains(op) && !plans[1].kernels.contains(op))
      continue;
    for (auto [own, plan] : llvm::zip_equal(decisions.emplace_back(), plans)) {
      Recipe::Kernel kernel = plan.kernels.lookup(op);
      own = {.key = {"kernel", "attention"},
             .layer = layerOf(op),
             .name = spell(kernel),
             .op = op,
             .kernel = kernel};
    }
  }
  // A seed matters only where both sides draw random bits.
  auto draws = [](const Decision &own) {
    const Format *format = own.format        ? &*own.format
                           : own.accumulator ? own.accumulator->format()
                                             : nullptr;
    return format && format->isStochastic();
  };
  for (size_t i : llvm::seq(decisions.size()))
    if (llvm::all_of(decisions[i], draws))
      for (auto [own, side] : llvm::zip_equal(decisions.emplace_back(), sides))
        own = {seedKey, decisions[i][0].layer,
               std::to_string(side.settings->seed)};
  return decisions;
}

OwningOpRef<ModuleOp>
Deployments::mix(function_ref<bool(const Key &)> takesModel) const {
  OwningOpRef<ModuleOp> program = sides[0].module.get().clone();
  FailureOr<Decisions> decisions = decide(*program);
  if (failed(decisions))
    return nullptr;
  // The ops that get an operand in another format than a side gives it.
  std::array<DenseSet<Operation *>, 2> mixed;
  for (const auto &[reference, model] : *decisions)
    if (auto site = reference.site ? reference.site : model.site;
        site && site->kind == Site::Kind::Operand &&
        reference.name != model.name)
      mixed[!takesModel(model.key)].insert(site->op);
  RecipePlan plan;
  for (const auto &both : *decisions) {
    bool side = takesModel(both[0].key);
    const Decision &chosen = both[side];
    if (chosen.site) {
      plan.sites.push_back(*chosen.site);
      plan.formats.push_back(*chosen.format);
    }
    if (chosen.kernel)
      plan.kernels[chosen.op] = chosen.kernel;
    if (chosen.original && isContraction(chosen.op)) {
      for (StringRef name : precisionNames)
        chosen.op->removeAttr(name);
      copyPrecision(chosen.original, chosen.op);
    }
    if (!chosen.accumulator)
      continue;
    // A mix may pair formats that neither side does. They must not pick another
    // unit, or the format would be blamed for what the unit does.
    Accumulator sum = chosen.unit && mixed[side].contains(chosen.op)
                          ? *chosen.unit
                          : *chosen.accumulator;
    if (sum.core()) {
      TensorCore core = *sum.core();
      core.widens = true;
      sum = core;
    }
    plan.accumulators.insert({chosen.op, sum});
  }
  // A site of one side may lie within the other side's attention kernel.
  DenseSet<Operation *> inKernels;
  for (Operation *op : llvm::make_first_range(plan.kernels))
    inKernels.insert_range(llvm::cantFail(Attention::of(op)).inner);
  for (size_t i : llvm::reverse(llvm::seq(plan.sites.size())))
    if (const Site &site = plan.sites[i];
        site.kind == Site::Kind::Value && inKernels.contains(site.op)) {
      plan.sites.erase(&site);
      plan.formats.erase(plan.formats.begin() + static_cast<int64_t>(i));
    }
  plan.apply();
  return program;
}

LogicalResult Deployments::measure(Explanation &explanation,
                                   Predictions *predictions,
                                   ArrayRef<PaddedElements> padding,
                                   const PipelineOptions &pipeline,
                                   const ExplainControl &control) {
  FailureOr<Decisions> decisions = decide(*sides[0].module);
  if (failed(decisions))
    return failure();
  llvm::MapVector<Key, SettingDifference> found;
  for (const auto &[reference, model] : *decisions) {
    if (reference.name == model.name)
      continue;
    SettingDifference &setting =
        found
            .insert(
                {model.key, {model.key.first.str(), model.key.second.str()}})
            .first->second;
    addOnce(setting.ofReference, reference.name);
    addOnce(setting.ofModel, model.name);
    addOnce(setting.layers, model.layer);
  }

  const std::string &entry = sides[0].settings->entry;
  auto function = sides[0].module->lookupSymbol<func::FuncOp>(entry);
  SmallVector<Array> exact;
  // The first run is the reference's.
  auto gapOf =
      [&](function_ref<bool(const Key &)> takesModel) -> FailureOr<double> {
    if (explanation.interrupted)
      return 0.0;
    OwningOpRef<ModuleOp> program = mix(takesModel);
    PipelineOptions seeded = pipeline;
    if (found.contains(seedKey))
      seeded.seed = sides[takesModel(seedKey)].settings->seed;
    std::unique_ptr<Executable> executable =
        program ? Executable::compile(*program, entry, seeded) : nullptr;
    FailureOr<SmallVector<Array>> outputs = allocateResults(function);
    if (!executable || failed(outputs))
      return failure();
    FailureOr<RunOutcome> outcome =
        executable->runWatched(sides[0].inputs, viewsOf(*outputs),
                               {.isInterrupted = control.isInterrupted});
    explanation.interrupted = succeeded(outcome) && outcome->wasInterrupted;
    if (failed(outcome) || explanation.interrupted)
      return failed(outcome) ? FailureOr<double>() : 0.0;
    if (exact.empty()) {
      exact = *outputs;
      if (predictions)
        predictions->keepReference(exact[predictions->result]);
      return 0.0;
    }
    Distance whole;
    for (unsigned result = 0; result < exact.size(); ++result) {
      if (!isMeasured(function, result))
        continue;
      FailureOr<Array> got = padding[result].cleared((*outputs)[result]),
                       wanted = padding[result].cleared(exact[result]);
      if (failed(got) || failed(wanted))
        return failure();
      whole.add(distanceOf(*got, *wanted));
    }
    if (!predictions || !std::isfinite(whole.relative()))
      return whole.relative();
    predictions->keep((*outputs)[predictions->result]);
    return predictions->divergence(padding);
  };

  double whole = explanation.divergence.value_or(explanation.difference.error);
  if (found.size() > 1 && failed(gapOf([](const Key &) { return false; })))
    return failure();
  for (auto &[key, setting] : found) {
    FailureOr<double> alone = whole, without = 0.0;
    if (found.size() > 1)
      alone = gapOf([&key = key](const Key &other) { return other == key; });
    if (found.size() > 2 && succeeded(alone))
      without = gapOf([&key = key](const Key &other) { return other != key; });
    if (failed(alone) || failed(without))
      return failure();
    setting.alone = *alone;
    setting.without = *without;
    sortByFallingCost(setting.layers, [&](const std::string &layer) {
      const LayerCost *cost = explanation.costOf(layer);
      return cost ? cost->figure() : 0;
    });
  }
  if (explanation.interrupted)
    return success();
  llvm::append_range(explanation.settings, llvm::make_second_range(found));
  if (std::vector<SettingDifference> &two = explanation.settings;
      two.size() == 2)
    std::tie(two[0].without, two[1].without) =
        std::pair(two[1].alone, two[0].alone);
  setShares(explanation.settings, whole, predictions != nullptr);
  sortByFallingCost(explanation.settings, [](const SettingDifference &each) {
    return each.share.value_or(each.alone);
  });
  return success();
}

} // namespace rp
