// Turns a candidate's totals into its difference from the reference.

#include "Runner.h"

#include "Programs/Preparation.h"

#include "rp/Sites/Weights.h"

using namespace mlir;

namespace rp {
namespace {

/// Outside training, an output counts as an update of an argument only if it
/// differs from it by less than this fraction.
constexpr double smallStep = 0.1;

void setStatus(Difference &difference, const Totals &totals, double tolerance) {
  const MetricResult *metric = difference.metric();
  double estimate = difference.objectiveError(),
         least = metric ? metric->leastDistance : estimate,
         greatest = metric ? metric->greatestDistance : estimate;
  difference.status = greatest <= tolerance ? ToleranceStatus::Within
                      : least <= tolerance  ? ToleranceStatus::Inconclusive
                                            : ToleranceStatus::Beyond;
  if (difference.status == ToleranceStatus::Inconclusive)
    difference.batchesNeeded = batchesForConclusion(*metric, totals, tolerance);
}

} // namespace

std::optional<Difference> Runner::differenceOf(const Candidate &candidate,
                                               bool worstOutputOnly) const {
  const Totals *totals = store.find(candidate.key());
  if (!totals)
    return std::nullopt;
  Difference difference{HUGE_VAL, HUGE_VAL, 0, std::nullopt, totals->gaveUp};
  difference.status = ToleranceStatus::Beyond;
  bool isExact = llvm::all_of(totals->outputs, [](const OutputTotals &output) {
    return output.distance.largest == 0;
  });
  // A study that was resumed with another list of metrics, and interrupted, may
  // have measured them on different batches. Those figures do not belong
  // together.
  for (auto [metric, key] : llvm::zip(candidate.metrics, candidate.keys))
    if (const Totals *own = store.find(key);
        own && own->nextBatch == totals->nextBatch)
      difference.metrics.push_back(summarize(metric, *own, isExact));
  if (totals->gaveUp)
    return difference;

  bool isTraining = hasBackwardPass || !setup.data.carry.empty();
  Distance whole;
  func::FuncOp function = firstProgram->function;
  for (auto [number, output] : llvm::enumerate(totals->outputs)) {
    whole.add(output.distance);
    if (number >= function.getNumResults() || !isMeasured(function, number))
      continue;
    bool isUpdate =
        output.argument >= 0 && output.argument < function.getNumArguments() &&
        output.change > 0 &&
        output.change <=
            output.distance.referenceNorm *
                (isTraining ||
                         isWeightArgument(function.getArgument(output.argument))
                     ? 1
                     : smallStep);
    difference.outputs.push_back(
        {static_cast<int64_t>(number), firstProgram->resultNames[number],
         output.distance.relativeTo(isUpdate ? output.change
                                             : output.distance.referenceNorm),
         isUpdate ? std::optional(output.argument) : std::nullopt});
  }
  if (worstOutputOnly && difference.worstOutput())
    difference.outputs = std::vector{*difference.worstOutput()};
  difference.error = whole.relative();
  difference.largestError = whole.largest;
  difference.nonFinite = whole.nonFinite;
  if (totals->rows > 0)
    difference.topAgreement = static_cast<double>(totals->agreeingRows) /
                              static_cast<double>(totals->rows);
  setStatus(difference, *totals, setup.objective.tolerance);
  return difference;
}

} // namespace rp
