// Runs a program a few layers at a time, on several batches.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_LAYERWISEPROGRAM_H
#define RP_LIB_STUDY_CORE_PROGRAMS_LAYERWISEPROGRAM_H

#include "Stages.h"
#include "Tiles/TiledProgram.h"

#include "rp/Study/StudySetup.h"

#include <map>

namespace rp {

/// The stages together give the bits of the whole program.
class LayerwiseProgram {
public:
  /// Returns null after an error.
  static std::unique_ptr<LayerwiseProgram>
  create(OwningOpRef<ModuleOp> module, const ProgramOptions &options,
         std::optional<unsigned> tiledResult, int64_t stageCount);

  /// The most bytes that a batch holds between two stages.
  int64_t heldBytes() const;
  /// How many stages of the batch are left to run.
  size_t stagesLeft(int64_t batch) const;
  /// Runs the batch's next stage. Only the last writes `outputs` and `tiled`.
  FailureOr<RunOutcome> runNext(int64_t batch, ArrayRef<ArrayView> inputs,
                                ArrayRef<Array> outputs, TiledResult *tiled,
                                const RunOptions &options);
  bool hasStarted(int64_t batch) const { return started.contains(batch); }
  void forgetBatches() { started.clear(); }

private:
  struct Progress {
    size_t stage = 0;
    DenseMap<Value, Array> values;
  };

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  PipelineOptions pipeline;
  std::vector<Stage> stages;
  std::optional<unsigned> tiledResult;
  std::vector<TiledProgram> programs;
  /// The last stage that reads each value.
  DenseMap<Value, size_t> lastReaders;
  std::map<int64_t, Progress> started;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_LAYERWISEPROGRAM_H
