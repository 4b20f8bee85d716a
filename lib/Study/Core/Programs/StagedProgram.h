// Runs a program with a few sites rounded, starting from the reference's values
// just before the first of them.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H
#define RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H

#include "../Candidate.h"
#include "Stages.h"
#include "Tiles/TiledProgram.h"

namespace rp {

/// The program is split into a few stages, at points where little data is live.
/// Each stage is compiled at most twice: with its roundings switchable, and
/// without them.
class StagedProgram {
public:
  using Compiler = function_ref<TiledProgram(ModuleOp, bool isLast)>;
  using Caller = function_ref<FailureOr<RunOutcome>(
      TiledProgram &, ArrayRef<ArrayView>, ArrayRef<Array>)>;

  /// Returns null after an error.
  static std::unique_ptr<StagedProgram> create(ModuleOp module,
                                               ArrayRef<Recipe> recipes,
                                               const ProgramOptions &options);

  /// Takes a program whose last argument sets this many switches.
  StagedProgram(OwningOpRef<ModuleOp> switched, StringRef entry,
                size_t switchCount);

  /// The setting of each switch, for a program that `create` made.
  std::vector<char> settingsFor(const Candidate::Subset &candidate) const;
  FailureOr<RunOutcome> run(std::vector<char> settings,
                            ArrayRef<ArrayView> inputs, ArrayRef<Array> outputs,
                            Compiler compile, Caller call);
  /// Frees the saved values. It must be called before a run on other inputs.
  void releaseValues();

private:
  struct SwitchedStage : Stage {
    DenseSet<size_t> switches = {};
    TiledProgram plain = {}, switched = {};
  };

  OwningOpRef<ModuleOp> program;
  func::FuncOp function;
  llvm::StringMap<size_t> switches;
  std::vector<SwitchedStage> stages;
  /// The unrounded results of the first `savedStages` stages, and buffers for a
  /// candidate's results.
  DenseMap<Value, Array> referenceValues, candidateValues;
  size_t savedStages = 0;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H
