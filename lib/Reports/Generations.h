// The parts of a report on what models generate.

#ifndef RP_LIB_REPORTS_GENERATIONS_H
#define RP_LIB_REPORTS_GENERATIONS_H

#include "Presentation.h"

namespace rp {

/// How soon each model's own text departs from the reference's.
Table departureTable(const StudyResults &results);
/// Prints that table, each metric by position, and the texts side by side.
void printGenerations(raw_ostream &os, const StudyResults &results);

} // namespace rp

#endif // RP_LIB_REPORTS_GENERATIONS_H
