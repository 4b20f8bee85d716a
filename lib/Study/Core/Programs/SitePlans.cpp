// What recipes come to in a program: their bits, and a recipe for a given plan.

#include "SitePlans.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

/// Whether `in:` can take the name as it is.
bool isPlain(StringRef name) {
  return !name.empty() && llvm::all_of(name, [](char c) {
    return llvm::isAlnum(c) || StringRef("._-").contains(c);
  });
}

} // namespace

FailureOr<std::vector<Plan>> plansOf(ModuleOp module,
                                     ArrayRef<Recipe> recipes) {
  std::vector<Plan> plans;
  for (const Recipe &recipe : recipes) {
    FailureOr<Plan> plan = planSites(module, recipe);
    if (failed(plan))
      return failure();
    plans.push_back(std::move(*plan));
  }
  return plans;
}

Value inputOf(const PlannedSite &planned) {
  if (planned.role.empty())
    return {};
  Value input = planned.site.op->getOperand(
      planned.isWeight ? 1 - planned.site.number : planned.site.number);
  // A slice of a tensor is another input.
  for (Operation *op = nullptr;
       isa_and_present<ConvertOp, CopyOp, ReshapeOp, TransposeOp>(
           op = input.getDefiningOp());)
    input = op->getOperand(0);
  return input;
}

void Storage::cover(ArrayRef<PlannedSite> plan) {
  for (const PlannedSite &planned : plan)
    if (planned.round)
      covered.insert({planned.id, &planned});
}

Storage::Total Storage::of(ArrayRef<PlannedSite> plan,
                           bool weightsAlone) const {
  llvm::StringMap<double> narrowed;
  for (const PlannedSite &planned : plan)
    if (planned.round)
      narrowed[planned.id] = bitsPerValue(*planned.round);
  Total total;
  for (auto [id, planned] : covered) {
    if (weightsAlone && !planned->isWeight)
      continue;
    auto count = static_cast<double>(countOf(planned->site.value)),
         own = static_cast<double>(bitsOf(elementOf(planned->site.value)));
    total.bits +=
        count * (narrowed.contains(id) ? std::min(narrowed[id], own) : own);
    total.elements += count;
  }
  return total;
}

FailureOr<Recipe> recipeFor(ModuleOp module, const Plan &plan) {
  Recipe recipe{"search", {}};
  llvm::StringSet<> written;
  for (const PlannedSite &planned : plan)
    if (std::string at = (planned.role + " & in:" + planned.layer).str();
        planned.round && !planned.role.empty() && isPlain(planned.layer) &&
        written.insert(at).second)
      recipe.rules.push_back({at, planned.round});

  // A name also matches the layers within it, and those that end like it.
  FailureOr<Plan> got = planSites(module, recipe);
  if (failed(got))
    return failure();
  std::map<StringRef, const PlannedSite *> others;
  for (const PlannedSite &planned : *got)
    others[planned.id] = &planned;
  auto add = [&](StringRef id, const Recipe::Choice &round) -> Recipe::Rule & {
    return recipe.rules.emplace_back(Recipe::Rule{
        .at = ("site:" + id).str(), .round = round, .isOptional = true});
  };
  for (const PlannedSite &planned : plan) {
    auto found = others.extract(planned.id);
    if (!planned.accumulate && found && found.mapped()->round == planned.round)
      continue;
    Recipe::Rule &rule = add(planned.id, planned.round);
    if (planned.accumulate)
      rule.accumulate = planned.accumulate;
    if (planned.site.cacheDims)
      rule.at += " & kv";
  }
  for (StringRef id : llvm::make_first_range(others))
    add(id, std::nullopt);
  if (recipe.rules.empty())
    recipe.rules.push_back({"all", Recipe::Choice()});
  return recipe;
}

} // namespace rp
