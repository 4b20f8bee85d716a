// Finds the layer and the op at which a rounded program goes wrong.

#include "rp/Study/Explanation.h"

#include "../Core/Data/InputChecks.h"
#include "../Core/Programs/Preparation.h"
#include "../Core/Programs/SiteLocations.h"
#include "Diagnosis.h"
#include "Predictions.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Rewrites.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>

using namespace mlir;

namespace rp {
namespace {

/// A channel is an outlier if its largest magnitude is this many times the
/// median channel's.
constexpr double outlierRatio = 10;

/// The largest magnitude of each channel, over all the runs of an op.
struct Channels {
  void add(const ArrayView &values) {
    if (dim < 0 || values.size() == 0)
      return;
    std::vector<double> found = peaksAlong(values, dim);
    peaks.resize(found.size());
    for (auto [own, peak] : llvm::zip(peaks, found))
      own = std::max(own, peak);
  }

  std::vector<OutlierChannel> outliers() const {
    constexpr size_t mostOutliers = 8, fewestChannels = 4;
    // Channels that are all zero, as after a ReLU, say nothing about the
    // typical magnitude.
    auto sorted = llvm::filter_to_vector(peaks, [](double x) { return x > 0; });
    if (sorted.size() < fewestChannels)
      return {};
    llvm::sort(sorted);
    std::vector<OutlierChannel> found;
    for (auto [channel, peak] : llvm::enumerate(peaks))
      if (double ratio = peak / sorted[(sorted.size() - 1) / 2];
          ratio >= outlierRatio)
        found.push_back({static_cast<int64_t>(channel), ratio});
    std::ranges::sort(found, {}, [](const OutlierChannel &each) {
      return std::pair(-each.ratio, each.channel);
    });
    found.resize(std::min(found.size(), mostOutliers));
    return found;
  }

  int64_t dim = -1;
  std::vector<double> peaks;
};

/// What one run observed in a layer.
struct LayerObservation {
  std::optional<Distance> atOutput;
  std::deque<Distance> own;
  RangeProfile range;
  Channels output, input;
  /// The operand of the layer's first contraction that is not a weight.
  OpOperand *taken = nullptr;
};

/// Whether `values` has an infinity or a NaN, other than a mask's.
bool hasNonFinite(const ArrayView &values, std::optional<double> maskFloor) {
  return llvm::any_of(elementStatisticsOf(values, values, maskFloor).first,
                      [](int64_t at) { return at >= 0; });
}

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

class Explainer {
public:
  /// If `reference` is not null, errors are measured against its outputs.
  Explainer(const LayerStructure &structure, const LayerStructure *reference,
            const RecipePlan &plan, const ComparisonProgram::Context &context)
      : function(structure.function), structure(structure), plan(plan),
        diagnosis(structure, plan, context),
        comparison(structure, plan, context), referenceStructure(reference),
        layers(structure.layers.size()), results(function.getNumResults()) {}

  /// `predictions` may be null.
  void build(Predictions *predictions) {
    DenseMap<Value, SmallVector<std::function<void()>>> steps;
    for (auto [entry, observed] : llvm::zip_equal(structure.layers, layers)) {
      const LayerStructure::Layer &layer = entry.second;
      steps[layer.output].emplace_back(
          [this, &entry = entry, &observed = observed] {
            watchOutput(entry.first, entry.second, observed);
          });
      for (Value value : layer.liveOut)
        steps[value].emplace_back(
            [this, value, &own = observed.own.emplace_back()] {
              watchDistance(value, comparison.isolated(value),
                            comparison.wide(value), own);
            });
      if (layer.contraction)
        steps[layer.contraction->getResult(0)].emplace_back(
            [this, &layer, &observed = observed] {
              watchInput(layer.contraction, observed);
            });
    }
    for (auto [number, value] : llvm::enumerate(returnedBy(function.getBody())))
      if (isMeasured(function, number))
        steps[value].emplace_back(
            [this, predictions, number = number, value = value] {
              watchResult(number, value, predictions);
            });
    comparison.build([&](Value value) {
      diagnosis.watch(comparison, value);
      for (const std::function<void()> &step : steps.lookup(value))
        step();
    });
  }

  void describe(Explanation &explanation) const {
    Distance whole;
    explanation.isOutputFinite = isOutputFinite;
    explanation.isReferenceFinite = isReferenceFinite;
    for (auto [number, distance] : llvm::enumerate(results))
      if (distance) {
        whole.add(*distance);
        explanation.difference.outputs.push_back(
            {static_cast<int64_t>(number), pathOfResult(function, number),
             distance->relative(), std::nullopt});
      }
    explanation.difference.error = whole.relative();
    explanation.difference.largestError = whole.largest;
    explanation.difference.nonFinite = whole.nonFinite;
    if (std::isfinite(whole.relative()) &&
        whole.relative() > OverflowTracker::harmfulError)
      explanation.hiddenDamage = diagnosis.hiddenDamage();

    explanation.findings = diagnosis.findings();
    llvm::StringMap<OpPlace> worstOps = diagnosis.worstOps();
    for (auto [entry, observed] : llvm::zip_equal(structure.layers, layers)) {
      // The layer is in a branch that was not taken.
      if (observed.range.values == 0)
        continue;
      LayerExplanation &layer = explanation.layers.emplace_back(
          describe(entry.first, entry.second, observed));
      addOutlierFinding(layer, entry.second, observed, explanation.findings);
      // Blame the op that causes an error, and not one that only amplifies it.
      if (auto own =
              std::ranges::find(explanation.findings, layer.layer,
                                [](const Finding &f) { return f.place.layer; });
          own != explanation.findings.end())
        layer.worstOp = own->place;
      else if (worstOps.contains(layer.layer))
        layer.worstOp = worstOps[layer.layer];
    }
  }

  func::FuncOp function;
  const LayerStructure &structure;
  const RecipePlan &plan;
  Diagnosis diagnosis;
  ComparisonProgram comparison;

private:
  void watchDistance(Value value, Value got, Value exact, Distance &distance) {
    comparison.watch(
        value, got, exact, [&](const ArrayView &x, const ArrayView &y) {
          distance.add(distanceOf(x, y));
          // A NaN on both sides is no agreement.
          if (distance.nonFinite > 0 &&
              elementStatisticsOf(x, y).first[ElementStatistics::SharedNaN] >=
                  0)
            distance.largest = HUGE_VAL;
        });
  }

  void watchResult(size_t number, Value value, Predictions *predictions) {
    Value exact = referenceStructure
                      ? comparison.fromReference(returnedBy(
                            referenceStructure->function->getRegion(0))[number])
                      : comparison.wide(value);
    comparison.watch(
        value, comparison.rounded(value), exact,
        [this, number, predictions, floor = structure.masks.floorOf(value),
         &distance = results[number].emplace()](const ArrayView &x,
                                                const ArrayView &y) {
          distance = distanceOf(x, y);
          bool isMineBad = hasNonFinite(x, floor),
               isTheirsBad = hasNonFinite(y, floor);
          isOutputFinite &= !isMineBad;
          isReferenceFinite &= !isTheirsBad;
          if (isMineBad || isTheirsBad)
            distance.largest = HUGE_VAL;
          if (predictions && predictions->result == number)
            predictions->keep(x, y);
        });
  }

  void watchOutput(StringRef name, const LayerStructure::Layer &layer,
                   LayerObservation &observed) {
    Value output = layer.output, exact = comparison.wide(output);
    // PyTorch's images have their channels before the spatial dimensions.
    auto convolution = dyn_cast_if_present<ConvolutionOp>(layer.contraction);
    observed.output.dim =
        convolution && shapeOf(convolution) == shapeOf(output)
            ? convolution.getDimensionNumbers().getOutput()[1]
        : rankOf(output) == 4 && hasMark(function->getParentOp(), mark::pytorch)
            ? 1
            : rankOf(output) - 1;
    comparison.watch(output, comparison.rounded(output), exact,
                     [&](const ArrayView &got, const ArrayView &wide) {
                       observed.range.add(rangeOf(wide, got, HUGE_VAL));
                       observed.output.add(wide);
                     });
    if (referenceStructure) {
      Value theirs = referenceStructure->outputLike(name, output);
      exact = theirs ? comparison.fromReference(theirs) : Value();
    }
    if (exact)
      watchDistance(output, comparison.rounded(output), exact,
                    observed.atOutput.emplace());
  }

  void watchInput(Operation *op, LayerObservation &observed) {
    bool isRight = isWeightArgument(originOf(op->getOperand(0)));
    Value input = op->getOperand(isRight);
    if (!isFloat(elementOf(input)))
      return;
    observed.taken = &op->getOpOperand(isRight);
    if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      observed.input.dim =
          isRight ? -1 : convolution.getDimensionNumbers().getInput()[1];
    } else {
      ArrayRef<int64_t> summed = summedDimsOf(op, isRight);
      observed.input.dim = summed.empty() ? -1 : summed.back();
    }
    comparison.watch(input, comparison.wide(input), comparison.wide(input),
                     [&](const ArrayView &values, const ArrayView &) {
                       observed.input.add(values);
                     });
  }

  const Format *formatOfInput(const LayerObservation &observed) const {
    if (!observed.taken)
      return nullptr;
    const Format *format = diagnosis.formatOf(*observed.taken);
    return format ? format
                  : diagnosis.formatOf(originOf(observed.taken->get()));
  }

  LayerExplanation describe(StringRef name, const LayerStructure::Layer &layer,
                            const LayerObservation &observed) const {
    LayerExplanation found{.layer = name.str(),
                           .ownError = 0.0,
                           .range = observed.range,
                           .outliers = observed.output.outliers(),
                           .inputOutliers = observed.input.outliers()};
    if (observed.atOutput)
      found.error = observed.atOutput->relative();
    for (const Distance &own : observed.own)
      found.ownError = std::max(*found.ownError, own.relative());
    auto type = cast<FloatType>(elementOf(layer.output));
    const Format *format = diagnosis.formatOf(originOf(layer.output));
    if (!format)
      format = formatOfInput(observed);
    if (format)
      found.format = *format;
    else if (type.getWidth() < 32)
      found.format = formatOfType(type);
    return found;
  }

  void addOutlierFinding(const LayerExplanation &found,
                         const LayerStructure::Layer &layer,
                         const LayerObservation &observed,
                         std::vector<Finding> &findings) const {
    // An outlier is a finding only if its layer's own error reaches this.
    constexpr double harmfulError = 0.02;
    const Format *format = formatOfInput(observed);
    // A float format of 8 bits or more keeps its precision even if the scale is
    // too large.
    if (found.inputOutliers.empty() || !format || !format->isBlock() ||
        (format->isFloat() && format->bits() >= 8) ||
        found.ownError < harmfulError)
      return;
    const OutlierChannel &worst = found.inputOutliers.front();
    findings.push_back(
        {"outlier", structure.placeOf(layer.contraction->getResult(0)),
         llvm::formatv("Input channel {0} is {1:F0} times the median channel, "
                       "and sets the scale of the others in {2}",
                       worst.channel, worst.ratio, format->str())});
  }

  const LayerStructure *referenceStructure;
  std::vector<LayerObservation> layers;
  std::vector<std::optional<Distance>> results;
  bool isOutputFinite = true, isReferenceFinite = true;
};

LogicalResult checkComparable(func::FuncOp subject, func::FuncOp reference) {
  auto isAlike = [](Type first, Type second) {
    ArrayView mine{tensorLike(first)}, theirs{tensorLike(second)};
    return mine.type.getShape() == theirs.type.getShape() &&
           isFloat(mine.partType()) == isFloat(theirs.partType()) &&
           mine.partsPerElement() == theirs.partsPerElement();
  };
  if (std::ranges::equal(subject.getResultTypes(), reference.getResultTypes(),
                         isAlike))
    return success();
  return emitError(UnknownLoc::get(subject.getContext()),
                   "the reference gives (")
         << reference.getResultTypes() << "), but the program gives ("
         << subject.getResultTypes() << ")";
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

} // namespace

const LayerExplanation *Explanation::worstLayer() const {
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
                               function_ref<bool()> isInterrupted) {
  FailureOr<func::FuncOp> function =
      prepareForStudy(subject.module, settings.entry, settings.weightArgnums,
                      settings.weightArgnames);
  FailureOr<func::FuncOp> referenceFunction =
      reference
          ? prepareForStudy(reference->module, settings.entry,
                            settings.weightArgnums, settings.weightArgnames)
          : func::FuncOp();
  bool hasReference = reference && !reference->suppliesConstantsOnly;
  if (failed(function) || failed(referenceFunction) ||
      (hasReference &&
       failed(checkComparable(*function, *referenceFunction))) ||
      failed(requireAllStatic(*function, "an explanation")))
    return failure();
  FailureOr<InputChecks> inputChecks = InputChecks::takeFrom(*function);
  if (failed(inputChecks) || failed(inputChecks->check(subject.inputs)) ||
      (reference && failed(InputChecks::takeFrom(*referenceFunction))))
    return failure();
  BatchNames names = BatchNames::from(settings);
  BatchArrays arrays(*function, subject.inputs, subject.labels.vec(), names);
  FailureOr<Padding> padding = arrays.findPadding();
  FailureOr<std::unique_ptr<Predictions>> predictions =
      Predictions::of(*function, settings);
  if (failed(padding) || failed(predictions))
    return failure();
  dissolveFusions(subject.module);
  if (reference)
    dissolveFusions(reference->module);
  FailureOr<RecipePlan> plan = planFor(subject.module, settings.rounding());
  if (failed(plan))
    return failure();
  RunOptions options{.isInterrupted = isInterrupted};
  FailureOr<RunOutcome> outcome = countLoops(subject, settings, options);
  if (failed(outcome))
    return failure();
  // A reference model's loops would count toward the limit too, so there is no
  // limit then.
  if (!hasReference)
    options.loopLimits = loopLimitsAfter(*outcome);

  Explanation explanation;
  explanation.hasReference = hasReference;
  PipelineOptions pipeline = settings.pipeline();
  pipeline.frozen = false;
  auto run = [&](ComparisonProgram &comparison) {
    outcome = comparison.run(subject.inputs, pipeline, options);
    explanation.interrupted = succeeded(outcome) && outcome->wasInterrupted;
    return LogicalResult(outcome);
  };
  LayerStructure structure(*function);
  std::optional<LayerStructure> other;
  ComparisonProgram::Context context;
  context.padding = std::move(*padding);
  if (reference)
    context.matches = matchValues(structure, other.emplace(*referenceFunction),
                                  !hasReference);
  if (hasReference)
    context.reference = *referenceFunction,
    context.referenceInputs = reference->inputs;
  Explainer explainer(structure, hasReference ? &*other : nullptr, *plan,
                      context);
  explainer.build(predictions->get());
  if (failed(run(explainer.comparison)) ||
      (!explanation.interrupted &&
       failed(explainer.diagnosis.findCauses(explanation, run))))
    return failure();
  explainer.describe(explanation);
  explanation.masks = describeMasks(*function, subject.inputs);
  explanation.roundingMeetsMask = llvm::any_of(
      plan->sites, [](const Site &site) { return site.maskFloor.has_value(); });
  if (outcome->gaveUp)
    explanation.difference = {HUGE_VAL, HUGE_VAL, 0, std::nullopt, true};
  if (*predictions && !explanation.interrupted &&
      std::isfinite(explanation.difference.error)) {
    FailureOr<std::vector<PaddedElements>> padded =
        ResultPadding().find(*function, subject.inputs, context.padding);
    if (failed(padded))
      return failure();
    explanation.divergence =
        (*predictions)->divergence(arrays, *padded, !names.labels.empty());
    if (!explanation.divergence)
      return failure();
  }
  return explanation;
}

} // namespace rp
