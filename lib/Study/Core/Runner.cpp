// Takes trials through the batches, on all ranks, and keeps their results.

#include "Runner.h"

#include "Programs/SiteLocations.h"

#include "rp/Transforms/Names.h"
#include "rp/Transforms/Weights.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// These bound the memory: each shape has its programs, and each trial that
/// carries state has a copy of it.
constexpr size_t mostShapes = 8, mostStates = 4;
/// With one batch, ranks meet and checkpoints fall after so many runs each.
constexpr size_t runsPerRound = 64;
constexpr int64_t heldOutEvery = 4;
/// Outside training, an output is an update if it moves by less than this.
constexpr double smallStep = 0.1;
constexpr std::chrono::minutes checkpointInterval(1);

/// It does not depend on the source's lines.
std::string digestOfProgram(ModuleOp original) {
  constexpr int64_t mostPrinted = 16;
  OwningOpRef<ModuleOp> copy = original.clone();
  ModuleOp module = *copy;
  dropOrigins(module);
  std::string text;
  llvm::raw_string_ostream os(text);
  module.print(os, OpPrintingFlags().assumeVerified().elideLargeElementsAttrs(
                       mostPrinted));
  module.walk([&](ConstantOp op) {
    if (auto values = dyn_cast<DenseElementsAttr>(op.getValueAttr()))
      os << digestOf(
          StringRef(values.getRawData().data(), values.getRawData().size()));
  });
  return digestOf(text);
}

/// The digest as version 1 of the state had it, and what that left out.
std::string joinDigests(const std::string &digest, StringRef more) {
  return more.empty() ? digest : digest + ":" + digestOf(more);
}

/// Whether the runs that version 1 stored give today's figures. Those of
/// PyTorch's models, of updates, and of keys and values may not.
bool hasSameFigures(const Experiment &experiment, const StudyOptions &options) {
  std::string sites = options.sites;
  for (const Recipe &recipe :
       llvm::concat<const Recipe>(options.recipes, options.choices))
    for (const Recipe::Rule &rule : recipe.rules)
      sites += rule.at;
  return !hasMark(*experiment.module, mark::pytorch) && options.carry.empty() &&
         !StringRef(sites).contains_insensitive("kv") &&
         llvm::all_of(experiment.updates,
                      [](const auto &each) { return each.empty(); });
}

void findStanding(Difference &difference, const Tally &tally,
                  double tolerance) {
  const std::optional<MetricResult> &metric = difference.metric;
  double judged = difference.judged(),
         least = metric ? metric->leastDistance : judged,
         greatest = metric ? metric->greatestDistance : judged;
  difference.standing = greatest <= tolerance ? Standing::Within
                        : least <= tolerance  ? Standing::Inconclusive
                                              : Standing::Beyond;
  if (difference.standing == Standing::Inconclusive)
    difference.batchesNeeded = batchesToSettle(*metric, tally, tolerance);
}

} // namespace

InFlightDiagnostic Runner::fail() const {
  return emitError(UnknownLoc::get(batches.context));
}

bool Runner::wasInterrupted() const {
  return options.isInterrupted && options.isInterrupted();
}

FailureOr<std::vector<std::string>> Runner::share(StringRef mine) {
  std::vector<std::string> all;
  if (failed(report(batches.context, world.share(mine).moveInto(all))))
    return failure();
  return all;
}

FailureOr<bool> Runner::visit(int64_t number) {
  if (current && current->number == number)
    return true;
  current.reset();
  FailureOr<bool> exists = batches.seek(number);
  if (failed(exists) || !*exists)
    return exists;
  FailureOr<int64_t> shape = batches.shape();
  if (failed(shape))
    return failure();
  auto known = llvm::find_if(
      experiments, [&](const auto &entry) { return entry.first == *shape; });
  if (known != experiments.end()) {
    experiments.splice(experiments.begin(), experiments, known);
  } else {
    experiments.resize(std::min(experiments.size(), mostShapes - 1));
    std::unique_ptr<Experiment> made =
        Experiment::create(batches.program(), options, arena);
    if (!made)
      return failure();
    experiments.emplace_front(*shape, std::move(made));
  }
  Experiment &experiment = *experiments.front().second;
  FailureOr<SmallVector<ArrayView>> inputs =
      batches.inputs(experiment.function.getFunctionType());
  if (failed(inputs))
    return failure();
  auto types = llvm::map_to_vector(
      *inputs, [](const ArrayView &input) -> Type { return input.type; });
  if (ArrayRef(types) != experiment.function.getArgumentTypes())
    return LogicalResult(experiment.function.emitError("expected arrays of (")
                         << experiment.function.getArgumentTypes()
                         << "), but found (" << types << ")");
  current.emplace(number, batches, experiment, *inputs, options, states, bench);
  if (succeeded(current->open()))
    return true;
  current.reset();
  return failure();
}

LogicalResult Runner::start() {
  if (failed(bench.open(options.pipeline)))
    return failure();
  count = batches.count();
  FailureOr<bool> exists = visit(0);
  if (failed(exists))
    return failure();
  if (!*exists)
    return fail() << "a study needs at least one batch";
  first = experiments.front().second;
  masks = describeMasks(first->function, current->given);
  sharers = first->isReplicated() ? 1 : world.size;
  isTraining = !options.carry.empty();
  first->function.walk(
      [&](Operation *op) { isTraining |= Scope::of(op).isBackward; });
  return success();
}

LogicalResult Runner::prepare() {
  FailureOr<std::vector<std::string>> texts = share(options.resume);
  if (failed(texts))
    return failure();
  if (!texts->front().empty())
    if (llvm::Error error = Ledger::ofReport(texts->front()).moveInto(ledger))
      return fail() << "the study cannot be resumed: "
                    << llvm::toString(std::move(error));

  std::string study = llvm::formatv(
      "{0} {1} {2} {3} {4} {5} {6:$[,]}", digestOfProgram(*first->module),
      current->digest(/*ofWeights=*/true), current->digest(/*ofWeights=*/false),
      options.sites, options.accumulate, options.pipeline.seed,
      llvm::iterator_range(options.carry));
  std::string more = current->beyondInputs;
  if (sharers < world.size) {
    texts = share(more);
    if (failed(texts))
      return failure();
    more = texts->front();
  }
  texts = share(study);
  if (failed(texts))
    return failure();
  if (sharers > 1 && !llvm::all_equal(*texts))
    return fail() << "the ranks share one study, so each needs the same "
                     "model, options and batches";
  if (failed(first->compileReference(world)))
    return failure();
  study = texts->front();
  // The user's function is known only by what it gives.
  if (options.metric == Metric::Custom) {
    Visit::Outcome tally =
        current->measure({Trial::Unrounded(), options.metric}, false);
    bool isCut = failed(tally) ? wasInterrupted() : !*tally;
    if (failed(tally) && !isCut)
      return failure();
    texts = share(isCut ? "" : numberText((*tally)->scores.sum));
    if (failed(texts))
      return failure();
    isInterrupted = llvm::is_contained(*texts, "");
    study += texts->front();
  }
  if (isInterrupted)
    return success();
  if (ledger.version < Ledger::newest) {
    // The front end no longer writes the very text that it did.
    if (!hasMark(*first->module, mark::pytorch) &&
        failed(checkDigest(0, digestOf(study))))
      return failure();
    if (!more.empty() || !hasSameFigures(*first, options)) {
      emitWarning(UnknownLoc::get(batches.context),
                  "the study was saved by rp 0.2, whose figures for it may "
                  "differ, so its runs are made again");
      ledger = {};
    }
    ledger.version = Ledger::newest;
  }
  return checkDigest(0, joinDigests(digestOf(study), more));
}

LogicalResult Runner::checkDigest(size_t place, const std::string &digest) {
  if (place >= ledger.digests.size())
    ledger.digests.push_back(digest);
  else if (ledger.digests[place] != digest && place == 0)
    return fail() << "the study cannot be resumed: it had another model, first "
                     "batch, metric or options";
  else if (ledger.digests[place] != digest)
    return fail() << "batch " << place - 1
                  << " is not what it was earlier in this study";
  return success();
}

bool Runner::isDue(const Trial &trial, int64_t batch) const {
  const Tally *tally = ledger.find(trial.key);
  // Of fewer batches than would hold one out, the last is.
  bool isHeldOut = batch % heldOutEvery == heldOutEvery - 1 ||
                   (batch > 0 && batch < heldOutEvery && count == batch + 1);
  return (!tally || (tally->next <= batch && !tally->gaveUp)) &&
         (trial.share == Trial::Share::All ||
          isHeldOut == (trial.share == Trial::Share::HeldOut));
}

FailureOr<bool> Runner::proceed(const Progress &progress, int64_t done) {
  int64_t batchCount = count.value_or(0);
  bool goesOn =
      !wasInterrupted() &&
      (!options.proceed ||
       options.proceed(progress.stage, progress.before * batchCount + done,
                       progress.trials * batchCount));
  if (!first->isReplicated())
    return goesOn;
  // Replicas must stay in step.
  FailureOr<std::vector<std::string>> answers = share(goesOn ? "yes" : "");
  if (failed(answers))
    return failure();
  return !llvm::is_contained(*answers, "");
}

LogicalResult Runner::work(ArrayRef<Trial> trials, int64_t batch, bool takesAll,
                           const Progress &progress, Round &round) {
  SmallVector<int64_t> due;
  for (int64_t i = 0; i < std::ssize(trials); ++i)
    if ((takesAll || i % sharers == world.rank) && isDue(trials[i], batch))
      due.push_back(i);
  if (due.empty() && batch < checked)
    return success();
  FailureOr<bool> exists =
      batch == checked && count == batch && isSingle() ? false : visit(batch);
  if (failed(exists))
    return failure();
  if (!*exists) {
    round.status = Round::NoBatch;
    return success();
  }
  if (batch >= checked || !isSingle())
    round.ledger.digests = {joinDigests(current->digest(/*ofWeights=*/false),
                                        current->beyondInputs)};
  for (int64_t i : due) {
    FailureOr<bool> goesOn = proceed(progress, batch * std::ssize(trials) + i);
    if (failed(goesOn))
      return failure();
    Visit::Outcome tally = *goesOn ? current->measure(trials[i], !isSingle())
                                   : std::optional<Tally>();
    if (failed(tally))
      return failure();
    if (!*tally) {
      round.status = Round::Cut;
      break;
    }
    round.ledger.tallies[trials[i].key] = std::move(**tally);
  }
  return success();
}

FailureOr<std::vector<Runner::Round>> Runner::exchange(Round mine) {
  if (world.size == 1)
    return std::vector{std::move(mine)};
  FailureOr<std::vector<std::string>> texts =
      share(static_cast<char>(mine.status) + mine.ledger.str());
  if (failed(texts))
    return failure();
  std::vector<Round> rounds;
  for (StringRef text : *texts)
    rounds.push_back({static_cast<Round::Status>(text.front()),
                      llvm::cantFail(Ledger::parse(text.drop_front()))});
  return rounds;
}

LogicalResult Runner::merge(const Round &round, int64_t batch) {
  if (round.status == Round::NoBatch) {
    count = batch;
    if (std::ssize(ledger.digests) > batch + 1)
      return fail() << "there are " << batch << " batches, but there were "
                    << ledger.digests.size() - 1 << " earlier in this study";
    return success();
  }
  isInterrupted = round.status == Round::Cut;
  // Results are compared on the same batches, so a later one counts only whole.
  if (isInterrupted && batch > 0)
    return success();
  for (const std::string &digest : round.ledger.digests)
    if (failed(checkDigest(batch + 1, digest)))
      return failure();
  checked = std::max(checked, batch + 1);
  for (const auto &[key, tally] : round.ledger.tallies)
    ledger.tallies[key].add(tally);
  return success();
}

LogicalResult Runner::pass(ArrayRef<Trial> trials, const Progress &progress) {
  // The ranks take a batch each if that comes out about even, and else a share
  // of the trials.
  bool dealsBatches =
      sharers > 1 && options.carry.empty() &&
      (!count || *count >= 2 * sharers || *count % sharers == 0);
  for (int64_t batch = 0;;) {
    Round mine;
    if (failed(work(trials, dealsBatches ? batch + world.rank : batch,
                    dealsBatches || sharers == 1, progress, mine))) {
      if (!wasInterrupted())
        return failure();
      mine.status = Round::Cut;
    }
    FailureOr<std::vector<Round>> rounds = exchange(std::move(mine));
    if (failed(rounds))
      return failure();
    while (!dealsBatches && rounds->size() > 1) {
      Round other = std::move(rounds->back()), &whole = rounds->front();
      rounds->pop_back();
      if (other.status != Round::Done && whole.status != Round::Cut)
        whole.status = other.status;
      // What one replica has given up on spoils the others' results too.
      for (auto &[key, tally] : other.ledger.tallies)
        if (sharers > 1 || tally.gaveUp)
          whole.ledger.tallies[key] = std::move(tally);
    }
    for (const Round &round : *rounds) {
      if (failed(merge(round, batch++)))
        return failure();
      if (round.status != Round::Done)
        return success();
    }
    if (auto now = std::chrono::steady_clock::now();
        world.rank == 0 && now - lastCheckpoint >= checkpointInterval) {
      lastCheckpoint = now;
      if (failed(checkpoint()))
        return failure();
    }
  }
}

LogicalResult Runner::run(StringRef stage, ArrayRef<Trial> trials,
                          int64_t before, int64_t expected) {
  Progress progress{stage, before,
                    std::max(expected, before + std::ssize(trials))};
  bool carries = !options.carry.empty() && !isSingle();
  size_t most = carries      ? mostStates * sharers
                : isSingle() ? runsPerRound * sharers
                             : trials.size();
  while (!trials.empty() && !isInterrupted) {
    ArrayRef<Trial> some = trials.take_front(most);
    trials = trials.drop_front(some.size());
    if (carries) {
      current.reset();
      states.clear();
      // The state is not stored, so a trial that has not ended starts again.
      for (const Trial &trial : some)
        if (const Tally *tally = ledger.find(trial.key);
            tally && batches.seek(tally->next).value_or(true))
          ledger.tallies.erase(trial.key);
    }
    if (failed(pass(some, progress)))
      return failure();
    progress.before += std::ssize(some);
    states.clear();
    first->forgetTrials();
    for (auto &[shape, experiment] : experiments)
      experiment->forgetTrials();
  }
  return success();
}

std::optional<Difference> Runner::differenceOf(const Trial &trial,
                                               bool isBrief) const {
  const Tally *tally = ledger.find(trial.key);
  if (!tally)
    return std::nullopt;
  Difference difference{HUGE_VAL, HUGE_VAL, 0, std::nullopt, tally->gaveUp};
  difference.standing = Standing::Beyond;
  if (trial.metric != Metric::None)
    difference.metric =
        summarize(trial.metric, *tally,
                  llvm::all_of(tally->outputs, [](const OutputTally &output) {
                    return output.distance.largest == 0;
                  }));
  if (tally->gaveUp)
    return difference;

  Distance whole;
  func::FuncOp function = first->function;
  for (auto [number, output] : llvm::enumerate(tally->outputs)) {
    whole.add(output.distance);
    if (number >= function.getNumResults() || !isJudged(function, number))
      continue;
    bool isUpdate =
        output.argument >= 0 && output.argument < function.getNumArguments() &&
        output.change > 0 &&
        output.change <=
            output.distance.size *
                (isTraining ||
                         isWeightArgument(function.getArgument(output.argument))
                     ? 1
                     : smallStep);
    difference.outputs.push_back(
        {static_cast<int64_t>(number), first->resultNames[number],
         output.distance.relativeTo(isUpdate ? output.change
                                             : output.distance.size),
         isUpdate ? std::optional(output.argument) : std::nullopt});
  }
  if (isBrief && difference.worstOutput())
    difference.outputs = std::vector{*difference.worstOutput()};
  difference.error = whole.relative();
  difference.largestError = whole.largest;
  difference.nonFinite = whole.nonFinite;
  if (tally->rows > 0)
    difference.topAgreement = static_cast<double>(tally->agreeingRows) /
                              static_cast<double>(tally->rows);
  findStanding(difference, *tally, options.tolerance);
  return difference;
}

} // namespace rp
