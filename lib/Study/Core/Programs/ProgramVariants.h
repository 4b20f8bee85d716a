// Compiles and runs the program of one batch shape with any candidate's
// roundings.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H

#include "../Data/InputChecks.h"
#include "../Metrics/Metrics.h"
#include "HarmProgram.h"
#include "LayerwiseProgram.h"
#include "StagedProgram.h"
#include "UpdatedArguments.h"

#include "rp/Sites/Recipes.h"

namespace rp {

/// One rank's part of some numbered items, which `count` ranks divide.
struct RankShare {
  bool has(size_t item) const {
    return static_cast<int64_t>(item) % count == rank;
  }

  int64_t rank = 0, count = 1;
};

/// How many bytes the candidates that are kept for later batches may spend
/// together on rounded weights, and how many they have spent.
struct FrozenMemory {
  int64_t limit, used = 0;
};

/// All float formats without a scale share one compilation, which takes the
/// formats as operands. Every other format, and every recipe, is compiled
/// separately.
class ProgramVariants {
public:
  struct Call {
    ArrayRef<ArrayView> inputs;
    ArrayRef<Array> outputs;
    /// Receives the `tiledResult`, if there is one.
    TiledResult *tiled;
    LoopCounts loopLimits;
    /// The run uses the random bits of the call that follows this many earlier
    /// calls.
    int64_t earlierCalls = 0;
    /// Whether to keep the compiled program for another batch.
    bool keepsProgram = false;
    /// The batch whose own inputs these are. Its first layers may have run.
    std::optional<int64_t> batch = std::nullopt;
  };

  /// All runs use `arena` as their working memory. Returns null after an error.
  static std::unique_ptr<ProgramVariants> create(OwningOpRef<ModuleOp> module,
                                                 const StudySetup &setup,
                                                 CandidateTraits traits,
                                                 Array &arena);

  /// All the ranks of `builders` must call this together.
  LogicalResult compileReference(World &builders);
  FailureOr<RunOutcome> run(const Candidate &candidate, const Call &call);
  /// Runs a `Candidate::Ranges`, and adds to `ranges`, which has an entry for
  /// each of its ids. It looks only at the sites in `share`.
  FailureOr<RunOutcome> profile(const Candidate &candidate, const Call &call,
                                bool skipsWeights, const Padding &padding,
                                RankShare share,
                                MutableArrayRef<RangeProfile> ranges);
  /// Runs a `Candidate::Harms`, given the reference's result and its padding.
  /// If the program has no gradients, this sets `gaveUp`.
  FailureOr<RunOutcome> estimateHarms(const Candidate &candidate,
                                      const Call &call,
                                      const ArrayView &reference,
                                      const PaddedElements &padding,
                                      Totals &totals);
  /// Returns the program with these roundings written into it, or null after an
  /// error.
  OwningOpRef<ModuleOp> programFor(const Candidate::SiteFormats &formats);

  /// Returns the candidate's program in stages, or null if it can only run
  /// whole. `run` then finishes the batches that this has started.
  FailureOr<LayerwiseProgram *> layerwise(const Candidate &candidate,
                                          int64_t stageCount);

  void releaseBatch();
  void releaseCandidates() {
    kept.clear();
    if (frozenMemory)
      frozenMemory->used = 0;
    inLayers.clear();
    harms.reset();
  }

  /// Whether each rank runs a replica, so that all ranks must take part in
  /// every run.
  bool isReplicated() const { return replicas->size > 1; }

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  std::vector<PlannedSite> sites;
  std::vector<std::string> resultNames;
  UpdatedArguments updates;
  /// For each of `DataOptions::carry`, the result that gives its next value.
  std::vector<int64_t> carried;
  std::optional<Scorer> scorer;
  /// The position of the logits, if runs give them in tiles. It must not change
  /// once a program has been compiled.
  std::optional<unsigned> tiledResult;
  InputChecks inputChecks;
  ResultPadding resultPadding;
  /// Is null if no candidate may keep its rounded weights.
  std::shared_ptr<FrozenMemory> frozenMemory;

private:
  ProgramVariants(const StudySetup &setup, CandidateTraits traits, Array &arena)
      : setup(setup), options(setup.program), traits(traits), arena(arena) {}

  using Rounder = function_ref<Value(TensorBuilder &, size_t, Value)>;
  using Formats = std::vector<const Format *>;

  Formats formatsOf(const Candidate::SiteFormats &assigned) const;
  OwningOpRef<ModuleOp> roundedCopy(Rounder round);
  /// Returns null after an error.
  OwningOpRef<ModuleOp> withAccumulators(OwningOpRef<ModuleOp> program) const;
  OwningOpRef<ModuleOp> programFor(const Formats &formats);
  OwningOpRef<ModuleOp> programFor(const Recipe &recipe);
  OwningOpRef<ModuleOp> programFor(const Candidate::Subset &subset);
  OwningOpRef<ModuleOp> programFor(const Accumulator &accumulator);
  OwningOpRef<ModuleOp> programFor(const Format &format);
  RunOptions runOptions(const Call &call, Observer observer = nullptr) const;
  LogicalResult compileWithRuntimeFormats(World &builders);
  std::optional<unsigned> findTiledResult();
  std::unique_ptr<Executable> compileWhole(ModuleOp program,
                                           World &builders) const;
  TiledProgram compileTiled(ModuleOp program,
                            TiledProgram::Compiler compileBody) const;
  TiledProgram compile(ModuleOp program, World &builders) const;
  /// Compiles a candidate that will run on many batches, with its weights
  /// frozen if there is room for them.
  std::unique_ptr<Executable> compileToKeep(ModuleOp program);

  FailureOr<RunOutcome> run(TiledProgram &program, const Call &call,
                            Observer observer = nullptr);
  FailureOr<RunOutcome>
  runCompiled(const Candidate &candidate, const Call &call,
              function_ref<OwningOpRef<ModuleOp>()> program,
              Observer observer = nullptr);
  FailureOr<RunOutcome> run(const Candidate &candidate, const Formats &formats,
                            const Call &call);
  FailureOr<RunOutcome> runSubset(const Candidate &candidate, const Call &call);

  const StudySetup &setup;
  const ProgramOptions &options;
  CandidateTraits traits;
  Array &arena;
  World *replicas = &World::alone();
  llvm::StringMap<size_t> numbers;
  TiledProgram withRuntimeFormats, plain;
  std::map<std::string, TiledProgram> kept;
  std::map<std::string, std::unique_ptr<LayerwiseProgram>> inLayers;
  std::unique_ptr<HarmProgram> harms;
  std::map<const std::vector<Recipe> *, std::unique_ptr<StagedProgram>> staged;
  /// Whether the program draws random bits even without a candidate's
  /// roundings.
  bool hasOwnStochasticOps = false;
  /// What a tensor core or an attention kernel does depends on its operands'
  /// formats, so with either, no format can be chosen at run time.
  bool needsStaticFormats = false;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H
