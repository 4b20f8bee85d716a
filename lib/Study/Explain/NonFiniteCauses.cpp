// Finds why an op's result is not finite.

#include "Diagnosis.h"

#include "rp/Dialect/RP/Precision.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

std::string overflowText(StringRef what, double largest, const Format &format) {
  if (format.isBlock() || largest <= format.largest())
    return formatv("overflow in {0}: {1} reaches {2}", format.str(), what,
                   valueText(largest));
  return formatv("overflow: {0} reaches {1}, and {2} ends at {3}", what,
                 valueText(largest), format.name, valueText(format.largest()));
}

/// Describes the result of an op whose operands already include an infinity or
/// a NaN.
std::string describeInfinities(Operation *op, ArrayRef<double> operands,
                               double result) {
  auto isNaN = [](double x) { return std::isnan(x); };
  if (!std::isnan(result) || llvm::any_of(operands, isNaN))
    return "an operand is not finite";
  if (isa<AddOp, SubtractOp>(op))
    return "inf - inf";
  if (isa<MultiplyOp, DivideOp>(op))
    return isa<MultiplyOp>(op) ? "0 * inf" : "inf / inf";
  if (!isPointwise(op))
    return "inf - inf, or 0 * inf, within a sum";
  return formatv("{0} of an infinity", op->getName().stripDialect());
}

} // namespace

std::string Diagnosis::zeroCause(StringRef what, Value operand,
                                 const OperandSample &zero) const {
  if (zero.element.reference == 0)
    return what.str();
  // Follows the operands back for as long as a similar fraction of the values
  // has vanished.
  Value origin;
  SetVector<Value> reached;
  reached.insert(operand);
  for (size_t i = 0; i < reached.size(); ++i) {
    Value value = reached[i];
    if (observationOf(value)) {
      if (vanishedShare(value) <= (origin ? vanishedShare(origin) / 2 : 0))
        continue;
      // A constant such as an epsilon is reported by a finding of its own.
      if (!origin || !structure.isInput(value) || !getSplatElement(value))
        origin = value;
    }
    if (Operation *op = value.getDefiningOp())
      for (Value before : op->getOperands())
        if (isFloat(elementOf(before)))
          reached.insert(before);
  }
  Operation *op = origin ? origin.getDefiningOp() : nullptr;
  bool cancels = origin && hasCancelled(origin);
  std::string text = formatv("{0} after {1}: a value that should be {2} is 0",
                             what, cancels ? "cancellation" : "underflow",
                             valueText(zero.element.reference));
  if (!origin)
    return text;
  OpPlace place = structure.placeOf(op ? mainOpOf(op)->getResult(0) : origin);
  return text + ", from " + place.op +
         (place.source.empty() ? "" : " at " + place.source);
}

std::string Diagnosis::causeOf(const Event &event,
                               const OperandSamples &samples,
                               std::optional<double> &largest) const {
  Operation *op = event.value.getDefiningOp();
  auto overflow = [&](StringRef what, double magnitude, const Format *format) {
    largest = magnitude;
    return overflowText(what, magnitude,
                        format ? *format
                               : formatOfType(elementOf(event.value)));
  };
  double exact = observationOf(event.value)->elements.largestOfReference;
  if (samples.empty() && !std::isfinite(event.result.reference))
    return "the input itself is not finite";
  if (samples.empty()) {
    auto own = dyn_cast_if_present<RoundingOpInterface>(op);
    std::optional<Format> format = own ? own.getStaticFormat() : std::nullopt;
    return overflow("a value", exact,
                    formatOf(event.value) ? formatOf(event.value)
                    : format              ? &*format
                                          : nullptr);
  }
  if (auto raw = samples.find(op->getNumOperands());
      raw != samples.end() && std::isfinite(raw->second.element.value))
    return overflow("the result", raw->second.whole.largest,
                    formatOf(event.value));

  SmallVector<double> operands;
  for (const auto &[number, sample] : samples) {
    if (number == op->getNumOperands())
      continue;
    operands.push_back(sample.element.value);
    const Observation *before = observationOf(originOf(op->getOperand(number)));
    if (const Format *format = formatOf(op->getOpOperand(number));
        format && !std::isfinite(sample.element.value) &&
        std::isfinite(sample.element.reference) &&
        (!before || before->distance.nonFinite == 0))
      return overflow("operand " + std::to_string(number),
                      sample.whole.largestOfReference, format);
  }
  if (!llvm::all_of(operands, [](double x) { return std::isfinite(x); }))
    return describeInfinities(op, operands, event.result.value);

  auto zeroAt = [&](unsigned number, StringRef what) {
    return zeroCause(what, op->getOperand(number), samples.at(number));
  };
  if (isa<DivideOp, RemainderOp>(op) && operands[1] == 0)
    return zeroAt(1, operands[0] == 0 ? "0/0" : "division by zero");
  if (isa<RsqrtOp, PowerOp>(op) && operands[0] == 0)
    return zeroAt(0, "division by zero");
  if (isa<LogOp, Log2Op>(op) && operands[0] == 0)
    return zeroAt(0, "the logarithm of zero");
  if (isa<AcosOp, AcoshOp, AsinOp, AtanhOp, ErfInvOp, LogOp, Log1pOp, Log2Op,
          RsqrtOp, SqrtOp>(op) ||
      (isa<PowerOp>(op) && std::isnan(event.result.value)))
    return formatv("{0} of {1}, which is outside its domain",
                   op->getName().stripDialect(), valueText(operands[0]));
  if (const auto *sum = plan.accumulators.find(op);
      sum != plan.accumulators.end() && sum->second.format())
    return overflow("the running sum", exact, sum->second.format());
  if (!std::isfinite(event.result.reference))
    return "overflow";
  return overflow("the result",
                  isa<ConvertOp>(op) && !operands.empty()
                      ? samples.at(0).whole.largest
                      : exact,
                  nullptr);
}

LogicalResult Diagnosis::findCauses(
    Explanation &explanation,
    function_ref<LogicalResult(ComparisonProgram &)> run) const {
  // Rounding did not cause what the reference has too, so that is reported only
  // if there is nothing else.
  SmallVector<Event, 2> chosen;
  for (const auto &[kind, event] : events)
    if ((kind == ElementStatistics::Infinity && chosen.empty()) ||
        kind == ElementStatistics::NaN)
      if (chosen.empty() || chosen.front().value != event.value)
        chosen.push_back(event);
  bool isShared = chosen.empty();
  for (int kind :
       {ElementStatistics::SharedNaN, ElementStatistics::SharedInfinity})
    if (chosen.empty() && events.contains(kind))
      chosen.push_back(events.lookup(kind));
  if (chosen.empty())
    return success();

  ComparisonProgram comparison(structure, plan, context);
  comparison.build([](Value) {});
  std::map<Operation *, OperandSamples> samples[2];
  for (auto [event, own] : llvm::zip(chosen, samples)) {
    Operation *last = event.value.getDefiningOp();
    if (!last || isa<ConstantOp>(last) || isControlFlow(last))
      continue;
    for (Operation *op : std::set{last, mainOpOf(last)})
      comparison.watchOperands(
          op,
          [&, &event = event,
           &own = own](unsigned number) -> ComparisonProgram::Watcher {
            bool isInStep = op == last &&
                            (isPointwise(op) || number == op->getNumOperands());
            return [&samplesOfOp = own[op], &event, number, isInStep,
                    runs = int64_t{0}](const ArrayView &got,
                                       const ArrayView &exact) mutable {
              if (runs++ != event.run || got.size() == 0)
                return;
              ElementStatistics whole = elementStatisticsOf(got, exact);
              const auto *bad = llvm::find_if(
                  whole.first, [](int64_t at) { return at >= 0; });
              int64_t at = isInStep ? std::min(event.position, got.size() - 1)
                           : bad != whole.first.end() ? *bad
                                                      : -1;
              samplesOfOp[number] = {
                  at < 0 ? ValuePair{whole.largest, whole.largestOfReference}
                         : ValuePair{got.valueAt(at), exact.valueAt(at)},
                  whole};
            };
          });
  }
  if (failed(run(comparison)))
    return failure();

  for (auto [event, own, result] : llvm::zip(
           chosen, samples,
           std::array{&explanation.firstNonFinite, &explanation.firstNaN})) {
    NonFinite &found = result->emplace();
    Operation *op = event.value.getDefiningOp();
    found.cause = causeOf(event, own[op], found.largest) +
                  (isShared ? "; the reference has it too" : "");
    if (op && found.largest)
      op = mainOpOf(op);
    found.place = structure.placeOf(op ? op->getResult(0) : event.value);
    found.result = event.result;
    for (auto [stride, size] :
         llvm::zip(stridesOf(shapeOf(event.value)), shapeOf(event.value)))
      found.index.push_back(event.position / stride % size);
    for (const auto &[number, sample] : own[op])
      if (number < op->getNumOperands())
        found.operands.push_back(sample.element);
  }
  return success();
}

} // namespace rp
