// Runs the program of one shape under any choice of roundings.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H

#include "../Metrics/Metrics.h"
#include "StagedProgram.h"
#include "UpdatedArguments.h"

#include "rp/Transforms/Recipes.h"

namespace rp {

/// Float formats without a scale are run-time operands of one compilation.
/// Other formats, and recipes, need their own.
class Experiment {
public:
  struct Call {
    ArrayRef<ArrayView> inputs;
    ArrayRef<Array> outputs;
    LoopCounts loopLimits;
    /// It draws the random bits of the call with so many before it.
    int64_t earlierCalls = 0;
    /// Whether the compiled program will serve another batch.
    bool isKept = false;
  };

  /// All its runs work in `arena`. Null after an error.
  static std::unique_ptr<Experiment> create(OwningOpRef<ModuleOp> module,
                                            const StudyOptions &options,
                                            Array &arena);

  /// The ranks of `builders` all call this now.
  LogicalResult compileReference(World &builders);
  FailureOr<RunOutcome> run(const Trial &trial, const Call &call);
  /// `ranges` has an entry for each of the trial's ids.
  FailureOr<RunOutcome> profile(const Trial &trial, const Call &call,
                                bool skipsWeights, const Padding &padding,
                                MutableArrayRef<RangeProfile> ranges);
  /// The program with these roundings written into it; null after an error.
  OwningOpRef<ModuleOp> programFor(const Trial::Assigned &formats);

  void forgetBatch();
  void forgetTrials() { kept.clear(); }

  /// Whether each rank is a replica, so that all must make every run together.
  bool isReplicated() const { return replicas->size > 1; }

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  std::vector<PlannedSite> sites;
  std::vector<std::string> resultNames;
  Updates updates;
  /// The result for each of `StudyOptions::carry`.
  std::vector<int64_t> carried;
  std::optional<Scorer> scorer;
  Requirements requirements;
  ResultPadding resultPadding;

private:
  Experiment(const StudyOptions &options, Array &arena)
      : options(options), arena(arena) {}

  using Rounder = function_ref<Value(TensorBuilder &, size_t, Value)>;
  using Formats = std::vector<const Format *>;

  Formats formatsOf(const Trial::Assigned &assigned) const;
  OwningOpRef<ModuleOp> roundedCopy(Rounder round);
  /// Null after an error.
  OwningOpRef<ModuleOp> withAccumulators(OwningOpRef<ModuleOp> program) const;
  OwningOpRef<ModuleOp> programFor(const Formats &formats);
  OwningOpRef<ModuleOp> programFor(const Recipe &recipe);
  OwningOpRef<ModuleOp> programFor(const Trial::Alone &alone);
  OwningOpRef<ModuleOp> programFor(const Accumulator &accumulator);
  LogicalResult compileWithFormats(World &builders);
  std::unique_ptr<Executable> compile(ModuleOp program, World &builders) const;

  FailureOr<RunOutcome> run(Executable &executable, const Call &call,
                            Observer observer = nullptr);
  FailureOr<RunOutcome> runOwn(const Trial &trial, const Call &call,
                               function_ref<OwningOpRef<ModuleOp>()> program,
                               Observer observer = nullptr);
  FailureOr<RunOutcome> run(const Trial &trial, const Formats &formats,
                            const Call &call);
  FailureOr<RunOutcome> runAlone(const Trial &trial, const Call &call);

  const StudyOptions &options;
  Array &arena;
  World *replicas = &World::alone();
  llvm::StringMap<size_t> numbers;
  std::unique_ptr<Executable> withFormats, plain;
  std::map<std::string, std::unique_ptr<Executable>> kept;
  std::map<const std::vector<Recipe> *, std::unique_ptr<Stages>> staged;
  /// Whether the program draws random bits whatever the formats.
  bool isStochasticItself = false;
  /// A tensor core's unit depends on the formats, so none is chosen at run
  /// time.
  bool hasTensorCores = false;
};

/// Selects the entry, inlines its calls and marks its weights.
FailureOr<func::FuncOp> prepareForStudy(ModuleOp module, StringRef entry,
                                        ArrayRef<int> weightArgnums,
                                        ArrayRef<std::string> weightArgnames);

FailureOr<SmallVector<Array>> allocateResults(func::FuncOp function);
/// Those of a run whose reference had this outcome.
LoopCounts loopLimitsAfter(const RunOutcome &reference);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMVARIANTS_H
