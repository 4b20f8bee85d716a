// Compiles and runs the program of one batch shape with any candidate's
// roundings.

#include "ProgramVariants.h"

#include "../Data/PaddingFlow.h"
#include "CarriedState.h"
#include "Preparation.h"
#include "SwitchableRoundings.h"

#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether a rounding could keep one of the loops from ending.
bool hasOpenLoop(Operation *root) {
  return root
      ->walk([](WhileOp loop) {
        return WalkResult(success(hasMark(loop, mark::bounded)));
      })
      .wasInterrupted();
}

bool readsFormats(ModuleOp module, const ProgramOptions &options) {
  bool found = TensorCore::isNamedBy(options.accumulate);
  module.walk([&](Operation *op) {
    found |= getTensorCore(op) || op->hasAttr(kernelAttrName);
  });
  return found;
}

} // namespace

std::unique_ptr<ProgramVariants>
ProgramVariants::create(OwningOpRef<ModuleOp> module, const StudySetup &setup,
                        CandidateTraits traits, Array &arena) {
  const ProgramOptions &options = setup.program;
  if (!module)
    return nullptr;
  FailureOr<func::FuncOp> function = prepareForStudy(
      *module, options.entry, options.weightArgnums, options.weightArgnames);
  if (failed(function))
    return nullptr;
  FailureOr<InputChecks> inputChecks = InputChecks::takeFrom(*function);
  if (failed(inputChecks))
    return nullptr;
  if (options.attention &&
      failed(applyRoundings(*module, {.attention = options.attention})))
    return nullptr;
  if (options.isRounded()) {
    FailureOr<RecipePlan> plan =
        RecipePlan::make(*module, options.baseRecipe, options.baseAccumulator);
    if (failed(plan))
      return nullptr;
    plan->apply();
  }
  std::unique_ptr<ProgramVariants> self(
      new ProgramVariants(setup, traits, arena));
  self->inputChecks = std::move(*inputChecks);
  self->needsStaticFormats =
      traits.hasTensorCores || readsFormats(*module, options);
  if (hasCollectives(*module))
    self->replicas = setup.control.world;
  FailureOr<std::vector<PlannedSite>> sites = planSites(*module, options.sites);
  if (failed(sites))
    return nullptr;
  self->sites = std::move(*sites);
  for (auto [number, site] : llvm::enumerate(self->sites))
    self->numbers[site.id] = number;
  for (unsigned number = 0; number < function->getNumResults(); ++number)
    self->resultNames.push_back(pathOfResult(*function, number));
  self->updates = findUpdatedArguments(*function);
  FailureOr<std::vector<int64_t>> carried =
      matchCarried(*function, setup.data.carry, self->updates);
  if (failed(carried))
    return nullptr;
  self->carried = std::move(*carried);
  self->scorer.emplace(*function, self->carried);
  self->function = *function;
  self->module = std::move(module);
  self->tiledResult = self->findTiledResult();
  return self;
}

std::optional<unsigned> ProgramVariants::findTiledResult() {
  std::optional<size_t> logits = scorer->resultFor(Metric::KL);
  if (!logits || options.pipeline.device != "cpu" || isReplicated() ||
      setup.objective.measures(Metric::Custom) || !carried.empty() ||
      !updates[*logits].empty() ||
      RowTiles(tensorLike(function.getResultTypes()[*logits]).getShape())
              .count() == 1)
    return std::nullopt;
  return *logits;
}

OwningOpRef<ModuleOp> ProgramVariants::roundedCopy(Rounder round) {
  OwningOpRef<ModuleOp> program = module->clone();
  // The copy has the same sites in the same order.
  roundAt(findSites(*program, options.sites).value_or(SmallVector<Site>()),
          round);
  return program;
}

OwningOpRef<ModuleOp>
ProgramVariants::withAccumulators(OwningOpRef<ModuleOp> program) const {
  return succeeded(addAccumulators(*program, options)) ? std::move(program)
                                                       : nullptr;
}

ProgramVariants::Formats
ProgramVariants::formatsOf(const Candidate::SiteFormats &assigned) const {
  Formats formats(sites.size());
  for (const auto &[id, format] : assigned)
    if (auto found = numbers.find(id); found != numbers.end())
      formats[found->second] = &format;
  return formats;
}

OwningOpRef<ModuleOp> ProgramVariants::programFor(const Formats &formats) {
  return withAccumulators(
      roundedCopy([&](TensorBuilder &b, size_t site, Value x) {
        return formats[site] ? sites[site].site.round(b, x, *formats[site]) : x;
      }));
}

OwningOpRef<ModuleOp>
ProgramVariants::programFor(const Candidate::SiteFormats &formats) {
  return programFor(formatsOf(formats));
}

OwningOpRef<ModuleOp> ProgramVariants::programFor(const Recipe &recipe) {
  OwningOpRef<ModuleOp> program = module->clone();
  FailureOr<RecipePlan> plan = RecipePlan::make(
      *program, recipe,
      llvm::expectedToOptional(Accumulator::parse(options.accumulate)));
  if (failed(plan))
    return nullptr;
  plan->apply();
  return program;
}

OwningOpRef<ModuleOp>
ProgramVariants::programFor(const Candidate::Subset &subset) {
  OwningOpRef<ModuleOp> program = module->clone();
  FailureOr<std::vector<PlannedSite>> all =
      planSites(*program, (*subset.recipes)[subset.recipe]);
  if (failed(all) || failed(addAccumulators(*program, options)))
    return nullptr;
  RecipePlan plan;
  for (const PlannedSite &planned : *all) {
    if (!llvm::is_contained(subset.ids, planned.id))
      continue;
    if (planned.accumulate)
      plan.accumulators.insert({planned.site.op, *planned.accumulate});
    if (planned.round) {
      plan.sites.push_back(planned.site);
      plan.formats.push_back(*planned.round);
    }
  }
  plan.apply();
  return program;
}

OwningOpRef<ModuleOp>
ProgramVariants::programFor(const Accumulator &accumulator) {
  OwningOpRef<ModuleOp> program = module->clone();
  return succeeded(applyRoundings(*program, {.accumulate = accumulator.str()}))
             ? std::move(program)
             : nullptr;
}

OwningOpRef<ModuleOp> ProgramVariants::programFor(const Format &format) {
  // Going through a recipe lets a device refuse a named format that it does
  // not support.
  return needsStaticFormats && !format.generic
             ? programFor(Recipe{"", {{options.sites, format}}})
             : programFor(Formats(sites.size(), &format));
}

FailureOr<LayerwiseProgram *>
ProgramVariants::layerwise(const Candidate &candidate, int64_t stageCount) {
  auto known = inLayers.find(candidate.programKey);
  if (known != inLayers.end())
    return known->second.get();
  // Only the reference's whole run can say when a rounded loop has run too
  // long.
  if (hasOpenLoop(function))
    return nullptr;
  OwningOpRef<ModuleOp> program;
  const auto *format = std::get_if<Format>(&candidate.rounding);
  if (std::holds_alternative<Candidate::Unrounded>(candidate.rounding))
    program = programFor(Formats(sites.size()));
  else if (const auto *recipe = std::get_if<Recipe>(&candidate.rounding))
    program = programFor(*recipe);
  else if (const auto *sum = std::get_if<Accumulator>(&candidate.rounding))
    program = programFor(*sum);
  else if (format && !format->generic)
    program = programFor(*format);
  else
    return nullptr;
  std::unique_ptr<LayerwiseProgram> made = LayerwiseProgram::create(
      std::move(program), options, tiledResult, stageCount);
  if (!made)
    return failure();
  return (inLayers[candidate.programKey] = std::move(made)).get();
}

std::unique_ptr<Executable>
ProgramVariants::compileWhole(ModuleOp program, World &builders) const {
  return program ? Executable::compile(program, options.entry, options.pipeline,
                                       *replicas, builders)
                 : nullptr;
}

TiledProgram
ProgramVariants::compileTiled(ModuleOp program,
                              TiledProgram::Compiler compileBody) const {
  return TiledProgram::compile(program, tiledResult, options.entry,
                               options.pipeline, compileBody);
}

TiledProgram ProgramVariants::compile(ModuleOp program, World &builders) const {
  return compileTiled(
      program, [&](ModuleOp body) { return compileWhole(body, builders); });
}

std::unique_ptr<Executable> ProgramVariants::compileToKeep(ModuleOp program) {
  // Frozen work does not take a run's limit on loops.
  if (!frozenMemory || frozenMemory->used >= frozenMemory->limit ||
      isReplicated() || hasOpenLoop(program))
    return compileWhole(program, *replicas);
  PipelineOptions pipeline = options.pipeline;
  pipeline.frozen = true;
  OwningOpRef<ModuleOp> copy = program.clone();
  std::unique_ptr<Executable> frozen =
      Executable::compile(*copy, options.entry, pipeline);
  if (!frozen)
    return nullptr;
  // Once one candidate does not fit, no later one is compiled twice.
  frozenMemory->used += frozen->frozenBytes();
  return frozenMemory->used <= frozenMemory->limit
             ? std::move(frozen)
             : compileWhole(program, *replicas);
}

LogicalResult ProgramVariants::compileReference(World &builders) {
  if (withRuntimeFormats || plain)
    return success();
  if (!needsStaticFormats && traits.hasRuntimeFormats)
    return compileWithRuntimeFormats(builders);
  plain = compile(programFor(Formats(sites.size())).get(), builders);
  return success(static_cast<bool>(plain));
}

RunOptions ProgramVariants::runOptions(const Call &call,
                                       Observer observer) const {
  RunOptions own{observer, nullptr, call.loopLimits, &arena};
  if (setup.control.isInterrupted)
    own.isInterrupted = setup.control.isInterrupted;
  return own;
}

FailureOr<RunOutcome> ProgramVariants::run(TiledProgram &program,
                                           const Call &call,
                                           Observer observer) {
  RunOptions own = runOptions(call, observer);
  // `releaseBatch` drops the work that this program keeps.
  own.trustsWeights = &program == &withRuntimeFormats;
  return program.run(call.inputs, call.outputs, call.tiled, own,
                     call.earlierCalls * seedOffsetStep);
}

FailureOr<RunOutcome>
ProgramVariants::runCompiled(const Candidate &candidate, const Call &call,
                             function_ref<OwningOpRef<ModuleOp>()> program,
                             Observer observer) {
  TiledProgram once;
  TiledProgram &compiled =
      call.keepsProgram ? kept[candidate.programKey] : once;
  if (!compiled)
    compiled = compileTiled(program().get(), [&](ModuleOp body) {
      return call.keepsProgram && !observer ? compileToKeep(body)
                                            : compileWhole(body, *replicas);
    });
  if (!compiled)
    return failure();
  return run(compiled, call, observer);
}

FailureOr<RunOutcome> ProgramVariants::runSubset(const Candidate &candidate,
                                                 const Call &call) {
  const auto &subset = std::get<Candidate::Subset>(candidate.rounding);
  // There is a program for each subset, which is too many to keep.
  if (needsStaticFormats)
    return runCompiled(candidate,
                       {call.inputs, call.outputs, call.tiled, call.loopLimits,
                        call.earlierCalls},
                       [&] { return programFor(subset); });
  // Roundings that the program already has cannot be switched, so they take the
  // format at run time.
  if (subset.uniformFormat &&
      llvm::any_of(sites, [](const PlannedSite &planned) {
        return planned.site.kind == Site::Kind::Existing;
      })) {
    Candidate::SiteFormats assigned;
    for (StringRef id : subset.ids)
      assigned.emplace_back(id, *subset.uniformFormat);
    return run(candidate, formatsOf(assigned), call);
  }
  std::unique_ptr<StagedProgram> &stages = staged[subset.recipes];
  if (!stages)
    stages = StagedProgram::create(*module, *subset.recipes, options);
  if (!stages)
    return failure();
  return stages->run(
      stages->settingsFor(subset), call.inputs, call.outputs,
      [&](ModuleOp stage, bool isLast) {
        return isLast ? compile(stage, *replicas)
                      : TiledProgram(compileWhole(stage, *replicas));
      },
      [&](TiledProgram &stage, ArrayRef<ArrayView> inputs,
          ArrayRef<Array> into) {
        return run(stage, {inputs, into, call.tiled, call.loopLimits});
      });
}

FailureOr<RunOutcome> ProgramVariants::run(const Candidate &candidate,
                                           const Call &call) {
  if (auto found = inLayers.find(candidate.programKey);
      found != inLayers.end() && call.batch &&
      found->second->hasStarted(*call.batch) &&
      found->second->stagesLeft(*call.batch) == 1)
    return found->second->runNext(*call.batch, call.inputs, call.outputs,
                                  call.tiled, runOptions(call));
  if (const auto *format = std::get_if<Format>(&candidate.rounding)) {
    if (needsStaticFormats)
      return runCompiled(candidate, call, [&] { return programFor(*format); });
    return run(candidate, Formats(sites.size(), format), call);
  }
  if (const auto *sum = std::get_if<Accumulator>(&candidate.rounding))
    return runCompiled(candidate, call, [&] { return programFor(*sum); });
  if (const auto *assigned =
          std::get_if<Candidate::SiteFormats>(&candidate.rounding))
    return run(candidate, formatsOf(*assigned), call);
  if (const auto *recipe = std::get_if<Recipe>(&candidate.rounding))
    return runCompiled(candidate, call, [&] { return programFor(*recipe); });
  if (std::holds_alternative<Candidate::Subset>(candidate.rounding))
    return runSubset(candidate, call);
  // Another model's own recipe rounds its weights, as a candidate's would.
  if (call.keepsProgram && options.isRounded())
    return runCompiled(candidate, call,
                       [&] { return programFor(Formats(sites.size())); });
  if (failed(compileReference(*replicas)))
    return failure();
  return plain ? run(plain, call) : run(candidate, Formats(sites.size()), call);
}

FailureOr<RunOutcome>
ProgramVariants::profile(const Candidate &candidate, const Call &call,
                         bool skipsWeights, const Padding &padding,
                         RankShare share,
                         MutableArrayRef<RangeProfile> ranges) {
  const auto &request = std::get<Candidate::Ranges>(candidate.rounding);
  const Format &format = request.format;
  std::vector<RangeProfile *> targets(sites.size());
  for (auto [id, range] : llvm::zip_equal(request.ids, ranges))
    if (auto found = numbers.find(id);
        found != numbers.end() &&
        !(skipsWeights && sites[found->second].isWeight))
      targets[found->second] = &range;
  auto watched = [&]() -> OwningOpRef<ModuleOp> {
    OwningOpRef<ModuleOp> program = module->clone();
    SmallVector<Site> copies =
        findSites(*program, options.sites).value_or(SmallVector<Site>());
    PaddingFlow flow;
    flow.addAll(program->lookupSymbol<func::FuncOp>(options.entry), padding);
    // Keys and values are observed as their dots read them, and not in the
    // cache's layout.
    for (Site &site : copies)
      site.cacheDims.reset();
    roundAt(copies, [&](TensorBuilder &b, size_t site, Value x) {
      if (share.has(site) && !isInScalarRegion(sites[site].site.op))
        CustomCallOp::create(b, TypeRange(),
                             ValueRange{flow.blank(b, x, copies[site].value),
                                        b.round(x, format)},
                             (observePrefix + Twine(site)).str());
      return x;
    });
    return withAccumulators(std::move(program));
  };
  Candidate own = candidate;
  own.programKey += layoutOf(padding) + " of " + std::to_string(share.count);
  SmallVector<ArrayView> inputs = withPadding(call.inputs, padding);
  double limit = format.isBlock() ? HUGE_VAL : format.largest();
  auto observe = [&](int64_t site, const ArrayView &values,
                     const ArrayView &rounded) {
    if (targets[site])
      targets[site]->add(rangeOf(values, rounded, limit));
  };
  FailureOr<RunOutcome> outcome =
      runCompiled(own,
                  {inputs, call.outputs, call.tiled, call.loopLimits,
                   call.earlierCalls, call.keepsProgram},
                  watched, observe);
  if (failed(outcome) || outcome->wasInterrupted || outcome->gaveUp ||
      !tiledResult)
    return outcome;
  TiledResult::Room room;
  for (int64_t tile : llvm::seq(call.tiled->countTiles())) {
    if (failed(call.tiled->tile(tile, room, observe)))
      return failure();
    if (setup.control.isInterrupted && setup.control.isInterrupted())
      return RunOutcome{.wasInterrupted = true};
  }
  if (failed(call.tiled->finish(observe)))
    return failure();
  return outcome;
}

FailureOr<RunOutcome>
ProgramVariants::estimateHarms(const Candidate &candidate, const Call &call,
                               const ArrayView &reference,
                               const PaddedElements &padding, Totals &totals) {
  if (!harms && options.pipeline.device == "cpu" && !isReplicated())
    harms = HarmProgram::create(function,
                                std::get<Candidate::Harms>(candidate.rounding),
                                options.pipeline);
  if (!harms)
    return RunOutcome{.gaveUp = true};
  return harms->run(*call.batch, call.inputs, reference, padding,
                    runOptions(call), totals);
}

void ProgramVariants::releaseBatch() {
  if (withRuntimeFormats)
    withRuntimeFormats.body->thaw();
  for (auto &[recipes, stages] : staged)
    if (stages)
      stages->releaseValues();
}

} // namespace rp
