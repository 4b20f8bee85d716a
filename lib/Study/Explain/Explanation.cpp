// Where one way of rounding a program goes wrong: by layer, and by op.

#include "rp/Study/Explanation.h"

#include "Diagnosis.h"
#include "../Core/Programs/ProgramVariants.h"
#include "../Core/Programs/SiteLocations.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Names.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Weights.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>

using namespace mlir;

namespace rp {
namespace {

/// An outlier's largest magnitude is so many times the median channel's. It is
/// a finding if its layer's own error is beyond the last.
constexpr double outlierRatio = 10, harmfulError = 0.02;
constexpr size_t mostOutliers = 8, fewestChannels = 4;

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
    // Channels that a ReLU has silenced say nothing of the usual size.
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

/// What one run showed of a layer.
struct LayerSeen {
  std::optional<Distance> atOutput;
  std::deque<Distance> own;
  RangeProfile range;
  Channels output, input;
  /// What its first contraction takes, other than a weight.
  OpOperand *taken = nullptr;
};

/// Gives a result's site a copy to round, so that every site is at a value or
/// an operand.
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
  /// With `foreign`, errors are measured against its outputs.
  Explainer(const Outline &outline, const Outline *foreign,
            const RecipePlan &plan, const Twin::Setting &setting)
      : function(outline.function), outline(outline), plan(plan),
        diagnosis(outline, plan, setting), twin(outline, plan, setting),
        foreignOutline(foreign), layers(outline.layers.size()),
        results(function.getNumResults()) {}

  void build() {
    DenseMap<Value, SmallVector<std::function<void()>>> steps;
    for (auto [entry, seen] : llvm::zip_equal(outline.layers, layers)) {
      const Outline::Layer &layer = entry.second;
      steps[layer.output].emplace_back([this, &entry = entry, &seen = seen] {
        watchOutput(entry.first, entry.second, seen);
      });
      for (Value value : layer.handedOn)
        steps[value].emplace_back(
            [this, value, &own = seen.own.emplace_back()] {
              watchDistance(value, twin.own(value), twin.wide(value), own);
            });
      if (layer.contraction)
        steps[layer.contraction->getResult(0)].emplace_back(
            [this, &layer, &seen = seen] {
              watchInput(layer.contraction, seen);
            });
    }
    for (auto [number, value] : llvm::enumerate(returnedBy(function.getBody())))
      if (isJudged(function, number))
        steps[value].emplace_back([this, number = number, value = value] {
          watchDistance(
              value, twin.rounded(value),
              foreignOutline
                  ? twin.foreign(returnedBy(
                        foreignOutline->function->getRegion(0))[number])
                  : twin.wide(value),
              results[number].emplace());
        });
    twin.build([&](Value value) {
      diagnosis.watch(twin, value);
      for (const std::function<void()> &step : steps.lookup(value))
        step();
    });
  }

  void describe(Explanation &explanation) const {
    Distance whole;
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

    explanation.findings = diagnosis.findings();
    llvm::StringMap<OpPlace> worstOps = diagnosis.worstOps();
    for (auto [entry, seen] : llvm::zip_equal(outline.layers, layers)) {
      // Its branch was not taken.
      if (seen.range.values == 0)
        continue;
      LayerExplanation &layer = explanation.layers.emplace_back(
          describe(entry.first, entry.second, seen));
      addOutlierFinding(layer, entry.second, seen, explanation.findings);
      // What makes an error is to blame, not what magnifies it.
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
  const Outline &outline;
  const RecipePlan &plan;
  Diagnosis diagnosis;
  Twin twin;

private:
  void watchDistance(Value value, Value got, Value exact, Distance &distance) {
    twin.watch(value, got, exact, [&](const ArrayView &x, const ArrayView &y) {
      distance.add(distanceOf(x, y));
    });
  }

  void watchOutput(StringRef name, const Outline::Layer &layer,
                   LayerSeen &seen) {
    Value output = layer.output, exact = twin.wide(output);
    // PyTorch's images have their channels before the spatial dimensions.
    auto convolution = dyn_cast_if_present<ConvolutionOp>(layer.contraction);
    seen.output.dim =
        convolution && shapeOf(convolution) == shapeOf(output)
            ? convolution.getDimensionNumbers().getOutput()[1]
        : rankOf(output) == 4 && hasMark(function->getParentOp(), mark::pytorch)
            ? 1
            : rankOf(output) - 1;
    twin.watch(output, twin.rounded(output), exact,
               [&](const ArrayView &got, const ArrayView &wide) {
                 seen.range.add(rangeOf(wide, got, HUGE_VAL));
                 seen.output.add(wide);
               });
    if (foreignOutline) {
      Value theirs = foreignOutline->outputLike(name, output);
      exact = theirs ? twin.foreign(theirs) : Value();
    }
    if (exact)
      watchDistance(output, twin.rounded(output), exact,
                    seen.atOutput.emplace());
  }

  void watchInput(Operation *op, LayerSeen &seen) {
    bool isRight = isWeightArgument(originOf(op->getOperand(0)));
    Value input = op->getOperand(isRight);
    if (!isFloat(elementOf(input)))
      return;
    seen.taken = &op->getOpOperand(isRight);
    if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      seen.input.dim =
          isRight ? -1 : convolution.getDimensionNumbers().getInput()[1];
    } else {
      ArrayRef<int64_t> summed = summedDimsOf(op, isRight);
      seen.input.dim = summed.empty() ? -1 : summed.back();
    }
    twin.watch(input, twin.wide(input), twin.wide(input),
               [&](const ArrayView &values, const ArrayView &) {
                 seen.input.add(values);
               });
  }

  const Format *formatOfInput(const LayerSeen &seen) const {
    if (!seen.taken)
      return nullptr;
    const Format *format = diagnosis.formatOf(*seen.taken);
    return format ? format : diagnosis.formatOf(originOf(seen.taken->get()));
  }

  LayerExplanation describe(StringRef name, const Outline::Layer &layer,
                            const LayerSeen &seen) const {
    LayerExplanation found{.layer = name.str(),
                           .ownError = 0.0,
                           .range = seen.range,
                           .outliers = seen.output.outliers(),
                           .inputOutliers = seen.input.outliers()};
    if (seen.atOutput)
      found.error = seen.atOutput->relative();
    for (const Distance &own : seen.own)
      found.ownError = std::max(*found.ownError, own.relative());
    auto type = cast<FloatType>(elementOf(layer.output));
    const Format *format = diagnosis.formatOf(originOf(layer.output));
    if (!format)
      format = formatOfInput(seen);
    if (format)
      found.format = *format;
    else if (type.getWidth() < 32)
      found.format = formatOfType(type);
    return found;
  }

  void addOutlierFinding(const LayerExplanation &found,
                         const Outline::Layer &layer, const LayerSeen &seen,
                         std::vector<Finding> &findings) const {
    const Format *format = formatOfInput(seen);
    // A float keeps its precision under a scale that is too large.
    if (found.inputOutliers.empty() || !format || !format->isBlock() ||
        (format->isFloat() && format->bits() >= 8) ||
        found.ownError < harmfulError)
      return;
    const OutlierChannel &worst = found.inputOutliers.front();
    findings.push_back(
        {"outlier", outline.placeOf(layer.contraction->getResult(0)),
         llvm::formatv("Input channel {0} is {1:F0} times the median channel, "
                       "and sets the scale of the others in {2}",
                       worst.channel, worst.ratio, format->str())});
  }

  const Outline *foreignOutline;
  std::vector<LayerSeen> layers;
  std::vector<std::optional<Distance>> results;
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

/// A loop may never end once it is rounded, so its unrounded length is needed.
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

FailureOr<Explanation> explain(ProgramAndInputs subject,
                               std::optional<ProgramAndInputs> reference,
                               const Settings &settings,
                               function_ref<bool()> isInterrupted) {
  FailureOr<func::FuncOp> function =
      prepareForStudy(subject.module, settings.entry, settings.weightArgnums,
                      settings.weightArgnames);
  FailureOr<func::FuncOp> foreign =
      reference
          ? prepareForStudy(reference->module, settings.entry,
                            settings.weightArgnums, settings.weightArgnames)
          : func::FuncOp();
  bool hasReference = reference && !reference->givesConstantsAlone;
  if (failed(function) || failed(foreign) ||
      (hasReference && failed(checkComparable(*function, *foreign))) ||
      failed(requireAllStatic(*function, "an explanation")))
    return failure();
  FailureOr<Requirements> requirements = Requirements::takeFrom(*function);
  if (failed(requirements) || failed(requirements->check(subject.inputs)) ||
      (reference && failed(Requirements::takeFrom(*foreign))))
    return failure();
  BatchNames names = BatchNames::from(settings);
  FailureOr<Padding> padding =
      BatchArrays(*function, subject.inputs, subject.labels.vec(), names)
          .findPadding();
  if (failed(padding))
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
  // The reference's loops would count toward the limit too.
  if (!hasReference)
    options.loopLimits = loopLimitsAfter(*outcome);

  Explanation explanation;
  explanation.hasReference = hasReference;
  PipelineOptions pipeline = settings.pipeline();
  pipeline.frozen = false;
  auto run = [&](Twin &twin) {
    outcome = twin.run(subject.inputs, pipeline, options);
    explanation.interrupted = succeeded(outcome) && outcome->wasInterrupted;
    return LogicalResult(outcome);
  };
  Outline outline(*function);
  std::optional<Outline> other;
  Twin::Setting setting;
  setting.padding = std::move(*padding);
  if (reference)
    setting.counterparts =
        findCounterparts(outline, other.emplace(*foreign), !hasReference);
  if (hasReference)
    setting.foreign = *foreign, setting.foreignInputs = reference->inputs;
  Explainer explainer(outline, hasReference ? &*other : nullptr, *plan,
                      setting);
  explainer.build();
  if (failed(run(explainer.twin)) ||
      (!explanation.interrupted &&
       failed(explainer.diagnosis.findCauses(explanation, run))))
    return failure();
  explainer.describe(explanation);
  explanation.masks = describeMasks(*function, subject.inputs);
  if (outcome->gaveUp)
    explanation.difference = {HUGE_VAL, HUGE_VAL, 0, std::nullopt, true};
  return explanation;
}

} // namespace rp
