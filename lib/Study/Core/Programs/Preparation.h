// Small steps that get a program ready to be measured.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_PREPARATION_H
#define RP_LIB_STUDY_CORE_PROGRAMS_PREPARATION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Execution/Executable.h"
#include "rp/Pipelines/Options.h"

namespace rp {

/// Selects the entry function, inlines its calls and marks its weights.
FailureOr<func::FuncOp> prepareForStudy(ModuleOp module, StringRef entry,
                                        ArrayRef<int> weightArgnums,
                                        ArrayRef<std::string> weightArgnames);

/// Writes the roundings that `settings` ask for into a prepared program, with
/// the seeds that they would have in it, and dissolves its fusions.
LogicalResult writeRoundings(ModuleOp module, const Settings &settings);

/// Whether a result counts toward the error: it holds floats, and is not a KV
/// cache.
bool isMeasured(func::FuncOp function, unsigned result);

/// Pairs the number of each measured result of `model` with that of the
/// reference's: by name if both have the same names, and otherwise in order.
/// Reports an error, which calls the model `what`, if their shapes differ.
FailureOr<SmallVector<std::pair<unsigned, unsigned>>>
matchResults(func::FuncOp model, func::FuncOp reference, const Twine &what);

/// Makes `function` return `results`, which may be empty.
void setResults(func::FuncOp function, ValueRange results);

/// Compiles a copy of `function` that `edit` has changed. Returns null after an
/// error.
std::unique_ptr<Executable>
compileEditedCopy(func::FuncOp function, function_ref<void(func::FuncOp)> edit);

/// The result with the number `skipped` gets a type, but no memory.
FailureOr<SmallVector<Array>>
allocateResults(func::FuncOp function,
                std::optional<unsigned> skipped = std::nullopt);

/// The iteration limits for rounded runs, given how the reference ran.
LoopCounts loopLimitsAfter(const RunOutcome &reference);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_PREPARATION_H
