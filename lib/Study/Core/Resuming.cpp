// Identifies a study, and checks that a saved one is the same.

#include "Runner.h"

#include "Digest.h"
#include "Programs/Preparation.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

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

} // namespace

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
  Candidate reference(Candidate::Unrounded(), custom);
  SmallVector<std::string> values;
  FailureOr<bool> isDone = current->start(reference, /*keepsProgram=*/false);
  if (isDone.value_or(false))
    isDone = current->finish([&](const std::string &, const Totals &totals) {
      values.push_back(numberText(totals.scores.sum));
    });
  if (failed(isDone) && !wasInterrupted())
    return failure();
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

} // namespace rp
