// Runs candidates over the batches, on all ranks, and stores their results.

#include "Runner.h"

#include "BatchGroup.h"
#include "Digest.h"
#include "Programs/SiteLocations.h"
#include "WeightMemory.h"

#include "rp/Sites/Names.h"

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
constexpr std::chrono::minutes checkpointInterval(1);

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
    firstProgram->frozenMemory =
        std::make_shared<FrozenMemory>(memory->bytesForCopies(world.size));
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
    if (continues.value_or(false))
      continues = current->start(candidates[i], !hasOneBatch(), share);
    if (continues.value_or(false) && (current->isFull() || i == due.back()))
      continues = current->finish([&](const std::string &key, Totals totals) {
        if (lacks(key, batch))
          rankReport.store.totals[key] = std::move(totals);
      });
    if (failed(continues))
      return failure();
    if (!*continues) {
      rankReport.status = RankReport::Interrupted;
      break;
    }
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
      return fail() << "the number of batches is " << batch
                    << ", but this study has read " << store.digests.size() - 1
                    << " before";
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
    for (const Candidate &candidate : some)
      if (const auto *model =
              std::get_if<Candidate::Model>(&candidate.rounding))
        model->runner->releaseCandidates();
  }
  return success();
}

} // namespace rp
