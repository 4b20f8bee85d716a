// What a study's results say, in sentences.

#ifndef RP_LIB_STUDY_SWEEP_VERDICT_H
#define RP_LIB_STUDY_SWEEP_VERDICT_H

#include "rp/Study/Study.h"

namespace rp {

Verdict judge(const StudyResults &results);

/// The format of fewest bits that `passes`, or null.
const FormatResult *narrowestOf(const StudyResults &results,
                                function_ref<bool(const Difference &)> passes);

/// Refuses options that no study can have.
llvm::Error check(const StudyOptions &options);

} // namespace rp

#endif // RP_LIB_STUDY_SWEEP_VERDICT_H
