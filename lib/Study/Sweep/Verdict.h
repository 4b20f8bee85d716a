// Draws the conclusions from a study's sweeps.

#ifndef RP_LIB_STUDY_SWEEP_VERDICT_H
#define RP_LIB_STUDY_SWEEP_VERDICT_H

#include "rp/Study/StudyResults.h"

namespace rp {

Verdict verdictOf(const StudyResults &results);

} // namespace rp

#endif // RP_LIB_STUDY_SWEEP_VERDICT_H
