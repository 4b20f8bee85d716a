// Finds the layer and the op at which a rounded program goes wrong.

#include "rp/Study/Explanation.h"

#include "../Core/Data/InputChecks.h"
#include "../Core/Programs/Preparation.h"
#include "../Core/Programs/SiteLocations.h"
#include "Deployments.h"
#include "Explainer.h"
#include "Quantized/Faults.h"
#include "Quantized/LayerCosts.h"

#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
namespace {

/// Plans the roundings. The site of a function's result is moved to a copy, so
/// that every site is a value or an operand.
FailureOr<RecipePlan> planFor(ModuleOp module, const RoundingOptions &options) {
  Recipe recipe;
  Recipe::Sum accumulator;
  if (failed(report(module.getContext(), options.parse(recipe, accumulator))))
    return failure();
  FailureOr<RecipePlan> plan = RecipePlan::make(module, recipe, accumulator);
  if (succeeded(plan))
    for (Site &site : plan->sites)
      if (site.kind == Site::Kind::Result) {
        Value copy = TensorBuilder(site.op).make<CopyOp>(site.value);
        site.op->setOperand(site.number, copy);
        site = {Site::Kind::Value, copy, copy.getDefiningOp()};
      }
  return plan;
}

/// Counts the iterations of the unrounded loops. They set a limit for the
/// rounded loops, which may never end.
FailureOr<RunOutcome> countLoops(ProgramAndInputs subject,
                                 const Settings &settings,
                                 const RunOptions &options) {
  if (!subject.module.walk([](WhileOp) { return WalkResult::interrupt(); })
           .wasInterrupted())
    return RunOutcome{};
  OwningOpRef<ModuleOp> copy = subject.module.clone();
  std::unique_ptr<Executable> plain =
      Executable::compile(*copy, settings.entry, settings.pipeline());
  if (!plain)
    return failure();
  FailureOr<SmallVector<Array>> results = plain->allocateResults();
  if (failed(results))
    return failure();
  return plain->runWatched(subject.inputs, viewsOf(*results), options);
}

class ExplainRun {
public:
  ExplainRun(ProgramAndInputs subject,
             std::optional<ProgramAndInputs> reference,
             const Settings &settings, const ExplainControl &control)
      : subject(subject), reference(reference), settings(settings),
        control(control), names(BatchNames::from(settings)),
        pipeline(settings.pipeline()) {
    pipeline.frozen = false;
    explanation.hasReference = reference && !reference->suppliesConstantsOnly;
  }

  FailureOr<Explanation> run() {
    if (failed(prepareSubject()) || (reference && failed(prepareReference())) ||
        (explanation.hasReference && failed(compareWeights())) ||
        failed(observeLayers()) || failed(measureOutputs()))
      return failure();
    return std::move(explanation);
  }

private:
  LogicalResult prepareSubject() {
    FailureOr<func::FuncOp> prepared =
        prepareForStudy(subject.module, settings.entry, settings.weightArgnums,
                        settings.weightArgnames);
    if (failed(prepared) ||
        failed(requireAllStatic(*prepared, "an explanation")))
      return failure();
    function = *prepared;
    FailureOr<InputChecks> inputChecks = InputChecks::takeFrom(function);
    if (failed(inputChecks) || failed(inputChecks->check(subject.inputs)))
      return failure();
    arrays.emplace(function, subject.inputs, subject.labels.vec(), names);
    FailureOr<Padding> padding = arrays->findPadding();
    if (failed(padding))
      return failure();
    context.padding = std::move(*padding);
    dissolveFusions(subject.module);
    if (explanation.hasReference && reference->settings)
      unrounded = subject.module.clone();
    FailureOr<RecipePlan> planned =
        planFor(subject.module, settings.rounding());
    if (failed(planned))
      return failure();
    plan = std::move(*planned);
    model.emplace(function, subject.inputs);
    function.walk([&](DequantizeOp) { explanation.isQuantized = true; });
    return success();
  }

  LogicalResult prepareReference() {
    const Settings &own = reference->settings ? *reference->settings : settings;
    FailureOr<func::FuncOp> prepared = prepareForStudy(
        reference->module, own.entry, own.weightArgnums, own.weightArgnames);
    if (failed(prepared) || failed(InputChecks::takeFrom(*prepared)))
      return failure();
    dissolveFusions(reference->module);
    if (unrounded)
      deployments =
          Deployments::of({reference->module.clone(), reference->inputs, &own},
                          {std::move(unrounded), subject.inputs, &settings});
    if (reference->settings && failed(writeRoundings(reference->module, own)))
      return failure();
    other.emplace(*prepared, reference->inputs);
    context.matches = matchValues(model->structure, other->structure,
                                  !explanation.hasReference);
    return success();
  }

  LogicalResult compareWeights() {
    context.reference = other->structure.function;
    context.referenceInputs = reference->inputs;
    auto matched = matchResults(function, context.reference, "the program");
    if (failed(matched))
      return failure();
    results = std::move(*matched);
    weights =
        WeightComparison::of(*model, *other, subject.weightParts, pipeline);
    if (!weights)
      return failure();
    comparable.emplace(other->structure, results,
                       weights->rescaledValues(*model));
    for (Value value : comparable->rescaled)
      context.matches.erase(value);
    if (control.ranksLayers)
      costs = LayerCosts::plan(*model, *other, *weights, results, settings);
    return success(costs || !control.ranksLayers);
  }

  bool ranksLayers() const { return costs && !costs->empty(); }

  /// Runs the model beside its reference.
  LogicalResult observeLayers() {
    auto wanted = Predictions::of(function, *arrays, settings,
                                  ranksLayers() || deployments);
    if (failed(wanted))
      return failure();
    predictions = std::move(*wanted);
    RunOptions options{.isInterrupted = control.isInterrupted};
    FailureOr<RunOutcome> outcome = countLoops(subject, settings, options);
    if (failed(outcome))
      return failure();
    // A reference model's loops would count toward the limit too, so there is
    // no limit then.
    if (!explanation.hasReference)
      options.loopLimits = loopLimitsAfter(*outcome);
    auto run = [&](ComparisonProgram &comparison) {
      outcome = comparison.run(subject.inputs, pipeline, options);
      explanation.interrupted = succeeded(outcome) && outcome->wasInterrupted;
      return LogicalResult(outcome);
    };
    Explainer explainer(*model, comparable ? &*comparable : nullptr, plan,
                        context);
    explainer.build(predictions.get());
    if (failed(run(explainer.comparison)) ||
        (!explanation.interrupted &&
         failed(explainer.diagnosis.findCauses(explanation, run))))
      return failure();
    explainer.describe(explanation);
    explanation.masks = describeMasks(function, subject.inputs);
    explanation.roundingMeetsMask =
        llvm::any_of(plan.sites, [](const Site &site) {
          return site.maskFloor.has_value();
        });
    if (outcome->gaveUp)
      explanation.difference = {HUGE_VAL, HUGE_VAL, 0, std::nullopt, true};

    const ModelView *original = weights ? &*other : nullptr;
    FailureOr<std::vector<InvalidScale>> invalid = findInvalidScales(
        *model, original, weights ? &*weights : nullptr, pipeline);
    if (succeeded(invalid))
      explanation.faults =
          findFaults({*model, original, weights ? &*weights : nullptr, plan,
                      subject.tensorScales, *invalid, explainer.clipping,
                      context.matches});
    return invalid;
  }

  /// Measures the predictions, and then each layer's effect on the outputs.
  LogicalResult measureOutputs() {
    if (explanation.interrupted ||
        (!predictions && !ranksLayers() && !deployments))
      return success();
    FailureOr<std::vector<PaddedElements>> padded =
        ResultPadding().find(function, subject.inputs, context.padding);
    if (failed(padded))
      return failure();
    if (predictions && std::isfinite(explanation.difference.error)) {
      explanation.divergence = predictions->divergence(*padded);
      if (!explanation.divergence)
        return failure();
      auto gap = predictions->gapOfTokens(*padded);
      if (failed(gap))
        return failure();
      explanation.logProbabilityGap = *gap;
    }
    if (!explanation.isReferenceFinite)
      return success();
    if (ranksLayers() && failed(costs->measure(explanation, predictions.get(),
                                               *padded, pipeline, control)))
      return failure();
    if (!deployments)
      return success();
    return deployments->measure(explanation, predictions.get(), *padded,
                                pipeline, control);
  }

  ProgramAndInputs subject;
  std::optional<ProgramAndInputs> reference;
  const Settings &settings;
  const ExplainControl &control;
  BatchNames names;
  PipelineOptions pipeline;

  func::FuncOp function;
  std::optional<BatchArrays> arrays;
  RecipePlan plan;
  ComparisonProgram::Context context;
  std::optional<ModelView> model, other;
  /// These are set if there is a reference model.
  SmallVector<std::pair<unsigned, unsigned>> results;
  std::optional<WeightComparison> weights;
  std::optional<Explainer::Reference> comparable;
  std::unique_ptr<LayerCosts> costs;
  /// The subject before its roundings, until `deployments` takes it.
  OwningOpRef<ModuleOp> unrounded;
  std::unique_ptr<Deployments> deployments;

  std::unique_ptr<Predictions> predictions;
  Explanation explanation;
};

} // namespace

const LayerCost *Explanation::costOf(StringRef layer) const {
  auto found = llvm::find_if(ranking, [&](const LayerCost &cost) {
    return cost.layer == layer || llvm::is_contained(cost.peers, layer);
  });
  return found == ranking.end() ? nullptr : &*found;
}

const LayerExplanation *Explanation::worstLayer() const {
  if (!ranking.empty()) {
    auto worst = std::ranges::find(layers, ranking.front().layer,
                                   &LayerExplanation::layer);
    return worst != layers.end() && ranking.front().figure() > 0 ? &*worst
                                                                 : nullptr;
  }
  auto worst =
      std::ranges::max_element(layers, {}, &LayerExplanation::ownError);
  return worst != layers.end() && worst->ownError > 0 ? &*worst : nullptr;
}

std::optional<double> Explanation::perplexityRise() const {
  return divergence ? std::optional(std::expm1(*divergence)) : std::nullopt;
}

FailureOr<Explanation> explain(ProgramAndInputs subject,
                               std::optional<ProgramAndInputs> reference,
                               const Settings &settings,
                               const ExplainControl &control) {
  return ExplainRun(subject, reference, settings, control).run();
}

} // namespace rp
