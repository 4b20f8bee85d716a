#ifndef RP_LIB_STUDY_EXPERIMENT_H
#define RP_LIB_STUDY_EXPERIMENT_H

#include "Execution/Executable.h"
#include "Study/Study.h"
#include "Transforms/Sites.h"

namespace rp {

/// A format for each site; none leaves the site unrounded.
using Assignment = std::vector<std::optional<Format>>;

/// Runs one program on one set of inputs under any assignment. Scalar formats
/// are run-time operands of one compilation; block formats need their own.
class Experiment {
public:
  /// Compiles, and runs the reference. Null after an error.
  static std::unique_ptr<Experiment> create(ModuleOp module,
                                            ArrayRef<ArrayView> inputs,
                                            const StudyOptions &options);

  ArrayRef<Site> getSites() const { return sites; }
  /// Whether each rank is a replica, so that all must make every run together.
  bool isReplicated() const { return replicas->size > 1; }
  FailureOr<Difference> measure(const Assignment &assignment);
  /// The program with the assignment's roundings written into it.
  OwningOpRef<ModuleOp> programFor(const Assignment &assignment);
  FailureOr<Difference> measure(OwningOpRef<ModuleOp> program);
  /// Runs the unrounded program once, and looks at each site's values. All
  /// ranks call this; unless they are replicas, only the first runs it.
  FailureOr<std::vector<RangeProfile>> profile(const Format &format);

private:
  Experiment(ModuleOp module, ArrayRef<ArrayView> inputs,
             const StudyOptions &options)
      : module(module), inputs(inputs), options(options) {}

  OwningOpRef<ModuleOp>
  rewritten(function_ref<Value(TensorBuilder &, size_t, Value)> round);
  std::unique_ptr<Executable> compile(ModuleOp program, World &builders) const;
  LogicalResult runWithFormats(const Assignment &assignment,
                               ArrayRef<Array> into);

  ModuleOp module;
  ArrayRef<ArrayView> inputs;
  const StudyOptions &options;
  World *replicas = &World::alone();
  SmallVector<Site> sites;
  std::unique_ptr<Executable> withFormats;
  SmallVector<Array> reference, outputs;
};

/// How `got` differs from `reference`, over their float arrays.
Difference differenceOf(ArrayRef<Array> got, ArrayRef<Array> reference);

Verdict judge(const StudyResults &results);

/// Finds a cheap assignment within the tolerance, or none. `measure` gives no
/// value once the study must end.
std::optional<Assignment> searchFormats(
    const StudyResults &results,
    function_ref<std::optional<Difference>(const Assignment &)> measure);
double meanBits(ArrayRef<SiteResult> sites, const Assignment &assignment);

} // namespace rp

#endif // RP_LIB_STUDY_EXPERIMENT_H
