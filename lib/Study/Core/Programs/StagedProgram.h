// Runs a program with a few sites rounded, from the saved values before them.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H
#define RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H

#include "../Candidate.h"

#include "rp/Execution/Executable.h"

namespace rp {

/// The program is cut into a few stages where little is live. Each is compiled
/// twice at most: with switches, and without.
class Stages {
public:
  using Compiler = function_ref<std::unique_ptr<Executable>(ModuleOp)>;
  using Caller = function_ref<FailureOr<RunOutcome>(
      Executable &, ArrayRef<ArrayView>, ArrayRef<Array>)>;

  /// Null after an error.
  static std::unique_ptr<Stages> create(ModuleOp module,
                                        ArrayRef<Recipe> palette,
                                        const StudyOptions &options);

  FailureOr<RunOutcome> run(const Trial::Alone &trial,
                            ArrayRef<ArrayView> inputs, ArrayRef<Array> outputs,
                            Compiler compile, Caller call);
  /// Frees the saved values, which is due before a run on other inputs.
  void forget();

private:
  struct Stage {
    /// Its own, and the cheap ones that it makes again.
    std::vector<Operation *> ops;
    SetVector<Value> inputs, results;
    DenseSet<size_t> switches;
    std::unique_ptr<Executable> plain, switched;
  };

  void cut(Block &body);
  OwningOpRef<ModuleOp> programOf(const Stage &stage, bool isSwitched) const;

  std::string entry;
  OwningOpRef<ModuleOp> program;
  llvm::StringMap<size_t> switches;
  std::vector<Stage> stages;
  /// The unrounded results of the first `savedStages`; and room for a trial's.
  DenseMap<Value, Array> saved, tried;
  size_t savedStages = 0;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_STAGEDPROGRAM_H
