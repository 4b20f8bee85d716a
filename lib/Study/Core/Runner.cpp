// Runs candidates over the batches, on all ranks, and stores their results.

#include "Runner.h"

#include "BatchGroup.h"
#include "Digest.h"
#include "Programs/Preparation.h"
#include "Programs/SiteLocations.h"
#include "WeightMemory.h"

#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// This bounds the memory, since each candidate keeps a copy of the carried
/// state.
constexpr size_t mostStates = 4;
/// With a single batch, each rank makes this many runs between two exchanges of
/// results, at which checkpoints are written.
constexpr size_t runsPerExchange = 64;
constexpr int64_t heldOutEvery = 4;
/// Rounding the weights only once takes a second compilation, which pays from
/// this many batches on.
constexpr int64_t leastBatchesToFreeze = 4;
/// Outside training, an output counts as an update of an argument only if it
/// differs from it by less than this fraction.
constexpr double smallStep = 0.1;
constexpr std::chrono::minutes checkpointInterval(1);

/// Appends a digest of `more`, which version 1 of the state did not cover, to
/// the digest that it stored.
std::string joinDigests(const std::string &digest, StringRef more) {
  return more.empty() ? digest : digest + ":" + digestOf(more);
}

/// Whether the results in a state of version 1 are those that this version of
/// rp would compute. They may differ for PyTorch models, for programs that
/// update their arguments, and for roundings of the KV cache.
bool isVersion1Reusable(const ProgramVariants &variants,
                        const StudySetup &setup, CandidateTraits traits) {
  return !hasMark(*variants.module, mark::pytorch) &&
         setup.data.carry.empty() && !traits.mentionsKvCache &&
         llvm::all_of(variants.updates,
                      [](const auto &each) { return each.empty(); });
}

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

/// Adds the sites of a range profile that another rank has measured.
void addSites(std::map<std::string, Totals> &all, const std::string &key,
              const Totals &more) {
  auto own = all.find(key);
  if (own == all.end())
    return;
  own->second.gaveUp |= more.gaveUp;
  for (auto [site, other] : llvm::zip_equal(own->second.ranges, more.ranges))
    site.add(other);
}

} // namespace

InFlightDiagnostic Runner::fail() const {
  return emitError(UnknownLoc::get(batches.context));
}

bool Runner::wasInterrupted() const {
  return setup.control.isInterrupted && setup.control.isInterrupted();
}

FailureOr<std::vector<std::string>> Runner::allGather(StringRef mine) {
  std::vector<std::string> all;
  if (failed(report(batches.context, world.share(mine).moveInto(all))))
    return failure();
  return all;
}

FailureOr<bool> Runner::openBatch(int64_t number) {
  if (current && current->number == number)
    return true;
  current.reset();
  FailureOr<bool> exists = batches.seek(number);
  if (failed(exists) || !*exists)
    return exists;
  FailureOr<ProgramCache::BatchProgram> program = programs.current();
  if (failed(program))
    return failure();
  if (!firstProgram)
    firstProgram = program->variants;
  current.emplace(number, batches, *program->variants, program->inputs, setup,
                  states, deviceArrays);
  if (succeeded(current->open()))
    return true;
  current.reset();
  return failure();
}

LogicalResult Runner::start() {
  if (failed(deviceArrays.open(setup.program.pipeline)))
    return failure();
  count = batches.count();
  FailureOr<bool> exists = openBatch(0);
  if (failed(exists))
    return failure();
  if (!*exists)
    return fail() << "a study needs at least one batch";
  for (const PlannedSite &planned : firstProgram->sites)
    siteIds.push_back(planned.id);
  masks = describeMasks(firstProgram->function, current->batchInputs);
  workers = firstProgram->isReplicated() ? 1 : world.size;
  firstProgram->function.walk(
      [&](Operation *op) { hasBackwardPass |= Scope::of(op).isBackward; });
  if (!setup.data.carry.empty() || setup.program.pipeline.device != "cpu")
    return success();
  FailureOr<WeightMemory> memory = WeightMemory::of(firstProgram->function);
  if (failed(memory))
    return failure();
  if (world.size == 1 && batches.canHoldInputs())
    stageCount = memory->countStages();
  if (count.value_or(INT64_MAX) >= leastBatchesToFreeze * workers)
    firstProgram->bytesForFrozen = memory->bytesForCopies(world.size);
  return success();
}

LogicalResult Runner::prepare() {
  FailureOr<std::vector<std::string>> texts = allGather(setup.control.resume);
  if (failed(texts))
    return failure();
  if (!texts->front().empty())
    if (llvm::Error error =
            ResultStore::fromReport(texts->front()).moveInto(store))
      return fail() << "the study cannot be resumed: "
                    << llvm::toString(std::move(error));

  std::string study = llvm::formatv(
      "{0} {1} {2} {3} {4} {5} {6:$[,]}",
      digestOfProgram(*firstProgram->module),
      current->digest(/*ofWeights=*/true), current->digest(/*ofWeights=*/false),
      setup.program.sites, setup.program.accumulate,
      setup.program.pipeline.seed, llvm::iterator_range(setup.data.carry));
  std::string more = current->extraDigest;
  if (workers < world.size) {
    texts = allGather(more);
    if (failed(texts))
      return failure();
    more = texts->front();
  }
  texts = allGather(study);
  if (failed(texts))
    return failure();
  if (workers > 1 && !llvm::all_equal(*texts))
    return fail() << "the ranks share one study, so each needs the same "
                     "model, options and batches";
  if (failed(firstProgram->compileReference(world)))
    return failure();
  study = texts->front();
  FailureOr<std::string> values = customValuesOfReference();
  if (failed(values))
    return failure();
  study += *values;
  if (isInterrupted)
    return success();
  if (store.hasVersion1Digests) {
    // The text of a PyTorch model has changed since version 1, so its digest
    // cannot be compared.
    if (!hasMark(*firstProgram->module, mark::pytorch) &&
        failed(checkDigest(0, digestOf(study))))
      return failure();
    if (!more.empty() || !isVersion1Reusable(*firstProgram, setup, traits)) {
      emitWarning(UnknownLoc::get(batches.context),
                  "the study was saved by rp 0.2, which may have computed "
                  "other figures for it, so all its runs are repeated");
      store = {};
    }
    store.hasVersion1Digests = false;
  }
  if (failed(checkDigest(0, joinDigests(digestOf(study), more))))
    return failure();
  return checkMetricState();
}

/// A custom metric is also identified by its value for the reference, on the
/// first batch.
FailureOr<std::string> Runner::customValuesOfReference() {
  std::vector<Metric> custom = setup.objective.metrics;
  llvm::erase_if(
      custom, [](const Metric &each) { return each.kind != Metric::Custom; });
  if (custom.empty())
    return std::string();
  BatchRun::Outcome totals =
      current->measure(Candidate(Candidate::Unrounded(), custom), false);
  if (failed(totals) && !wasInterrupted())
    return failure();
  SmallVector<std::string> values;
  for (const Totals &each : totals.value_or(std::vector<Totals>()))
    values.push_back(numberText(each.scores.sum));
  FailureOr<std::vector<std::string>> texts =
      allGather(llvm::join(values, " "));
  if (failed(texts))
    return failure();
  isInterrupted = llvm::is_contained(*texts, "");
  return texts->front();
}

LogicalResult Runner::checkMetricState() {
  FailureOr<std::vector<std::string>> ofRanks =
      allGather(setup.objective.customMetricState);
  if (failed(ofRanks))
    return failure();
  const std::string &state = ofRanks->front();
  if (!store.metricState.empty() && store.metricState != state)
    return fail() << "the study cannot be resumed: a list, dict or object that "
                     "the metric reads is not as it was when the study began. "
                     "Restore it, or start a new study";
  if (store.metricState.empty() && !state.empty() && !store.totals.empty()) {
    emitWarning(
        UnknownLoc::get(batches.context),
        "the saved study does not record the lists, dicts and objects that the "
        "metric reads, so all its runs are repeated. A study records them if "
        "resume is given from its start");
    store.totals.clear();
  }
  store.metricState = state;
  return success();
}

LogicalResult Runner::checkDigest(size_t place, const std::string &digest) {
  if (place >= store.digests.size())
    store.digests.push_back(digest);
  else if (store.digests[place] != digest && place == 0)
    return fail() << "the study cannot be resumed: it was saved with another "
                     "model, first "
                     "batch, metric or options";
  else if (store.digests[place] != digest)
    return fail() << "batch " << place - 1
                  << " has changed since this study first read it";
  return success();
}

bool Runner::lacks(const std::string &key, int64_t batch) const {
  const Totals *totals = store.find(key);
  return !totals || (totals->nextBatch <= batch && !totals->gaveUp);
}

bool Runner::isDue(const Candidate &candidate, int64_t batch) const {
  // Every fourth batch is held out. Of two or three batches, the last one is.
  bool isHeldOut = batch % heldOutEvery == heldOutEvery - 1 ||
                   (batch > 0 && batch < heldOutEvery && count == batch + 1);
  return llvm::any_of(
             candidate.keys,
             [&](const std::string &key) { return lacks(key, batch); }) &&
         (candidate.batchSet == Candidate::BatchSet::All ||
          isHeldOut == (candidate.batchSet == Candidate::BatchSet::HeldOut));
}

LogicalResult Runner::startGroup(ArrayRef<Candidate> candidates,
                                 int64_t first) {
  if (stageCount == 1 || first < groupEnd || count == first)
    return success();
  current.reset();
  BatchGroup group(batches, programs, stageCount);
  FailureOr<bool> hasRoom = true;
  for (groupEnd = first; *hasRoom && count != groupEnd; ++groupEnd) {
    SmallVector<const Candidate *> due;
    for (const Candidate &candidate : candidates)
      if (isDue(candidate, groupEnd))
        due.push_back(&candidate);
    if (due.empty())
      break;
    if (hasRoom = group.add(groupEnd, due); failed(hasRoom))
      return failure();
  }
  return group.run(setup.control);
}

FailureOr<bool> Runner::reportProgress(const Progress &progress, int64_t done) {
  int64_t batchCount = count.value_or(0);
  bool continues = !wasInterrupted() &&
                   (!setup.control.onProgress ||
                    setup.control.onProgress(
                        progress.stage, progress.before * batchCount + done,
                        progress.candidates * batchCount));
  if (!firstProgram->isReplicated())
    return continues;
  // Replicas must stay in step.
  FailureOr<std::vector<std::string>> answers =
      allGather(continues ? "yes" : "");
  if (failed(answers))
    return failure();
  return !llvm::is_contained(*answers, "");
}

LogicalResult Runner::measureBatch(ArrayRef<Candidate> candidates,
                                   int64_t batch, bool takesAllCandidates,
                                   const Progress &progress,
                                   RankReport &rankReport) {
  // The ranks divide the candidates, but divide the sites of a range profile.
  RankShare share =
      takesAllCandidates ? RankShare() : RankShare{world.rank, workers};
  SmallVector<int64_t> due;
  for (int64_t i = 0; i < std::ssize(candidates); ++i)
    if ((share.has(i) ||
         std::holds_alternative<Candidate::Ranges>(candidates[i].rounding)) &&
        isDue(candidates[i], batch))
      due.push_back(i);
  if (due.empty() && batch < checkedBatches)
    return success();
  FailureOr<bool> exists =
      batch == checkedBatches && count == batch && hasOneBatch()
          ? false
          : openBatch(batch);
  if (failed(exists))
    return failure();
  if (!*exists) {
    rankReport.status = RankReport::NoBatch;
    return success();
  }
  if (batch >= checkedBatches || !hasOneBatch())
    rankReport.store.digests = {joinDigests(
        current->digest(/*ofWeights=*/false), current->extraDigest)};
  for (int64_t i : due) {
    FailureOr<bool> continues =
        reportProgress(progress, batch * std::ssize(candidates) + i);
    if (failed(continues))
      return failure();
    BatchRun::Outcome totals =
        *continues ? current->measure(candidates[i], !hasOneBatch(), share)
                   : std::vector<Totals>();
    if (failed(totals))
      return failure();
    if (totals->empty()) {
      rankReport.status = RankReport::Interrupted;
      break;
    }
    for (auto [key, each] : llvm::zip_equal(candidates[i].keys, *totals))
      if (lacks(key, batch))
        rankReport.store.totals[key] = std::move(each);
  }
  return success();
}

FailureOr<std::vector<Runner::RankReport>> Runner::exchange(RankReport mine) {
  if (world.size == 1)
    return std::vector{std::move(mine)};
  FailureOr<std::vector<std::string>> texts =
      allGather(static_cast<char>(mine.status) + mine.store.str());
  if (failed(texts))
    return failure();
  std::vector<RankReport> rankReports;
  for (StringRef text : *texts)
    rankReports.push_back(
        {static_cast<RankReport::Status>(text.front()),
         llvm::cantFail(ResultStore::parse(text.drop_front()))});
  return rankReports;
}

void Runner::joinReports(RankReport &whole, const RankReport &other) const {
  if (other.status != RankReport::Done &&
      whole.status != RankReport::Interrupted)
    whole.status = other.status;
  // If one replica gave up on a run, the run has failed for all replicas.
  for (const auto &[key, totals] : other.store.totals)
    if (workers > 1 && !totals.ranges.empty())
      addSites(whole.store.totals, key, totals);
    else if (workers > 1 || totals.gaveUp)
      whole.store.totals[key] = totals;
  // A range profile counts only if every rank has finished its sites.
  std::erase_if(whole.store.totals, [&](const auto &each) {
    return workers > 1 && !each.second.ranges.empty() &&
           !other.store.totals.contains(each.first);
  });
}

LogicalResult Runner::merge(const RankReport &rankReport, int64_t batch) {
  if (rankReport.status == RankReport::NoBatch) {
    count = batch;
    if (std::ssize(store.digests) > batch + 1)
      return fail() << "there are " << batch
                    << " batches, but this study has read "
                    << store.digests.size() - 1 << " before";
    return success();
  }
  isInterrupted = rankReport.status == RankReport::Interrupted;
  // All candidates must be compared on the same batches, so an unfinished batch
  // is dropped unless it is the first.
  if (isInterrupted && batch > 0)
    return success();
  for (const std::string &digest : rankReport.store.digests)
    if (failed(checkDigest(batch + 1, digest)))
      return failure();
  checkedBatches = std::max(checkedBatches, batch + 1);
  for (const auto &[key, totals] : rankReport.store.totals)
    store.totals[key].add(totals);
  return success();
}

LogicalResult Runner::runOverBatches(ArrayRef<Candidate> candidates,
                                     const Progress &progress) {
  // Each rank takes whole batches if those divide about evenly. Otherwise each
  // takes some of the candidates on every batch.
  bool splitsByBatch =
      workers > 1 && setup.data.carry.empty() &&
      (!count || *count >= 2 * workers || *count % workers == 0);
  groupEnd = 0;
  for (int64_t batch = 0;;) {
    RankReport mine;
    if (failed(startGroup(candidates, batch)) ||
        failed(measureBatch(candidates,
                            splitsByBatch ? batch + world.rank : batch,
                            splitsByBatch || workers == 1, progress, mine))) {
      if (!wasInterrupted())
        return failure();
      mine.status = RankReport::Interrupted;
    }
    FailureOr<std::vector<RankReport>> rankReports = exchange(std::move(mine));
    if (failed(rankReports))
      return failure();
    for (; !splitsByBatch && rankReports->size() > 1; rankReports->pop_back())
      joinReports(rankReports->front(), rankReports->back());
    for (const RankReport &rankReport : *rankReports) {
      if (failed(merge(rankReport, batch++)))
        return failure();
      if (rankReport.status != RankReport::Done)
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

LogicalResult Runner::run(StringRef stage, ArrayRef<Candidate> candidates,
                          int64_t before, int64_t expected) {
  Progress progress{stage, before,
                    std::max(expected, before + std::ssize(candidates))};
  bool carries = !setup.data.carry.empty() && !hasOneBatch();
  size_t most = carries         ? mostStates * workers
                : hasOneBatch() ? runsPerExchange * workers
                                : candidates.size();
  while (!candidates.empty() && !isInterrupted) {
    ArrayRef<Candidate> some = candidates.take_front(most);
    candidates = candidates.drop_front(some.size());
    if (carries) {
      current.reset();
      states.clear();
      // Carried state is not saved, so an unfinished candidate starts again
      // from the first batch.
      for (const Candidate &candidate : some)
        for (const std::string &key : candidate.keys)
          if (const Totals *totals = store.find(key);
              totals && batches.seek(totals->nextBatch).value_or(true))
            store.totals.erase(key);
    }
    if (failed(runOverBatches(some, progress)))
      return failure();
    progress.before += std::ssize(some);
    states.clear();
    firstProgram->releaseCandidates();
    programs.releaseCandidates();
  }
  return success();
}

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
