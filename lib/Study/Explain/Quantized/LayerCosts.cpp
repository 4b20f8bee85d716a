// Measures what each layer of a model costs.

#include "LayerCosts.h"

#include "../../Core/Programs/Preparation.h"
#include "../../Core/Programs/StagedProgram.h"
#include "../Sorting.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether a layer alone costs so much more than the whole model that other
/// layers must undo what it does, as they do if the model was rotated.
bool isUndoneElsewhere(const LayerCost &cost, const Explanation &whole) {
  constexpr double factor = 4, leastError = 1e-4;
  return cost.error > leastError &&
         cost.figure() >
             factor * whole.divergence.value_or(whole.difference.error);
}

} // namespace

std::unique_ptr<LayerCosts>
LayerCosts::plan(const ModelView &subject, const ModelView &reference,
                 const WeightComparison &weights,
                 ArrayRef<std::pair<unsigned, unsigned>> results,
                 const Settings &settings) {
  std::unique_ptr<LayerCosts> self(new LayerCosts(reference, weights, results));
  self->rounded =
      subject.structure.function->getParentOfType<ModuleOp>().clone();
  if (failed(writeRoundings(*self->rounded, settings)))
    return nullptr;
  self->model.emplace(self->rounded->lookupSymbol<func::FuncOp>(settings.entry),
                      subject.inputs);
  self->swaps.emplace(*self->model, reference, weights, results);
  return self;
}

LayerCost LayerCosts::describe(const LayerSwaps::Swap &swap,
                               ArrayRef<Finding> faults) const {
  auto suspicion = [&](const std::string &layer) {
    return std::pair(llvm::any_of(faults,
                                  [&](const Finding &fault) {
                                    return fault.place.layer == layer;
                                  }),
                     weights.errors.lookup(layer));
  };
  LayerCost cost{*std::ranges::max_element(swap.layers, {}, suspicion)};
  cost.measuredWith = swap.layers;
  llvm::erase(cost.measuredWith, cost.layer);
  cost.peers = cost.measuredWith;
  llvm::append_range(cost.measuredWith, swaps->othersIn(swap));
  return cost;
}

LogicalResult LayerCosts::measure(Explanation &explanation,
                                  Predictions *predictions,
                                  ArrayRef<PaddedElements> padding,
                                  const PipelineOptions &pipeline,
                                  const ExplainControl &control) {
  // Such an error is beyond that of 16 bits. In a layer that is not rounded and
  // has the reference's weights, it shows that the layer does something else.
  constexpr double otherFunction = 0.05;
  for (const LayerExplanation &layer : explanation.layers)
    if (layer.ownError > otherFunction)
      swaps->add(layer.layer);
  // A fault in a scale that fused layers share affects them all at once.
  for (const Finding &fault : explanation.faults)
    swaps->join(fault.fused);
  OwningOpRef<ModuleOp> program = swaps->build();
  if (failed(fixNumerics(*program, pipeline)))
    return failure();
  auto function = program->lookupSymbol<func::FuncOp>("main");
  FailureOr<SmallVector<Array>> exact = allocateResults(function),
                                outputs = allocateResults(function);
  if (failed(exact) || failed(outputs))
    return failure();
  StagedProgram stages(std::move(program), "main", swaps->switchCount());
  auto inputs = llvm::to_vector_of<ArrayView>(
      llvm::concat<const ArrayView>(model->inputs, reference.inputs));
  Array arena;
  auto run = [&](ArrayRef<size_t> switches, ArrayRef<Array> into) {
    std::vector<char> settings(swaps->switchCount());
    for (size_t number : switches)
      settings[number] = 1;
    FailureOr<RunOutcome> outcome = stages.run(
        settings, inputs, into,
        [&](ModuleOp stage, bool) {
          return TiledProgram(Executable::compile(stage, "main", pipeline));
        },
        [&](TiledProgram &stage, ArrayRef<ArrayView> arguments,
            ArrayRef<Array> values) {
          return stage.run(
              arguments, values, nullptr,
              {.isInterrupted = control.isInterrupted, .arena = &arena});
        });
    explanation.interrupted = succeeded(outcome) && outcome->wasInterrupted;
    return LogicalResult(outcome);
  };
  if (failed(run({}, *exact)))
    return failure();
  for (auto [pair, array] : llvm::zip_equal(results, *exact))
    if (predictions && predictions->result == pair.first)
      predictions->keepReference(array);

  for (auto [done, swap] : llvm::enumerate(swaps->swaps)) {
    if (control.onProgress && !explanation.interrupted)
      control.onProgress(static_cast<int64_t>(done), std::ssize(swaps->swaps));
    if (!explanation.interrupted && failed(run(swap.switches, *outputs)))
      return failure();
    if (explanation.interrupted)
      break;
    LayerCost cost = describe(swap, explanation.faults);
    Distance whole;
    for (auto [pair, own, theirs] :
         llvm::zip_equal(results, *outputs, *exact)) {
      FailureOr<Array> got = padding[pair.first].cleared(own),
                       wanted = padding[pair.first].cleared(theirs);
      if (failed(got) || failed(wanted))
        return failure();
      whole.add(distanceOf(*got, *wanted));
      if (predictions && predictions->result == pair.first)
        predictions->keep(own);
    }
    cost.error = whole.relative();
    if (predictions) {
      cost.divergence = std::isfinite(cost.error)
                            ? predictions->divergence(padding)
                            : FailureOr<double>(HUGE_VAL);
      if (!cost.divergence)
        return failure();
    }
    if (isUndoneElsewhere(cost, explanation))
      llvm::append_range(explanation.unranked, swap.layers);
    else
      explanation.ranking.push_back(std::move(cost));
  }
  // Such a layer never gets the reference's values, against which its static
  // scales were checked.
  llvm::erase_if(explanation.faults, [&](const Finding &fault) {
    return fault.kind == "exceeded_scale" &&
           llvm::is_contained(explanation.unranked, fault.place.layer);
  });
  sortByFallingCost(explanation.ranking, &LayerCost::figure);
  sortByFallingCost(explanation.faults, [&](const Finding &fault) {
    const LayerCost *cost = explanation.costOf(fault.place.layer);
    return cost ? cost->figure() : 0;
  });
  return success();
}

} // namespace rp
