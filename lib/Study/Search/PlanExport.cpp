// Writes the plan that a search found as a recipe.

#include "PlanExport.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

/// Whether the name can follow `in:` without quoting.
bool isPlain(StringRef name) {
  return !name.empty() && llvm::all_of(name, [](char c) {
    return llvm::isAlnum(c) || StringRef("._-").contains(c);
  });
}

} // namespace

Value layerInputOf(const PlannedSite &planned) {
  if (planned.role.empty())
    return {};
  Value input = planned.site.op->getOperand(
      planned.isWeight ? 1 - planned.site.number : planned.site.number);
  // Slices are not followed, since a slice of a tensor is a different input.
  for (Operation *op = nullptr;
       isa_and_present<ConvertOp, CopyOp, ReshapeOp, TransposeOp>(
           op = input.getDefiningOp());)
    input = op->getOperand(0);
  return input;
}

FailureOr<Recipe> recipeFor(ModuleOp module, const SitePlan &plan) {
  Recipe recipe{"search", {}};
  llvm::StringSet<> written;
  for (const PlannedSite &planned : plan)
    if (std::string at = (planned.role + " & in:" + planned.layer).str();
        planned.round && !planned.role.empty() && isPlain(planned.layer) &&
        written.insert(at).second)
      recipe.rules.push_back({at, planned.round});

  // A layer's name also matches its sublayers, and layers whose names end the
  // same way. Rules for single sites correct that.
  FailureOr<SitePlan> got = planSites(module, recipe);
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
