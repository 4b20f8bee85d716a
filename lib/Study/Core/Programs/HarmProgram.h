// Estimates from gradients what each choice would cost in each layer.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_HARMPROGRAM_H
#define RP_LIB_STUDY_CORE_PROGRAMS_HARMPROGRAM_H

#include "../Candidate.h"
#include "../Data/ResultPadding.h"
#include "../Metrics/Totals.h"
#include "Stages.h"

#include "rp/Sites/Recipes.h"

namespace rp {

/// A choice changes a dot's result by d. Let g be the gradient there of a
/// random projection of the output, whose covariance is the metric's curvature.
/// Then the expected (g . d)^2 is the harm, to second order. One backward pass
/// gives it for all dots and choices. The forward pass has the base choice in
/// every layer.
///
/// For that choice, a second backward pass gives each dot's share of the error
/// that was really made, which also shows how the layers' errors add up or
/// cancel.
///
/// A long program runs in stages, each of which is run again for its backward
/// pass, so that only one stage's activations are held.
class HarmProgram {
public:
  /// Returns null if a choice does more than change contractions, or if an op
  /// between one of those and the result has no gradient.
  static std::unique_ptr<HarmProgram> create(func::FuncOp function,
                                             const Candidate::Harms &request,
                                             const PipelineOptions &pipeline);

  /// Adds a batch to `totals.harms`, and to `totals.rows`.
  FailureOr<RunOutcome> run(int64_t batch, ArrayRef<ArrayView> inputs,
                            const ArrayView &reference,
                            const PaddedElements &padding,
                            const RunOptions &options, Totals &totals);

private:
  struct Program {
    OwningOpRef<ModuleOp> module;
    std::unique_ptr<Executable> executable = nullptr;
  };
  struct DerivedStage : Stage {
    Program forward = {}, backward = {};
    /// The values whose gradients the backward program takes after `inputs`,
    /// and those whose gradients it gives. Each has one for every pass.
    SmallVector<Value> taken = {}, given = {};
    /// The keys of the harms, which are its last result.
    std::vector<std::string> keys = {};
  };
  /// The sites of each choice at one contraction.
  using Choices = std::vector<std::vector<PlannedSite>>;
  class StageBuilder;

  HarmProgram(const Candidate::Harms &request, PipelineOptions pipeline)
      : request(request), pipeline(std::move(pipeline)) {}
  size_t passes() const { return request.base ? 2 : 1; }
  bool findDots();
  int64_t countStages() const;
  FailureOr<RunOutcome> run(Program &program, ArrayRef<ArrayView> inputs,
                            const RunOptions &options,
                            SmallVector<Array> &results);

  Candidate::Harms request;
  PipelineOptions pipeline;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  DenseMap<Operation *, Choices> dots;
  /// The floats that depend on those.
  DenseSet<Value> active;
  std::vector<DerivedStage> stages;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_HARMPROGRAM_H
