// Runs the program of one shape under any choice of roundings.

#include "ProgramVariants.h"

#include "CarriedState.h"
#include "../Data/PaddingFlow.h"
#include "SwitchableRoundings.h"

#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Formats/Grid.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/Names.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/RoundOnce.h"
#include "rp/Transforms/Weights.h"

using namespace mlir;

namespace rp {
namespace {

/// No operand from outside can reach the site, and so neither can a format.
bool isSealed(const Site &site) {
  return site.op && site.op->getParentOfType<AllReduceOp>();
}

bool usesTensorCores(ModuleOp module, const StudyOptions &options) {
  bool found = TensorCore::isNamedBy(options.accumulate);
  module.walk([&](Operation *op) { found |= getTensorCore(op) != nullptr; });
  for (const Recipe &choice : options.choices)
    for (const Recipe::Rule &rule : choice.rules)
      if (Recipe::Sum sum = rule.accumulate.value_or(std::nullopt))
        found |= sum->core() != nullptr;
  return found;
}

/// Marks as weights the arguments of costly work that no format reaches, and
/// says whether there is any. Cheap work on the others is not worth its memory.
bool markReusableWork(func::FuncOp function, const DenseSet<Value> &formats) {
  DenseSet<Value> reached = formats;
  SetVector<Value> sources;
  bool isWorthwhile = false;
  for (Operation &op : function.front().without_terminator()) {
    SetVector<Value> inputs = inputsOf(&op);
    if (llvm::any_of(inputs, [&](Value x) { return reached.contains(x); })) {
      reached.insert_range(op.getResults());
    } else if (isContraction(&op) || op.hasTrait<trait::Transcendental>() ||
               op.getNumRegions() > 0) {
      isWorthwhile = true;
      sources.insert_range(inputs);
    }
  }
  for (size_t i = 0; i < sources.size(); ++i)
    if (Operation *op = sources[i].getDefiningOp())
      sources.insert_range(inputsOf(op));
  Builder b(function);
  DictionaryAttr mark =
      b.getDictionaryAttr(b.getNamedAttr(mark::weight, b.getUnitAttr()));
  function.setAllArgAttrs(
      llvm::map_to_vector(function.getArguments(), [&](Value argument) {
        return sources.contains(argument) ? mark : b.getDictionaryAttr({});
      }));
  return isWorthwhile;
}

} // namespace

FailureOr<func::FuncOp> prepareForStudy(ModuleOp module, StringRef entry,
                                        ArrayRef<int> weightArgnums,
                                        ArrayRef<std::string> weightArgnames) {
  module.getContext()->loadDialect<RPDialect>();
  if (failed(selectEntry(module, entry)) || failed(inlineCalls(module)) ||
      failed(markWeights(module, weightArgnums, weightArgnames)))
    return failure();
  // No backward pass will follow, so a rule for gradients must match here.
  module->removeAttr(mark::forward);
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  if (llvm::none_of(llvm::seq(function.getNumResults()), [&](unsigned number) {
        return isJudged(function, number);
      }))
    return LogicalResult(emitError(
        module.getLoc(),
        "the program has no float result, so there is no error to measure"));
  return function;
}

FailureOr<SmallVector<Array>> allocateResults(func::FuncOp function) {
  SmallVector<Array> results;
  for (Type result : function.getResultTypes())
    if (failed(report(function.getContext(),
                      Array::allocate(tensorLike(result))
                          .moveInto(results.emplace_back()))))
      return failure();
  return results;
}

LoopCounts loopLimitsAfter(const RunOutcome &reference) {
  LoopCounts limits = reference.iterations;
  for (int64_t &limit : limits)
    limit = loopFactor * limit + loopAllowance;
  return limits;
}

std::unique_ptr<Experiment> Experiment::create(OwningOpRef<ModuleOp> module,
                                               const StudyOptions &options,
                                               Array &arena) {
  if (!module)
    return nullptr;
  FailureOr<func::FuncOp> function = prepareForStudy(
      *module, options.entry, options.weightArgnums, options.weightArgnames);
  if (failed(function))
    return nullptr;
  FailureOr<Requirements> requirements = Requirements::takeFrom(*function);
  if (failed(requirements))
    return nullptr;
  if (!options.base.rules.empty()) {
    FailureOr<RecipePlan> plan = RecipePlan::make(*module, options.base);
    if (failed(plan))
      return nullptr;
    plan->apply();
  }
  std::unique_ptr<Experiment> self(new Experiment(options, arena));
  self->requirements = std::move(*requirements);
  self->hasTensorCores = usesTensorCores(*module, options);
  if (hasCollectives(*module))
    self->replicas = options.world;
  FailureOr<std::vector<PlannedSite>> sites = planSites(*module, options.sites);
  if (failed(sites))
    return nullptr;
  self->sites = std::move(*sites);
  for (auto [number, site] : llvm::enumerate(self->sites))
    self->numbers[site.id] = number;
  for (unsigned number = 0; number < function->getNumResults(); ++number)
    self->resultNames.push_back(pathOfResult(*function, number));
  self->updates = findUpdates(*function);
  FailureOr<std::vector<int64_t>> carried =
      matchCarried(*function, options.carry, self->updates);
  if (failed(carried))
    return nullptr;
  self->carried = std::move(*carried);
  self->scorer.emplace(*function, self->carried);
  self->function = *function;
  self->module = std::move(module);
  return self;
}

OwningOpRef<ModuleOp> Experiment::roundedCopy(Rounder round) {
  OwningOpRef<ModuleOp> program = module->clone();
  // The copy has the same sites in the same order.
  roundAt(findSites(*program, options.sites).value_or(SmallVector<Site>()),
          round);
  return program;
}

OwningOpRef<ModuleOp>
Experiment::withAccumulators(OwningOpRef<ModuleOp> program) const {
  return succeeded(addAccumulators(*program, options)) ? std::move(program)
                                                       : nullptr;
}

Experiment::Formats
Experiment::formatsOf(const Trial::Assigned &assigned) const {
  Formats formats(sites.size());
  for (const auto &[id, format] : assigned)
    if (auto found = numbers.find(id); found != numbers.end())
      formats[found->second] = &format;
  return formats;
}

OwningOpRef<ModuleOp> Experiment::programFor(const Formats &formats) {
  return withAccumulators(
      roundedCopy([&](TensorBuilder &b, size_t site, Value x) {
        return formats[site] ? sites[site].site.round(b, x, *formats[site]) : x;
      }));
}

OwningOpRef<ModuleOp> Experiment::programFor(const Trial::Assigned &formats) {
  return programFor(formatsOf(formats));
}

OwningOpRef<ModuleOp> Experiment::programFor(const Recipe &recipe) {
  OwningOpRef<ModuleOp> program = module->clone();
  FailureOr<RecipePlan> plan = RecipePlan::make(
      *program, recipe,
      llvm::expectedToOptional(Accumulator::parse(options.accumulate)));
  if (failed(plan))
    return nullptr;
  plan->apply();
  return program;
}

OwningOpRef<ModuleOp> Experiment::programFor(const Trial::Alone &alone) {
  OwningOpRef<ModuleOp> program = module->clone();
  FailureOr<std::vector<PlannedSite>> all =
      planSites(*program, (*alone.palette)[alone.recipe]);
  if (failed(all) || failed(addAccumulators(*program, options)))
    return nullptr;
  RecipePlan plan;
  for (const PlannedSite &planned : *all) {
    if (!llvm::is_contained(alone.ids, planned.id))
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

OwningOpRef<ModuleOp> Experiment::programFor(const Accumulator &accumulator) {
  OwningOpRef<ModuleOp> program = module->clone();
  return succeeded(applyRoundings(*program, {.accumulate = accumulator.str()}))
             ? std::move(program)
             : nullptr;
}

std::unique_ptr<Executable> Experiment::compile(ModuleOp program,
                                                World &builders) const {
  return program ? Executable::compile(program, options.entry, options.pipeline,
                                       *replicas, builders)
                 : nullptr;
}

LogicalResult Experiment::compileWithFormats(World &builders) {
  DenseSet<Value> formats;
  OwningOpRef<ModuleOp> program =
      roundedCopy([&](TensorBuilder &b, size_t site, Value x) {
        auto copy = x.getParentRegion()->getParentOfType<func::FuncOp>();
        Value format = copy.front().addArgument(
            RankedTensorType::get({formatOperandRows, Grid::NumFields},
                                  b.getI64Type()),
            b.getLoc());
        copy.setFunctionType(b.getFunctionType(copy.front().getArgumentTypes(),
                                               copy.getResultTypes()));
        copy.removeArgAttrsAttr();
        formats.insert(format);
        if (isSealed(sites[site].site))
          return x;
        auto round = RoundOp::create(b, x, format, StringAttr(), IntegerAttr(),
                                     IntegerAttr(), IntegerAttr());
        if (sites[site].site.roundsOnce())
          makeExact(round);
        return Value(round);
      });
  // A fusion may not use the formats from outside, so it goes first.
  dissolveFusions(*program);
  if (failed(addAccumulators(*program, options)))
    return failure();
  // The other stochastic ops get the streams that they have without these.
  seedRoundings(*program, options.pipeline.seed, [&](Operation *op) {
    bool isOwn = !isa<RoundOp>(op) ||
                 !formats.contains(cast<RoundOp>(op).getFormatOperand());
    isStochasticItself |= isOwn;
    return isOwn;
  });
  // What is carried differs from one format to the next.
  PipelineOptions pipeline = options.pipeline;
  pipeline.frozen =
      options.carry.empty() &&
      markReusableWork(program->lookupSymbol<func::FuncOp>(options.entry),
                       formats);
  withFormats = Executable::compile(*program, options.entry, pipeline,
                                    *replicas, builders);
  if (withFormats)
    withFormats->trustWeights();
  return success(withFormats != nullptr);
}

LogicalResult Experiment::compileReference(World &builders) {
  if (withFormats || plain)
    return success();
  if (!hasTensorCores &&
      ((!options.exponentBits.empty() && !options.mantissaBits.empty()) ||
       llvm::any_of(options.formats, std::mem_fn(&Format::fitsOperand))))
    return compileWithFormats(builders);
  plain = compile(programFor(Formats(sites.size())).get(), builders);
  return success(plain != nullptr);
}

FailureOr<RunOutcome> Experiment::run(Executable &executable, const Call &call,
                                      Observer observer) {
  auto isInterrupted = [&] {
    return options.isInterrupted && options.isInterrupted();
  };
  executable.reseed(call.earlierCalls * seedOffsetStep);
  return executable.runWatched(
      call.inputs, viewsOf(call.outputs),
      {observer, isInterrupted, call.loopLimits, &arena});
}

FailureOr<RunOutcome>
Experiment::runOwn(const Trial &trial, const Call &call,
                   function_ref<OwningOpRef<ModuleOp>()> program,
                   Observer observer) {
  std::unique_ptr<Executable> once;
  std::unique_ptr<Executable> &executable =
      call.isKept ? kept[trial.programKey] : once;
  if (!executable)
    executable = compile(program().get(), *replicas);
  if (!executable)
    return failure();
  return run(*executable, call, observer);
}

FailureOr<RunOutcome>
Experiment::run(const Trial &trial, const Formats &formats, const Call &call) {
  auto runWritten = [&] {
    return runOwn(trial, call, [&] { return programFor(formats); });
  };
  if (hasTensorCores)
    return runWritten();
  bool isStochastic = false;
  for (auto [site, format] : llvm::zip_equal(sites, formats)) {
    if (format &&
        (trial.isWritten || !format->fitsOperand() || isSealed(site.site)))
      return runWritten();
    isStochastic |= format && format->isStochastic();
  }
  if (!withFormats && failed(compileWithFormats(*replicas)))
    return failure();
  // Stochastic ops are numbered in program order, so new ones renumber the
  // rest.
  if (isStochastic && isStochasticItself)
    return runWritten();

  Format unrounded = Format::reducePrecision(11, 52);
  std::vector<std::vector<int64_t>> tables;
  SmallVector<ArrayView> arguments(call.inputs);
  for (const Format *format : formats) {
    tables.push_back(encodeFormatOperand(format ? *format : unrounded));
    arguments.push_back(
        {cast<RankedTensorType>(withFormats->getType().getInputs().back()),
         reinterpret_cast<char *>(tables.back().data())});
  }
  return run(*withFormats,
             {arguments, call.outputs, call.loopLimits, call.earlierCalls});
}

FailureOr<RunOutcome> Experiment::runAlone(const Trial &trial,
                                           const Call &call) {
  const auto &alone = std::get<Trial::Alone>(trial.rounding);
  // There are too many such programs to keep.
  if (hasTensorCores)
    return runOwn(
        trial, {call.inputs, call.outputs, call.loopLimits, call.earlierCalls},
        [&] { return programFor(alone); });
  // The program's own roundings have no switch.
  if (alone.palette != &options.choices &&
      llvm::any_of(sites, [](const PlannedSite &planned) {
        return planned.site.kind == Site::Kind::Existing;
      })) {
    Trial::Assigned assigned;
    for (StringRef id : alone.ids)
      assigned.emplace_back(id, *options.sensitivity);
    return run(trial, formatsOf(assigned), call);
  }
  std::unique_ptr<Stages> &stages = staged[alone.palette];
  if (!stages)
    stages = Stages::create(*module, *alone.palette, options);
  if (!stages)
    return failure();
  return stages->run(
      alone, call.inputs, call.outputs,
      [&](ModuleOp stage) { return compile(stage, *replicas); },
      [&](Executable &stage, ArrayRef<ArrayView> inputs, ArrayRef<Array> into) {
        return run(stage, {inputs, into, call.loopLimits});
      });
}

FailureOr<RunOutcome> Experiment::run(const Trial &trial, const Call &call) {
  if (const auto *format = std::get_if<Format>(&trial.rounding)) {
    // A device refuses a named format that it lacks.
    if (hasTensorCores && !format->generic)
      return runOwn(trial, call, [&] {
        return programFor(Recipe{"", {{options.sites, *format}}});
      });
    return run(trial, Formats(sites.size(), format), call);
  }
  if (const auto *sum = std::get_if<Accumulator>(&trial.rounding))
    return runOwn(trial, call, [&] { return programFor(*sum); });
  if (const auto *assigned = std::get_if<Trial::Assigned>(&trial.rounding))
    return run(trial, formatsOf(*assigned), call);
  if (const auto *recipe = std::get_if<Recipe>(&trial.rounding))
    return runOwn(trial, call, [&] { return programFor(*recipe); });
  if (std::holds_alternative<Trial::Alone>(trial.rounding))
    return runAlone(trial, call);
  if (failed(compileReference(*replicas)))
    return failure();
  return plain ? run(*plain, call) : run(trial, Formats(sites.size()), call);
}

FailureOr<RunOutcome>
Experiment::profile(const Trial &trial, const Call &call, bool skipsWeights,
                    const Padding &padding,
                    MutableArrayRef<RangeProfile> ranges) {
  const Format &format = options.profile;
  std::vector<RangeProfile *> targets(sites.size());
  for (auto [id, range] :
       llvm::zip_equal(std::get<Trial::Ranges>(trial.rounding).ids, ranges))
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
    // Keys and values are looked at as their dots take them.
    for (Site &site : copies)
      site.cacheDims.reset();
    roundAt(copies, [&](TensorBuilder &b, size_t site, Value x) {
      if (!isInScalarRegion(sites[site].site.op))
        CustomCallOp::create(b, TypeRange(),
                             ValueRange{flow.blank(b, x, copies[site].value),
                                        b.round(x, format)},
                             (observePrefix + Twine(site)).str());
      return x;
    });
    return withAccumulators(std::move(program));
  };
  Trial own = trial;
  own.programKey += layoutOf(padding);
  SmallVector<ArrayView> inputs = withPadding(call.inputs, padding);
  double limit = format.isBlock() ? HUGE_VAL : format.largest();
  return runOwn(
      own,
      {inputs, call.outputs, call.loopLimits, call.earlierCalls, call.isKept},
      watched,
      [&](int64_t site, const ArrayView &values, const ArrayView &rounded) {
        if (targets[site])
          targets[site]->add(rangeOf(values, rounded, limit));
      });
}

void Experiment::forgetBatch() {
  if (withFormats)
    withFormats->thaw();
  for (auto &[palette, stages] : staged)
    if (stages)
      stages->forget();
}

} // namespace rp
