// Runs a precision study: how narrow a program can go, what breaks it, and
// where.

#ifndef RP_STUDY_STUDY_H
#define RP_STUDY_STUDY_H

#include "rp/Study/StudyResults.h"

namespace rp {

/// Answers the questions in `options`. Errors are reported as diagnostics in
/// the batches' context.
FailureOr<StudyResults> runStudy(Batches &batches, const StudyOptions &options);

/// The same for a single batch. This inlines the calls in `module`.
FailureOr<StudyResults> runStudy(ModuleOp module, ArrayRef<ArrayView> inputs,
                                 const StudyOptions &options);

} // namespace rp

#endif // RP_STUDY_STUDY_H
