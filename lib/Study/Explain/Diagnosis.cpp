// Observes each op during a run, and finds the faults that leave all values
// finite.

#include "Diagnosis.h"

#include "../Core/Programs/FixedValues.h"

#include "rp/Dialect/RP/Precision.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

bool becomesSpecial(ValuePair number) {
  auto [value, exact] = number;
  return std::isfinite(exact) && value != exact &&
         (!std::isfinite(value) || value == 0 || std::abs(value) == 1);
}

ValueRange operandsOf(Value value) {
  Operation *op = value.getDefiningOp();
  return op ? op->getOperands() : ValueRange();
}

} // namespace

std::string valueText(double value) {
  return std::isnan(value) ? "NaN"
                           : formatv("{0}", llvm::format("%.6g", value)).str();
}

Diagnosis::Diagnosis(const LayerStructure &structure, const RecipePlan &plan,
                     const ComparisonProgram::Context &context)
    : structure(structure), plan(plan), context(context) {
  for (auto [site, format] : llvm::zip_equal(plan.sites, plan.formats))
    if (site.kind == Site::Kind::Operand)
      useFormats[&site.op->getOpOperand(site.number)] = &format;
    else
      valueFormats[site.kind == Site::Kind::Value ? site.value
                                                  : site.op->getResult(0)] =
          &format;
  for (Operation *op : structure.ops)
    if (isa<DequantizeOp>(op)) {
      auto isOwnValue = [&](Value x) {
        Operation *step = x.getDefiningOp();
        return !step || !hasMark(step, mark::inside) ||
               originLocOf(step) != originLocOf(op);
      };
      encodingSteps.insert_range(llvm::make_filter_range(
          sourcesOf(op->getOperands(), isOwnValue), std::not_fn(isOwnValue)));
    }
}

const Format *Diagnosis::formatOf(Value value) const {
  return valueFormats.lookup(value);
}

const Format *Diagnosis::formatOf(OpOperand &use) const {
  return useFormats.lookup(&use);
}

void Diagnosis::watch(ComparisonProgram &comparison, Value value) {
  Operation *op = value.getDefiningOp();
  bool changesNothing =
      !op || op->hasTrait<trait::MovesOnly>() ||
      isa<ConstantOp, QuantizeOp>(op) || encodingSteps.contains(value) ||
      (op->hasTrait<trait::Decoding>() && structure.isInput(value)) ||
      (isa<ConvertOp>(op) && isFloat(elementOf(op->getOperand(0))) &&
       bitsOf(elementOf(value)) > bitsOf(elementOf(op->getOperand(0))));
  if (!isFloat(elementOf(value)) || countOf(value) == 0 ||
      (changesNothing && !formatOf(value) && !context.matches.contains(value)))
    return;
  // Models such as T5 clamp only when they run in f16.
  bool isExtraClamp = isa_and_present<ClampOp, MaximumOp, MinimumOp>(op) &&
                      context.reference && !context.matches.contains(value);
  Observation &own = *(observed[value] = std::make_unique<Observation>());
  comparison.watch(
      value, comparison.rounded(value), comparison.wide(value),
      [this, &own, value, isExtraClamp](const ArrayView &got,
                                        const ArrayView &exact) {
        ElementStatistics elements =
            elementStatisticsOf(got, exact, structure.masks.floorOf(value));
        for (auto [kind, at] : llvm::enumerate(elements.first))
          if (at >= 0)
            events.insert(
                {static_cast<int>(kind),
                 {value, own.runs, at, {got.valueAt(at), exact.valueAt(at)}}});
        own.elements.add(elements);
        // A mask's huge values would hide every other error.
        if (!structure.masks.floorOf(value)) {
          Distance distance = distanceOf(got, exact);
          own.distance.add(distance);
          overflows.observe(value, got, exact, elements, distance,
                            isExtraClamp);
        }
        if (own.runs++ == 0)
          own.firstElement = {got.valueAt(0), exact.valueAt(0)};
      });
}

const Diagnosis::Observation *Diagnosis::observationOf(Value value) const {
  auto found = observed.find(value);
  return found == observed.end() || found->second->runs == 0
             ? nullptr
             : found->second.get();
}

double Diagnosis::vanishedShare(Value value) const {
  const Observation *own = observationOf(value);
  return own ? static_cast<double>(own->elements.vanished) /
                   static_cast<double>(
                       std::max<int64_t>(own->elements.nonZero, 1))
             : 0;
}

bool Diagnosis::hasCancelled(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op)
    return false;
  op = mainOpOf(op);
  const Format *own = formatOf(value);
  Format format = own ? *own : formatOfType(elementOf(value));
  if (format.isBlock() ||
      observationOf(value)->elements.largestVanished < format.smallest())
    return false;
  // The excluded ops give 0 only through underflow, in the op or before it.
  return !isContraction(op) &&
         !isa<ConvertOp, DequantizeOp, RoundingOpInterface>(op) &&
         !isa<DivideOp, ExpOp, MultiplyOp, PowerOp, SquareOp>(op) &&
         !structure.isInput(value);
}

bool Diagnosis::hasOtherFunction(Value value) const {
  Value other = context.matches.lookup(value);
  if (!other || !other.getDefiningOp() || !value.getDefiningOp())
    return false;
  Operation *own = mainOpOf(value.getDefiningOp());
  return isa<ClampOp, MaximumOp, SelectOp>(own) &&
         own->getName() != mainOpOf(other.getDefiningOp())->getName();
}

std::vector<Finding> Diagnosis::findings() const {
  constexpr double most = 0.5;
  std::vector<Finding> found;
  // `scalars` are computed from single numbers only, and `inexact` values have
  // an error. An `affected` value has vanished, become 0 or 1, or stopped being
  // finite, or depends on one that has.
  DenseSet<Value> scalars, inexact, affected;
  // `choices` are indices, such as a router's, that an error may have changed,
  // and the `rerouted` values are selected by them. Those may be zero in one
  // run alone. So may whatever `follows` a value that is not finite.
  DenseSet<Value> choices, rerouted, follows;
  func::FuncOp function = structure.function;
  SmallVector<Value> values(function.getArguments());
  for (Operation *op : structure.ops)
    llvm::append_range(values, op->getResults());
  for (Value value : values) {
    auto comesFrom = [&](const DenseSet<Value> &set) {
      return llvm::any_of(operandsOf(value),
                          [&](Value x) { return set.contains(x); });
    };
    if (operandsOf(value).empty()
            ? countOf(value) == 1 || getSplatElement(value)
            : llvm::all_of(operandsOf(value),
                           [&](Value x) { return scalars.contains(x); }))
      scalars.insert(value);
    const Observation *own = observationOf(value);
    if (comesFrom(inexact) || (own && own->distance.largest > 0))
      inexact.insert(value);
    Operation *source = value.getDefiningOp();
    if (!isFloat(elementOf(value)) &&
        (comesFrom(choices) ||
         (isa_and_present<ReduceOp, SortOp, TopKOp>(source) &&
          isInteger(elementOf(value)) && comesFrom(inexact))))
      choices.insert(value);
    bool isRerouted = comesFrom(rerouted) ||
                      (isa_and_present<SelectOp>(source) && comesFrom(choices));
    if (comesFrom(follows) || (own && own->distance.nonFinite > 0))
      follows.insert(value);
    if (!own) {
      if (isRerouted)
        rerouted.insert(value);
      if (comesFrom(affected))
        affected.insert(value);
      continue;
    }
    bool isChanged =
        scalars.contains(value) && becomesSpecial(own->firstElement);
    bool hasVanished =
        vanishedShare(value) >= most && own->distance.relative() >= most;
    if (isChanged || hasVanished || own->distance.nonFinite > 0)
      affected.insert(value);
    auto add = [&](StringRef kind, std::string text) {
      Operation *op = value.getDefiningOp();
      found.push_back(
          {kind.str(),
           structure.placeOf(op ? mainOpOf(op)->getResult(0) : value),
           std::move(text)});
    };
    if (comesFrom(affected) || comesFrom(follows) || isRerouted ||
        hasOtherFunction(value))
      continue;
    if (isChanged)
      add("constant", formatv("The constant {0} becomes {1}",
                              valueText(own->firstElement.reference),
                              valueText(own->firstElement.value)));
    else if (hasVanished && hasCancelled(value))
      add("cancellation", formatv("{0:P0} of the values cancel to zero, "
                                  "because the mantissa is too short; "
                                  "the largest should be {1}",
                                  vanishedShare(value),
                                  valueText(own->elements.largestOfReference)));
    else if (hasVanished)
      add("underflow",
          formatv("{0:P0} of the values underflow to zero, in a tensor whose "
                  "largest value should be {1}",
                  vanishedShare(value),
                  valueText(own->elements.largestOfReference)));
    else if (own->elements.areWhole && own->distance.largest >= 1 &&
             std::isfinite(own->distance.largest) && !scalars.contains(value) &&
             !comesFrom(inexact))
      add("whole_numbers", formatv("Whole numbers up to {0}, such as "
                                   "positions, are off by up to {1}",
                                   valueText(own->elements.largestOfReference),
                                   valueText(own->distance.largest)));
  }
  return found;
}

std::optional<HiddenDamage> Diagnosis::hiddenDamage() const {
  if (!overflows.damaged)
    return std::nullopt;
  return HiddenDamage{structure.placeOf(overflows.damaged), overflows.damage};
}

llvm::StringMap<OpPlace> Diagnosis::worstOps() const {
  DenseMap<Value, double> errors;
  llvm::StringMap<std::pair<double, Operation *>> worst;
  for (const auto &[value, own] : observed)
    errors[value] = own->distance.relative();
  for (Operation *op : structure.ops) {
    double before = 0;
    // The error of a weight that differs from the reference's counts toward the
    // op that uses it.
    for (Value operand : op->getOperands())
      if (!context.matches.contains(originOf(operand)) ||
          !structure.isInput(operand))
        before = std::max(before, errors.lookup(operand));
    for (Value result : op->getResults()) {
      if (!observationOf(result) || structure.masks.floorOf(result))
        errors[result] = before;
      auto &[most, culprit] = worst[structure.layerOf(op)];
      if (double added = errors[result] - before; added > most)
        most = added, culprit = op;
    }
  }
  llvm::StringMap<OpPlace> places;
  for (const auto &[layer, entry] : worst)
    if (entry.second)
      places[layer] = structure.placeOf(mainOpOf(entry.second)->getResult(0));
  return places;
}

} // namespace rp
